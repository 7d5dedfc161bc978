//! Container engines that a test starts for itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::eventually;
use crate::fixture::{Output, run};
use crate::harness::{log, need, need_root};

/// The engine lives in namespaces of its own, which end with all their processes and mounts when
/// stdin closes: when the guard is dropped, or this program ends in any way.
const KEEPER: &str = r#"
unshare --pid --fork --mount-proc $NAMESPACES sh -c '(eval "$START") >log 2>&1 & cat >/dev/null'
rm -rf "$PWD"
"#;

/// The limits are low enough for a machine that is itself a container. Its variable, and
/// `no_proxy` below, are ones that Podman hands to its containers.
const CONTAINERS_CONF: &str = r#"
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
env = ["from_containers_conf=1"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"#;

const PODMAN: &str = r#"env CONTAINERS_CONF="$PWD/containers.conf" no_proxy=from.the.host podman --root "$PWD/own/data" \
    --runroot "$PWD/own/run" --tmpdir "$PWD/own/tmp" system service --time 0 "unix://$PWD/own/socket""#;

const DOCKERD: &str = r#"echo {} >daemon.json; PATH="$PWD/bin:$PATH" exec dockerd --config-file daemon.json \
    --host "unix://$PWD/own/socket" --data-root "$PWD/own/data" --exec-root "$PWD/own/run" --pidfile "$PWD/pid" \
    --bridge=none --iptables=false"#;

pub struct Service {
    dir: PathBuf,
    keeper: Child,
}

impl Service {
    /// The user and group of `rootless_podman`.
    pub const NOBODY: u32 = 65534;

    pub fn podman() -> Self {
        Self::start(&["podman", "runc"], "", PODMAN, &[])
    }

    pub fn rootless_podman() -> Self {
        let start = format!(
            r#"echo {id}:3000000:65536 >ids; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid
            chown {id}:{id} own; export HOME="$PWD/own" XDG_RUNTIME_DIR="$PWD/own"
            exec setpriv --reuid {id} --regid {id} --clear-groups {PODMAN}"#,
            id = Self::NOBODY
        );
        Self::start(&["podman", "runc", "newuidmap", "setpriv"], "", &start, &[])
    }

    /// With `userns-remap`, and a bridge that leads nowhere.
    pub fn remapping_dockerd() -> Self {
        let start = format!(
            "echo nobody:3000000:65536 >ids; echo nogroup:3000000:65536 >>ids; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid
            chmod a+x . own; {}",
            DOCKERD.replace("--bridge=none", "--userns-remap=nobody:nogroup")
        );
        Self::start(&["dockerd"], "--net", &start, &[])
    }

    /// `programs` are scripts to put on its `PATH`, by name. It has a network of its own, since
    /// even with no bridge it would remove that of the machine's engine.
    pub fn dockerd(programs: &[(&str, &str)]) -> Self {
        Self::start(&["dockerd"], "--net", DOCKERD, programs)
    }

    fn start(needed: &[&str], namespaces: &str, start: &str, programs: &[(&str, &str)]) -> Self {
        need(needed);
        need(&["docker", "unshare"]);
        need_root("starting a container engine");
        // Sockets and Podman's run folder need short paths.
        let dir = tempfile::Builder::new().prefix("engine").tempdir_in("/tmp").unwrap().keep();
        let open = |path: PathBuf, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        for folder in ["", "own", "bin"] {
            fs::create_dir_all(dir.join(folder)).unwrap();
            open(dir.join(folder), 0o755);
        }
        for (name, text) in programs
            .iter()
            .map(|(name, text)| (format!("bin/{name}"), *text))
            .chain([("containers.conf".into(), CONTAINERS_CONF)])
        {
            fs::write(dir.join(&name), text).unwrap();
            open(dir.join(name), 0o755);
        }
        let mut keeper = Command::new("sh");
        keeper.args(["-c", KEEPER]).env("NAMESPACES", namespaces).env("START", start).current_dir(&dir);
        std::os::unix::process::CommandExt::process_group(&mut keeper, 0);
        let keeper =
            keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let service = Self { dir, keeper };
        eventually("the engine answers", || {
            service.socket().exists() && service.try_docker(&["ps"]).code == Some(0)
        });
        open(service.socket(), 0o666);
        service
    }

    fn socket(&self) -> PathBuf {
        self.dir.join("own/socket")
    }

    /// For `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    fn try_docker(&self, args: &[&str]) -> Output {
        run(Command::new("docker").args(["--host", &self.address()]).args(args))
    }

    /// What the `docker` command prints; it must succeed.
    #[track_caller]
    pub fn docker(&self, args: &[&str]) -> String {
        self.try_docker(args).succeeds().stdout
    }

    /// Its containers and volumes.
    pub fn leftovers(&self) -> String {
        self.docker(&["ps", "--all", "--quiet"]) + &self.docker(&["volume", "ls", "--quiet"])
    }

    /// The process id of the `unshare` that made its namespaces.
    fn unshare(&self) -> String {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.keeper.id())).unwrap();
        children.trim().to_owned()
    }

    /// The file that names its network namespace.
    pub fn network(&self) -> String {
        format!("/proc/{}/ns/net", self.unshare())
    }

    /// Sends `signal` to `dockerd`, whose pid file is of its own namespace.
    pub fn signal_dockerd(&self, signal: &str) {
        let namespace = format!("--pid=/proc/{}/ns/pid_for_children", self.unshare());
        let pid = fs::read_to_string(self.dir.join("pid")).unwrap();
        run(Command::new("nsenter").args([&namespace, "sh", "-c", &format!("kill -{signal} {pid}")]))
            .succeeds();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = fs::read_to_string(self.dir.join("log")).unwrap_or_default();
            log(&format!(
                "--- the engine's log
{text}"
            ));
        }
        drop(self.keeper.wait());
    }
}
