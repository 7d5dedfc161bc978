//! The runtime on a container engine: Docker, or Podman's Docker API.
//!
//! The engine need not share our file system. A run has two containers. The first never starts: it
//! owns a `volume` that archives go into and come out of. The second runs the process (`container`,
//! `init`), and has parts of that volume mounted by the engine's own path for it, which is the only
//! way in API 1.41 to get read-only folders and single files. A `lease` removes both after the run.

mod archive;
mod attach;
mod container;
mod download;
mod engine;
mod gpu;
mod images;
mod init;
mod lease;
mod relay;
mod transfer;
mod volume;

pub use engine::Engine;
pub use lease::reenter;

use self::download::Downloads;
use self::lease::{Lease, Role};
use self::volume::Volume;
use super::terminal::Streams;
use super::{Console, Exit, Finished, Process, Root, Runtime, Variation, Workspace};
use crate::base::search::StreamSearch;
use crate::base::{Digest, Error, Result};
use crate::store::Context;

/// The arguments of `Downloads::rest`, but for the lease.
type Rest = (Downloads, Option<String>);

impl Engine {
    fn ran_out_of_memory(&self, id: &str) -> bool {
        let found = self.call("inspect a container", self.api.inspect_container(id, None));
        found.is_ok_and(|found| found.state.is_some_and(|state| state.oom_killed == Some(true)))
    }

    /// With `userns-remap`, Docker refuses the host's network.
    fn network(&self, process: &Process) -> Result<&'static str> {
        if !process.network || self.is_podman() {
            return Ok(if process.network { "host" } else { "none" });
        }
        let options = self.call("describe itself", self.api.info())?.security_options.unwrap_or_default();
        Ok(if options.iter().any(|option| option == "name=userns") { "bridge" } else { "host" })
    }

    /// Also gives what `Downloads::rest` needs, if the volume is to be kept for that.
    fn run_leased(
        &self,
        cx: &Context,
        lease: &Lease,
        toolchain: Option<String>,
        process: &Process,
        console: Console<'_>,
    ) -> Result<(Finished, Option<Rest>)> {
        let image = toolchain.map_or_else(|| self.draft_image(cx, lease, process.root.dir()), Ok)?;
        let volume = Volume::new(self, cx, lease, container::base(process, &image), process)?;
        let streams = Streams::of(&console);
        let network = self.network(process)?;
        let create =
            || lease.create(Role::Step, container::describe(process, &image, &volume, streams, network));
        // Podman wants what is to be mounted to exist already; Docker looks only at the start.
        let (filled, id) =
            if self.is_podman() { (volume.fill(), create()) } else { in_parallel(|| volume.fill(), create) };
        let id = filled.and(id)?;
        let mut crossed_mounts = StreamSearch::new(["ross-device link", "EXDEV"]);
        let run = |console: Console<'_>| self.run_container(cx, &id, streams, console, process);
        let exit = match console {
            Console::Inherit => run(Console::Inherit)?,
            Console::Capture(sink) => run(Console::Capture(&mut |bytes| {
                crossed_mounts.read(bytes);
                sink(bytes);
            }))?,
        };
        if crossed_mounts.found && exit != Exit::Code(0) {
            cx.events.notice(
                "on an engine, rename(2) and link(2) cannot lead from /tmp or $HOME into /src: \
                 start `run` with `export TMPDIR=/src/.tmp; mkdir $TMPDIR`, or use `--runtime native`",
            );
        }
        let bring_back = || volume.bring_back(exit, || self.ran_out_of_memory(&id));
        let gathered = volume.gather.as_ref().map(|gather| gather.folder.clone());
        let rest =
            (process.keeps_files && exit == Exit::Code(0)).then(|| (volume.downloads.clone(), gathered));
        let path = match &process.root {
            Root::Draft { dir } => {
                bring_back().and_then(|path| self.apply_draft(cx, &id, dir).map(|()| path))?
            }
            Root::Fixed { .. } if exit != Exit::Code(0) => bring_back()?,
            Root::Fixed { .. } => {
                let (removed, path) = in_parallel(
                    || lease.remove(Role::Step),
                    || match rest {
                        Some(_) => bring_back(),
                        None => bring_back().and_then(|path| lease.remove(Role::Files).map(|()| path)),
                    },
                );
                removed.and(path)?
            }
        };
        Ok((Finished { exit, workspace: Workspace::new(path, ()), copied: true, rest: None }, rest))
    }
}

impl Runtime for Engine {
    fn name(&self) -> &'static str {
        "docker"
    }

    /// The engine's file system decides folder order, and its seccomp profile forbids fixed addresses.
    fn honours(&self) -> Variation {
        let cores = self.call("count its cores", self.api.info()).ok().and_then(|info| info.ncpu);
        Variation { one_core: cores > Some(1), shift_pids: true, other_kernel: true, ..Variation::default() }
    }

    fn run(&self, cx: &Context, process: &Process, console: Console<'_>) -> Result<Finished> {
        process.write_preload_list()?;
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
        let _cancel_guard = cx.cancel.guard(|| {})?;
        let lease = Lease::take(self, &cx.store)?;
        let ((), finished) = in_parallel(
            || self.swept.call_once(|| lease::sweep(self, &cx.store)),
            || self.run_leased(cx, &lease, toolchain, process, console),
        );
        let finished = match finished {
            Ok((finished, Some((downloads, gathered)))) => {
                Ok(Finished { rest: Some(downloads.rest(lease, gathered)), ..finished })
            }
            ended => {
                let released = lease.release();
                ended.and_then(|(finished, _)| released.map(|()| finished))
            }
        };
        cx.cancel.check().and(finished)
    }

    fn forget(&self, root: Digest) -> Result<()> {
        self.remove_image(&images::toolchain_tag(root))
    }
}

/// Each request takes an engine tens of milliseconds, so independent ones are made in parallel.
fn in_parallel<A: Send, B>(aside: impl FnOnce() -> A + Send, here: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (aside, here) = (scope.spawn(aside), here());
        (aside.join().expect("a request does not panic"), here)
    })
}
