//! Finding an engine that answers and can run our containers, and making requests to it.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use bollard::Docker;
use bollard::models::ImageInspect;
use bollard::query_parameters::RemoveImageOptions;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};

use crate::base::{Error, Result, env};
use crate::net::tokio;
use crate::store::Context;

const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// Replies to uploads and waits come only when the work is done, which has no limit.
const NO_LIMIT: Duration = Duration::from_secs(u32::MAX as u64);
const OLDEST_API: [u32; 2] = [1, 41];
const OLDEST_PODMAN: [u32; 2] = [4, 3];

pub type ApiError = bollard::errors::Error;

#[derive(Clone)]
pub struct Engine {
    pub(super) api: Docker,
    /// In the form of `DOCKER_HOST`.
    pub(super) address: String,
    /// What each request's path starts with, such as `v1.41`.
    pub(super) version: String,
    /// Such as "Podman 4.3.1".
    pub(super) product: String,
    /// For removing what killed runs left, which only the first run does.
    pub(super) swept: Arc<Once>,
}

/// This program's architecture, as engines name it.
pub fn architecture() -> String {
    oci_spec::image::Arch::default().to_string()
}

impl Engine {
    /// The engine at `DOCKER_HOST`, or else the first that answers at a usual socket.
    pub fn connect(_: &Context) -> Result<Self> {
        if let Some(address) = env::text("DOCKER_HOST") {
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
        if !local && (!address.starts_with("tcp://") || env::text("DOCKER_TLS_VERIFY").is_some()) {
            return Err(Error::machine(format!(
                "cannot use the engine at {address}: only unix:// and plain tcp:// work"
            ))
            .hint("forward its socket, as with `ssh -L /tmp/docker.sock:/var/run/docker.sock HOST`"));
        }
        let headers = tokio().block_on(ping(address)).map_err(|cause| no_answer(address, &cause))?;
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let api = Docker::connect_with_host(address).map_err(|cause| no_answer(address, &cause))?;
        let version = path_version(header("API-Version"));
        let named = |product| Self {
            api: with_version(api.with_timeout(NO_LIMIT), version.clone()),
            version,
            address: address.to_owned(),
            product,
            swept: Arc::new(Once::new()),
        };
        if let Some(release) = header("Libpod-API-Version") {
            return named(format!("Podman {release}")).at_least(release, OLDEST_PODMAN);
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

    pub fn describe(&self) -> String {
        format!("{} at {}", self.product, self.address)
    }

    pub(super) fn is_podman(&self) -> bool {
        self.product.starts_with("Podman")
    }

    /// Waits for the reply to `request`. An error says that the engine cannot do `doing`.
    pub(super) fn call<T>(
        &self,
        doing: &str,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T> {
        let started = std::time::Instant::now();
        let reply = tokio().block_on(request);
        tracing::debug!("asked the engine to {doing}: {:?}", started.elapsed());
        reply.map_err(|cause| self.failure(doing, &cause))
    }

    pub(super) fn failure(&self, doing: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::machine(format!("{} cannot {doing}: {}", self.describe(), engine_message(cause)))
    }

    pub(super) fn inspect_image(&self, name: &str) -> Result<Option<ImageInspect>> {
        self.call("inspect an image", async { found(self.api.inspect_image(name).await) })
    }

    pub(super) fn remove_image(&self, tag: &str) -> Result<()> {
        let request = self.api.remove_image(tag, None::<RemoveImageOptions>, None);
        self.call("remove an image", async { found(request.await) }).map(drop)
    }

    /// Asking is slow, so it is done only before an image is loaded.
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

/// The engine's own version of the API, up to the one whose forms bollard knows.
fn path_version(offered: Option<&str>) -> String {
    let minor =
        offered.and_then(|text| text.strip_prefix("1.")?.parse().ok()).unwrap_or(OLDEST_API[1] as usize);
    format!("v1.{}", minor.min(bollard::API_DEFAULT_VERSION.minor_version))
}

/// bollard loses the version when it joins a path to its address.
fn with_version(api: Docker, version: String) -> Docker {
    api.with_request_modifier(move |mut request| {
        let mut parts = request.uri().clone().into_parts();
        let path = parts.path_and_query.map(|path| format!("/{version}{path}"));
        parts.path_and_query = path.map(|path| path.parse().expect("a number suits a path"));
        *request.uri_mut() = parts.try_into().expect("only the path has changed");
        request
    })
}

/// The headers of a ping, which bollard drops. They say all that a run needs to know; for `/version`
/// Docker starts its helper programs, and Podman queries the package manager.
async fn ping(address: &str) -> reqwest::Result<HeaderMap> {
    let reply =
        raw_request(address, Method::GET, "_ping")?.timeout(PING_TIMEOUT).send().await?.error_for_status()?;
    Ok(reply.headers().clone())
}

/// For the requests that bollard cannot make.
pub fn raw_request(address: &str, method: Method, path: &str) -> reqwest::Result<RequestBuilder> {
    // No TLS is spoken here, but a client cannot be built without a provider.
    crate::net::tls::install_provider();
    let client = Client::builder().no_proxy().tls_certs_only([]);
    let (client, host) = match address.split_once("://").unwrap_or_default() {
        ("unix", socket) => (client.unix_socket(socket), "localhost"),
        (_, host) => (client, host.trim_end_matches('/')),
    };
    Ok(client.build()?.request(method, format!("http://{host}/{path}")))
}

fn no_answer(address: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    let is_denied = |cause: &io::Error| cause.raw_os_error() == Some(libc::EACCES);
    let hint = if causes.any(|cause| cause.downcast_ref().is_some_and(is_denied)) {
        "join the group that owns the socket (`sudo usermod -aG docker $USER`) and log in again"
    } else {
        "start the engine, or set DOCKER_HOST to one that runs"
    };
    Error::machine(format!("no engine answers at {address}: {}", engine_message(error))).hint(hint)
}

/// The engine's own words, or the innermost error: the errors between them add nothing.
pub fn engine_message(error: &(dyn std::error::Error + 'static)) -> String {
    match std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref()) {
        Some(ApiError::DockerResponseServerError { message, .. }) => message.trim().to_owned(),
        _ => crate::net::root_cause(error),
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(reply: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match reply {
        Err(ApiError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn usual_sockets() -> Vec<PathBuf> {
    let (run, home) = (env::text("XDG_RUNTIME_DIR").map(PathBuf::from), std::env::home_dir());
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
