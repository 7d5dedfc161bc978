//! Finding an engine that answers and can run our containers.

use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use bollard::Docker;

use super::{Engine, raw, root_cause};
use crate::base::{Error, Result};
use crate::net::tokio;
use crate::store::Context;

const PATIENCE: Duration = Duration::from_secs(10);
/// Replies to uploads and waits come only when the work is done, which has no limit.
const NO_LIMIT: Duration = Duration::from_secs(u32::MAX as u64);
const OLDEST_API: [u32; 2] = [1, 41];
const OLDEST_PODMAN: [u32; 2] = [4, 3];

/// This program's architecture, as engines name it.
pub fn architecture() -> String {
    oci_spec::image::Arch::default().to_string()
}

impl Engine {
    /// The engine at `DOCKER_HOST`, or else the first that answers at a usual socket.
    pub fn connect(_: &Context) -> Result<Self> {
        if let Some(address) = variable("DOCKER_HOST") {
            return Self::at(&address).map_err(|error| error.hint("the address comes from DOCKER_HOST"));
        }
        let mut first_failure = None;
        for socket in usual_sockets().iter().filter(|socket| socket.exists()) {
            match Self::at(&format!("unix://{}", socket.display())) {
                Ok(engine) => return Ok(engine),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| {
            Error::machine("there is no Docker or Podman socket in the usual places")
                .hint("start Docker, or run `systemctl --user start podman.socket`, or set DOCKER_HOST")
        }))
    }

    pub(super) fn at(address: &str) -> Result<Self> {
        let local = address.starts_with("unix://");
        if !local && (!address.starts_with("tcp://") || variable("DOCKER_TLS_VERIFY").is_some()) {
            return Err(Error::machine(format!(
                "cannot use the engine at {address}: only unix:// and plain tcp:// work"
            ))
            .hint("forward its socket, as with `ssh -L /tmp/docker.sock:/var/run/docker.sock HOST`"));
        }
        let headers =
            tokio().block_on(raw::ping(address, PATIENCE)).map_err(|cause| no_answer(address, &cause))?;
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let api = Docker::connect_with_host(address).map_err(|cause| no_answer(address, &cause))?;
        let named = |product| Self {
            api: api.with_timeout(NO_LIMIT),
            address: address.to_owned(),
            product,
            swept: Once::new(),
        };
        if let Some(version) = header("Libpod-API-Version") {
            return named(format!("Podman {version}")).at_least(version, OLDEST_PODMAN);
        }
        let api_version = header("API-Version")
            .ok_or_else(|| Error::machine(format!("what answers at {address} is no container engine")))?;
        // As in "Docker/20.10.24 (linux)", unless a proxy has put its own name there.
        let release = header("Server").and_then(|server| server.strip_prefix("Docker/")?.split(' ').next());
        let engine = named(format!("Docker {}", release.unwrap_or(&format!("with API {api_version}"))));
        match header("OSType") {
            None | Some("linux") => engine.at_least(api_version, OLDEST_API),
            Some(system) => {
                Err(Error::machine(format!("{} runs {system} containers, not Linux ones", engine.describe())))
            }
        }
    }

    /// It is slow to ask, and an engine that has one of our images has answered before.
    pub(super) fn check_architecture(&self) -> Result<()> {
        let (theirs, ours) = (self.call("tell its version", self.api.version())?.arch, architecture());
        match theirs.filter(|theirs| *theirs != ours) {
            Some(theirs) => {
                Err(Error::machine(format!("{} runs {theirs} containers, not {ours}", self.describe())))
            }
            None => Ok(()),
        }
    }

    fn at_least(self, version: &str, oldest: [u32; 2]) -> Result<Self> {
        if version.split('.').map_while(|number| number.parse::<u32>().ok()).lt(oldest) {
            return Err(Error::machine(format!("{} is too old", self.describe()))
                .hint("use Docker 20.10, Podman 4.3 or a later one"));
        }
        Ok(self)
    }
}

fn no_answer(address: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
    let cause = root_cause(cause);
    Error::machine(format!("no engine answers at {address}: {cause}")).hint(
        if cause.contains("ermission denied") {
            "join the group that owns the socket (`sudo usermod -aG docker $USER`) and log in again"
        } else {
            "start the engine, or set DOCKER_HOST to one that runs"
        },
    )
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn usual_sockets() -> Vec<PathBuf> {
    let (run, home) = (variable("XDG_RUNTIME_DIR").map(PathBuf::from), std::env::home_dir());
    let system = Some(PathBuf::from("/var/run"));
    [
        (&system, "docker.sock"),
        (&run, "docker.sock"),
        (&home, ".docker/run/docker.sock"),
        (&home, ".docker/desktop/docker.sock"),
        (&run, "podman/podman.sock"),
        (&system, "podman/podman.sock"),
    ]
    .into_iter()
    .filter_map(|(folder, name)| Some(folder.as_ref()?.join(name)))
    .collect()
}
