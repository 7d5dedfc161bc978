//! How the GPUs that were found on this machine get into a container.

use std::path::Path;

use bollard::models::{self, DeviceMapping, DeviceRequest, HostConfig, MountType};

use super::engine::Engine;
use crate::sandbox::Mount;
use crate::sandbox::gpu::Gpus;

pub struct Passthrough<'a> {
    gpus: &'a Gpus,
    /// The engine is asked for the GPUs by UUID. Otherwise it is given the devices and the driver's files.
    pub requested: bool,
}

impl<'a> Passthrough<'a> {
    pub fn new(engine: &Engine, gpus: &'a Gpus) -> Self {
        // Podman's Docker API accepts a device request and ignores it. A machine with a CDI file may lack the hook
        // that answers one, and a UUID cannot name the file's MIG devices. On WSL, the engine has other files than we do.
        let is_described =
            !gpus.described_by.is_empty() && !gpus.devices.iter().any(|node| node.at == "/dev/dxg");
        Self { gpus, requested: !engine.is_podman() && !gpus.uuids.is_empty() && !is_described }
    }

    /// NVIDIA's hook answers a request by filling the usual paths itself, but not those where a
    /// toolchain with its own loader looks.
    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.gpus.mounts.iter().filter(|mount| !self.requested || mount.at.starts_with("/.hermetic/"))
    }

    /// The devices that must open inside: each GPU's own, since a request may leave out those for displays.
    pub fn required_devices(&self) -> Vec<String> {
        let all = self.gpus.devices.iter().map(|device| device.at.clone());
        let numbered =
            |at: &String| at.strip_prefix("/dev/nvidia").is_some_and(|rest| rest.parse::<u32>().is_ok());
        let own: Vec<_> = all.clone().filter(numbered).collect();
        if own.is_empty() { all.collect() } else { own }
    }

    pub fn configure(&self, host: &mut HostConfig) {
        let text = |path: &Path| Some(path.display().to_string());
        let bind = |mount: &Mount| models::Mount {
            typ: Some(MountType::BIND),
            source: text(&mount.host),
            target: Some(mount.at.clone()),
            read_only: Some(true),
            ..Default::default()
        };
        host.mounts = Some(self.mounts().map(bind).collect());
        if self.requested {
            host.device_requests = Some(vec![DeviceRequest {
                device_ids: Some(self.gpus.uuids.clone()),
                capabilities: Some(vec![["gpu", "compute", "utility"].map(str::to_owned).into()]),
                ..Default::default()
            }]);
        } else {
            let device = |node: &Mount| DeviceMapping {
                path_on_host: text(&node.host),
                path_in_container: Some(node.at.clone()),
                cgroup_permissions: Some("rw".to_owned()),
            };
            host.devices = Some(self.gpus.devices.iter().map(device).collect());
        }
    }
}
