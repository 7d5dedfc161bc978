//! What the engine is told about a step's container.

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig};

use super::gpu::Passthrough;
use super::init;
use super::volume::Volume;
use crate::model::contract::{GID, HOST_NAME, SOURCE_DIR, UID};
use crate::sandbox::Process;
use crate::sandbox::terminal::Streams;

/// Engines give /dev/shm 64 MB. Only what is used of this takes memory.
const SHARED_MEMORY: i64 = 16 << 30;
/// What package managers need in order to change files of any mode.
const DRAFT_CAPABILITIES: [&str; 4] = ["DAC_OVERRIDE", "FOWNER", "FSETID", "SYS_CHROOT"];
/// What init needs in order to add addresses to loopback and then become the step's user. The step has none.
const INIT_CAPABILITIES: [&str; 5] = ["CHOWN", "NET_ADMIN", "SETGID", "SETPCAP", "SETUID"];

/// What both of a run's containers have in common.
pub fn base(process: &Process, image: &str) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: Some(strings([init::PATH])),
        user: Some(if process.root.is_draft() || init::adds_addresses(process) {
            "0:0".to_owned()
        } else {
            format!("{UID}:{GID}")
        }),
        host_config: Some(HostConfig { network_mode: Some("none".to_owned()), ..Default::default() }),
        ..Default::default()
    }
}

pub fn describe(
    process: &Process,
    image: &str,
    volume: &Volume<'_>,
    streams: Streams,
    network: &str,
) -> ContainerCreateBody {
    let draft = process.root.is_draft();
    let capabilities = match (draft, init::adds_addresses(process)) {
        (true, _) => Some(strings(DRAFT_CAPABILITIES)),
        (false, starts_as_root) => starts_as_root.then(|| strings(INIT_CAPABILITIES)),
    };
    let mut host_config = HostConfig {
        binds: Some(volume.binds()),
        readonly_rootfs: Some(!draft),
        tmpfs: volume.podman_covers_run().then(|| [("/run".to_owned(), "ro".to_owned())].into()),
        cap_drop: Some(strings(["ALL"])),
        cap_add: capabilities,
        network_mode: Some(network.to_owned()),
        extra_hosts: process.network.then(|| vec![format!("{HOST_NAME}:127.0.0.1")]),
        ipc_mode: Some("private".to_owned()),
        shm_size: Some(SHARED_MEMORY),
        memory: process.limits.memory.map(u64::cast_signed),
        // This limits memory and swap together, so it allows no swap.
        memory_swap: process.limits.memory.map(u64::cast_signed),
        pids_limit: Some(init::task_limit(process).map_or(-1, i64::from)),
        init: Some(false),
        log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
        ..Default::default()
    };
    volume.gpus.iter().for_each(|gpus| gpus.configure(&mut host_config));
    let devices = volume.gpus.iter().flat_map(Passthrough::required_devices).collect();
    let requested = volume.gpus.as_ref().is_some_and(|gpus| gpus.requested);
    ContainerCreateBody {
        // The step's variables are arguments of init, where neither the engine nor its hooks read them.
        cmd: Some(init::arguments(process, streams, devices, volume.gather.as_ref())),
        env: (!requested).then(|| strings(["NVIDIA_VISIBLE_DEVICES=void"])),
        hostname: Some(HOST_NAME.to_owned()),
        working_dir: Some(SOURCE_DIR.to_owned()),
        // Docker then skips its slow network set-up; the container still has loopback.
        network_disabled: Some(!process.network),
        tty: Some(streams == Streams::Terminal),
        attach_stdin: Some(true),
        open_stdin: Some(true),
        stdin_once: Some(true),
        healthcheck: Some(HealthConfig { test: Some(strings(["NONE"])), ..Default::default() }),
        stop_signal: Some("SIGKILL".to_owned()),
        host_config: Some(host_config),
        ..base(process, image)
    }
}

fn strings<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(str::to_owned).into()
}
