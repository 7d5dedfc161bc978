//! The other end of a remote job: the local executor, over the files that the service has laid out.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::protocol::{self, Report, Request, StepResult};
use crate::base::{Blob, Cancel, Digest, Document, Error, Event, Events, IoContext, Result};
use crate::build::exec::{Attempt, Executor, Failure, Inputs, Local, Made, Roots};
use crate::model::lock::Content;
use crate::model::{Action, Leaf, Lock, Versions};
use crate::net::transfer::wrong_hash;
use crate::sandbox::{RuntimeKind, gpu};
use crate::source::TreeCopy;
use crate::source::snapshot::Origin;
use crate::store;
use crate::store::{Config, Context, Scratch, Store};

/// Carries out the request in the working folder, and says whether the step succeeded.
/// Without a `cache` that lasts, the toolchain is assembled for this job alone.
pub fn work(
    config: Arc<Config>,
    cache: Option<&Path>,
    runtime: Option<RuntimeKind>,
    cancel: Cancel,
) -> Result<bool> {
    let Request { action, lock, timeout, .. } = read_request()?;
    let lock = Lock::new(Path::new("toolchain.lock"), Content::parse(&Document::new("the lock", &lock))?)?;
    if lock.id() != action.toolchain {
        return Err(wrong_hash(action.toolchain.0, lock.id().0).within("the lock"));
    }
    let temporary;
    let notices = Arc::new(Mutex::new(Vec::new()));
    let events = events(notices.clone());
    let folder = match cache {
        Some(cache) => cache,
        None => {
            temporary = Scratch::new(&std::env::temp_dir(), "hermetic-worker-")?;
            temporary.path()
        }
    };
    let cx = Context { config, store: Store::open(folder, &events)?, events, cancel, offline: true };

    let gpus = action.gpu.then(|| gpu::find(&[])).transpose();
    let gpus = gpus.map_err(|error| {
        error.within("the step needs a GPU").hint("name the pool that has one with --gpu-platform")
    })?;
    [protocol::TOOLCHAIN, protocol::BLOBS].into_iter().try_for_each(|folder| import(&cx.store, folder))?;
    let (scratch, tree) = (cx.store.scratch()?, cx.store.read_tree(action.source, None)?);
    let origin = Origin::Checkout { root: Path::new(protocol::SOURCE), stored: &[], store: &cx.store };
    let source = TreeCopy::new(origin, &scratch.path().join("source"), tree, action.epoch)?;

    let attempt =
        Attempt { timeout, gpus: gpus.as_ref(), ..Attempt::new("the step", crate::base::parallel::cores()) };
    let inputs = Inputs { lock: lock.into(), source: &source };
    let outcome = Local::new(runtime, Roots::Cached).execute(&cx, &action, &inputs, &attempt)?;

    let succeeded = outcome.result.is_ok();
    let report = Report {
        version: protocol::VERSION,
        action: action.id(),
        log: outcome.log,
        time: outcome.time,
        notices: notices.lock().clone(),
        copied: outcome.copied,
        lacked_space: outcome.lacked_space,
        result: step_result(outcome.result),
    };
    export(&cx.store, &report).map(|()| succeeded)
}

fn read_request() -> Result<Request> {
    let bytes = fs::read(protocol::REQUEST).cannot_input("read", protocol::REQUEST)?;
    let is_supported = |request: &Request| {
        let (asked, ours) = (request.action.contract, Versions::CURRENT);
        request.version == protocol::VERSION
            && request.action.version <= Action::VERSION
            && asked.sandbox <= ours.sandbox
            && asked.root <= ours.root
            && asked.normalize <= ours.normalize
            && asked.nvcc <= ours.nvcc
    };
    serde_json::from_slice(&bytes).ok().filter(is_supported).ok_or_else(|| {
        Error::input(format!("hermetic {} cannot read this request", env!("CARGO_PKG_VERSION")))
            .hint("`worker-binary` must be the same version as the client")
    })
}

/// Collects the notices. The log is copied to stdout, which a service shows, and keeps if it kills the job.
fn events(notices: Arc<Mutex<Vec<String>>>) -> Events {
    Events::new(move |event| match event {
        Event::JobOutput { bytes, .. } => {
            let mut stdout = std::io::stdout().lock();
            drop(stdout.write_all(bytes).and_then(|()| stdout.flush()));
        }
        Event::Notice(text) => notices.lock().push(text.to_owned()),
        _ => {}
    })
}

/// Opens only the files that the store lacks, so a worker that fetches on demand fetches no others.
fn import(store: &Store, folder: &str) -> Result<()> {
    for entry in walkdir::WalkDir::new(folder).min_depth(2) {
        let entry = entry.cannot("list", folder)?;
        let path = entry.path();
        let digest: Digest =
            entry.file_name().to_string_lossy().parse().map_err(|cause| Error::input(format!("{cause}")))?;
        if !store.has(Blob { digest, size: fs::metadata(path).cannot("read", path)?.len() }) {
            let found = store.put(File::open(path).cannot("read", path)?)?.digest;
            if found != digest {
                return Err(wrong_hash(digest, found).within(path.display()));
            }
        }
    }
    Ok(())
}

fn step_result(result: Result<Made, Failure>) -> StepResult {
    match result {
        Ok(Made { outputs, normalized }) => {
            StepResult::Made { outputs: outputs.listing(), modes: outputs.modes(), normalized }
        }
        Err(Failure::Exit(code)) => StepResult::Exit(code),
        Err(Failure::TimedOut) => StepResult::TimedOut,
        Err(Failure::Missing { index, written }) => StepResult::Missing { index, written },
        Err(Failure::Refused(Error { message, hints, .. })) => StepResult::Refused { message, hints },
    }
}

fn export(store: &Store, report: &Report) -> Result<()> {
    let mut blobs = std::collections::BTreeSet::from([report.log]);
    if let StepResult::Made { outputs, .. } = &report.result {
        blobs.extend(outputs.values().filter_map(Leaf::blob));
    }
    for Blob { digest, .. } in blobs {
        let path = protocol::blob_path(protocol::OUTPUTS, digest);
        store::create_parent(Path::new(&path))?;
        store.copy_blob(digest, File::create_new(&path).cannot("create", &path)?)?;
    }
    let bytes = crate::base::json::compact(report);
    fs::write(protocol::REPORT, bytes).cannot("write", protocol::REPORT)
}
