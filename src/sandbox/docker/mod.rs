//! The runtime on a container engine: Docker, or Podman's Docker API.
//!
//! The engine need not share our file system. A run has two containers. The first never starts: it
//! owns a volume (`stage`) that archives go into and come out of. The second runs the process
//! (`container`, `init`), and has parts of that volume mounted by the engine's own path for it,
//! which is the one way in API 1.41 to get read-only folders and single files. A `lease` sees to it
//! that neither outlives the run.

mod archive;
mod attach;
mod container;
mod draft;
mod engine;
mod gpu;
mod images;
mod init;
mod lease;
mod raw;
mod transfer;
mod volume;

use std::io::Write;
use std::sync::Once;

pub use lease::reenter;

use self::lease::{Lease, Role};
use self::volume::Stage;
use super::{Console, Exit, Finished, Process, Root, Runtime, Variation, Workspace};
use crate::base::{Digest, Error, Result};
use crate::net::tokio;
use crate::store::Context;

pub struct Engine {
    api: bollard::Docker,
    /// In the form of `DOCKER_HOST`.
    address: String,
    /// Such as "Podman 4.3.1".
    product: String,
    swept: Once,
}

impl Engine {
    pub fn describe(&self) -> String {
        format!("{} at {}", self.product, self.address)
    }

    /// Writes the engine's image `name` as a docker-archive.
    pub fn save_image(&self, name: &str, mut writer: impl Write) -> Result<()> {
        let doing = format!("save the image `{name}`");
        if self.inspect_image(name)?.is_none() {
            return Err(Error::input(format!("{} has no image `{name}`", self.describe()))
                .hint("`docker images` lists what it has"));
        }
        std::io::copy(&mut transfer::reader(self.api.export_image(name)), &mut writer)
            .map_err(|cause| self.failure(&doing, &cause))?;
        Ok(())
    }

    fn is_podman(&self) -> bool {
        self.product.starts_with("Podman")
    }

    /// Waits for the reply to `request`, which was to do `doing`.
    fn call<T>(&self, doing: &str, request: impl Future<Output = Result<T, ApiError>>) -> Result<T> {
        let started = std::time::Instant::now();
        let reply = tokio().block_on(request);
        tracing::debug!("asked the engine to {doing}: {:?}", started.elapsed());
        reply.map_err(|cause| self.failure(doing, &cause))
    }

    fn failure(&self, doing: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::machine(format!("{} cannot {doing}: {}", self.describe(), root_cause(cause)))
    }

    fn ran_out_of_memory(&self, id: &str) -> bool {
        let found = self.call("inspect a container", self.api.inspect_container(id, None));
        found.is_ok_and(|found| found.state.is_some_and(|state| state.oom_killed == Some(true)))
    }

    fn run_leased(
        &self,
        cx: &Context,
        lease: &Lease,
        toolchain: Option<String>,
        process: &Process,
        console: Console<'_>,
    ) -> Result<Finished> {
        let (Root::Fixed { dir, .. } | Root::Draft { dir }) = &process.root;
        let image = toolchain.map_or_else(|| self.draft_image(cx, lease, dir), Ok)?;
        let stage = Stage::new(self, cx, lease, &image, process)?;
        let streams = attach::streams(&console);
        let create = || lease.create(Role::Step, container::describe(process, &image, &stage, streams));
        // Podman wants what is to be mounted to exist already; Docker looks only at the start.
        let (filled, id) =
            if self.is_podman() { (stage.fill(), create()) } else { both(|| stage.fill(), create) };
        let id = filled.and(id)?;
        let exit = self.attend(cx, &id, streams, console, process.timeout)?;
        let bring_back = || stage.bring_back(exit, || self.ran_out_of_memory(&id));
        let path = match &process.root {
            Root::Draft { dir } => {
                bring_back().and_then(|path| self.apply_draft(cx, &id, dir).map(|()| path))?
            }
            Root::Fixed { .. } if exit != Exit::Code(0) => bring_back()?,
            Root::Fixed { .. } => {
                let (removed, path) = both(
                    || lease.remove(Role::Step),
                    || bring_back().and_then(|path| lease.remove(Role::Files).map(|()| path)),
                );
                removed.and(path)?
            }
        };
        Ok(Finished { exit, workspace: Workspace::new(path, ()), copied: true })
    }
}

impl Runtime for Engine {
    fn name(&self) -> &'static str {
        "docker"
    }

    /// Folder order is the engine's file system's, and its seccomp profile forbids fixed addresses.
    fn honours(&self) -> Variation {
        let cores = self.call("count its cores", self.api.info()).ok().and_then(|info| info.ncpu);
        Variation { one_core: cores > Some(1), shift_pids: true, other_kernel: true, ..Variation::default() }
    }

    fn run(&self, cx: &Context, process: &Process, console: Console<'_>) -> Result<Finished> {
        if init::PROGRAM.is_empty() {
            return Err(Error::machine(
                "this build of hermetic cannot run containers: it was not compiled for Linux",
            ));
        }
        // This may wait for another build, so it comes before anything that a cancel must clean up.
        let toolchain = match &process.root {
            Root::Fixed { id, dir } => Some(self.toolchain_image(cx, *id, dir)?),
            Root::Draft { .. } => None,
        };
        let _winding_down = cx.cancel.guard(|| {})?;
        let lease = Lease::take(self, &cx.store)?;
        let ((), finished) = both(
            || self.swept.call_once(|| lease::sweep(self, &cx.store)),
            || self.run_leased(cx, &lease, toolchain, process, console),
        );
        let released = lease.release();
        cx.cancel.check()?;
        finished.and_then(|finished| released.map(|()| finished))
    }

    fn forget(&self, root: Digest) -> Result<()> {
        self.remove_image(&images::toolchain_tag(root))
    }
}

/// Each request takes an engine tens of milliseconds, so those that can go together do.
fn both<A: Send, B>(aside: impl FnOnce() -> A + Send, here: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (aside, here) = (scope.spawn(aside), here());
        (aside.join().expect("a request does not panic"), here)
    })
}

type ApiError = bollard::errors::Error;

/// The engine's own words, or the innermost error: the layers between them say nothing.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.downcast_ref(), error.source()) {
        (Some(ApiError::DockerResponseServerError { message, .. }), _) => message.trim().to_owned(),
        (_, Some(source)) => root_cause(source),
        (_, None) => error.to_string(),
    }
}

/// Makes "not found" an answer.
fn found<T>(reply: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match reply {
        Err(ApiError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}
