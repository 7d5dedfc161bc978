//! Running an action on a Remote Execution API service.
//!
//! The service is sent hermetic itself, which runs the local executor on the worker. So the sandbox,
//! the toolchain's assembly and the normalisers are one piece of code in both places.

mod output;
mod protocol;
mod request;
mod result;
mod worker;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
pub use request::Service;
pub use worker::work;

use self::output::Output;
use self::protocol::ProgramFile;
use self::request::{Inventory, Submission};
use self::result::{ResultError, ResultReader};
use super::{Attempt, Executor, Inputs, Local, Outcome, Roots};
use crate::base::{Blob, Cause, Error, Event, Result};
use crate::model::{Action, Lock, TreeId};
use crate::net::reapi::{Client, Content, ExecutionStatus, Progress};
use crate::net::retry::RetryPolicy;
use crate::net::transfer::show_on;
use crate::sandbox::RuntimeChoice;
use crate::store::Context;
use crate::toolchain::assemble;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The pauses between them add up to two minutes, in which a service can be restarted.
const CALL_RETRIES: u32 = 18;
/// For a job whose inputs, worker or outputs the service has lost.
const RESUBMIT: RetryPolicy = RetryPolicy::without_pause(2);

/// It connects on first use, so a cache hit contacts nothing.
pub struct Remote {
    service: Service,
    /// Runs the steps with secrets, since a service stores all that it is sent.
    here: Local,
    ready: OnceLock<Result<(Client, Vec<ProgramFile>)>>,
    /// Held during an upload, so that jobs that start together do not each send what they share.
    uploaded: Mutex<Uploaded>,
}

/// What the service has been seen to have.
#[derive(Default)]
struct Uploaded {
    blobs: HashSet<Blob>,
    /// Folders that it has with all their content.
    folders: HashSet<TreeId>,
}

/// One job, from its upload to its outcome.
struct RemoteJob<'a> {
    remote: &'a Remote,
    cx: &'a Context,
    client: &'a Client,
    lock: &'a Lock,
    attempt: &'a Attempt<'a>,
    /// When a worker was first seen to have it.
    started: OnceCell<Instant>,
    /// Of the latest submission.
    output: RefCell<Output<'a>>,
}

impl Remote {
    pub fn new(service: Service) -> Self {
        let here = Local::new(service.runtime, Roots::Cached);
        Self { service, here, ready: OnceLock::new(), uploaded: Mutex::default() }
    }

    fn ready(&self, cx: &Context) -> Result<&(Client, Vec<ProgramFile>)> {
        let connect = || {
            let client = Client::new(cx, self.service.endpoint.clone(), CALL_TIMEOUT, CALL_RETRIES);
            let client = client.and_then(|client| client.check_executes().map(|()| client));
            Ok((
                client.map_err(self.name_service())?,
                protocol::files(self.service.worker_binary.as_deref())?,
            ))
        };
        self.ready.get_or_init(connect).as_ref().map_err(Error::clone)
    }

    /// Puts the service's address in front of an error.
    fn name_service(&self) -> impl Fn(Error) -> Error {
        |error| error.within(format_args!("executor {}", self.service.endpoint))
    }

    /// Only apt and pip packages, and scripts whose layers are not cached, need a sandbox on this machine.
    fn fetch_toolchain(&self, cx: &Context, lock: &Lock) -> Result<()> {
        assemble::fetch_with_layers(cx, lock, &RuntimeChoice::new(self.service.runtime))
    }

    /// A lock lists its packages, but an image's layers are known only once it has been fetched.
    fn toolchain_blobs(&self, cx: &Context, lock: &Lock) -> Result<Vec<Blob>> {
        let _lock = self.uploaded.lock();
        assemble::blobs_with_layers(cx, lock)
            .or_else(|_| self.fetch_toolchain(cx, lock).and_then(|()| assemble::blobs_with_layers(cx, lock)))
    }
}

impl Executor for Remote {
    fn execute(
        &self,
        cx: &Context,
        action: &Action,
        inputs: &Inputs<'_>,
        attempt: &Attempt<'_>,
    ) -> Result<Outcome> {
        assert!(attempt.adjust.is_none(), "only a local run can be adjusted");
        if !action.secrets.is_empty() {
            let job = attempt.job;
            if action.gpu {
                return Err(Error::input(format!(
                    "`{job}` needs a GPU, and its secrets are sent to no executor"
                ))
                .hint("build without --executor, or move what needs them into a step of its own"));
            }
            cx.events.notice(format!("`{job}` has secrets, so it runs on this machine"));
            return self.here.execute(cx, action, inputs, attempt);
        }
        let (client, program) = self.ready(cx)?;
        let toolchain = &self.toolchain_blobs(cx, &inputs.lock)?;
        let submission =
            Submission::new(&cx.store, &self.service, program, toolchain, action, inputs, attempt.timeout)?;

        let job = attempt.job;
        let (started, output) = (OnceCell::new(), RefCell::new(Output::new(cx, job)));
        let run = RemoteJob { remote: self, cx, client, lock: &inputs.lock, attempt, started, output };
        let outcome = run.submit(action, &submission);
        let (succeeded, time) = match &outcome {
            Ok(outcome) if outcome.reused && run.started.get().is_none() => (true, outcome.time),
            Ok(outcome) => {
                run.start();
                run.take_output().finish(outcome.log)?;
                (outcome.result.is_ok(), outcome.time)
            }
            Err(_) => (false, run.time()),
        };
        if run.started.get().is_some() {
            cx.events.emit(Event::JobEnded { job, succeeded, time });
        }
        outcome
    }
}

impl<'a> RemoteJob<'a> {
    fn submit(&self, action: &Action, submission: &Submission) -> Result<Outcome> {
        let (cx, client, job) = (self.cx, self.client, self.attempt.job);
        let name_service = self.remote.name_service();
        let mut skip_cache = self.remote.service.skip_cache || !request::is_cacheable(action);
        self.upload(submission, false)?;
        let mut retries = RESUBMIT.start(&cx.cancel);
        loop {
            let queued = Cell::new(Some(cx.events.task(format!("submitting {job}"), None)));
            self.take_output();
            let execution = client.execute(submission.action, skip_cache, &|progress| match progress {
                Progress::Running => {
                    queued.set(None);
                    self.start();
                }
                Progress::Output(bytes) => self.output.borrow_mut().show(bytes),
            });
            drop(queued);
            let execution = execution.map_err(&name_service)?;
            let reader = ResultReader { cx, client, job, result: &execution.result };
            let (error, is_transient) = match execution.status {
                ExecutionStatus::TimedOut => return reader.timed_out(self.time()).map_err(name_service),
                ExecutionStatus::Retryable(error) => (error, true),
                ExecutionStatus::Exited if execution.cached && skip_cache => {
                    return Err(name_service(Error::machine(
                        "it gave a cached result, though asked to run the job",
                    )));
                }
                // Some services cache failures, which a step's `retries` are there to get past.
                ExecutionStatus::Exited if execution.cached && execution.result.exit_code != 0 => {
                    skip_cache = true;
                    continue;
                }
                ExecutionStatus::Exited => match reader.outcome(action) {
                    // The service has cached outputs that a full disk may have cut short.
                    Ok(outcome) if outcome.lacked_space && execution.cached => {
                        skip_cache = true;
                        continue;
                    }
                    Ok(outcome) => return Ok(Outcome { reused: execution.cached, ..outcome }),
                    Err(ResultError::Unusable(error)) => (error, true),
                    Err(ResultError::Other(error)) if error.cause == Cause::Cancelled => return Err(error),
                    Err(ResultError::Other(error)) => (error, false),
                },
            };
            // A worker that fetches on demand reports a lost input only as a file that it cannot read,
            // so any failure is worth another submission if the service turns out to lack an input.
            if !retries.any_left() || !(self.upload(submission, true)? || is_transient) {
                let hint = (!execution.message.is_empty()).then(|| format!("it says: {}", execution.message));
                return Err(name_service(hint.into_iter().fold(error, Error::hint)));
            }
            cx.events.notice(format!("submitting `{job}` again, after {}", name_service(error)));
            retries.wait()?;
            skip_cache = true;
        }
    }

    /// Sends what the service lacks, and says whether it lacked anything. With `recheck`, it is asked
    /// about what it has been seen to have as well.
    fn upload(&self, submission: &Submission, recheck: bool) -> Result<bool> {
        let (cx, name_service) = (self.cx, self.remote.name_service());
        let mut uploaded = self.remote.uploaded.lock();
        if recheck {
            *uploaded = Uploaded::default();
        }
        let Inventory { mut contents, folders } = submission.inventory(&uploaded.folders);
        let unseen: Vec<Blob> =
            contents.keys().copied().filter(|blob| !uploaded.blobs.contains(blob)).collect();
        let missing = self.client.missing(&unseen).map_err(&name_service)?;
        contents.retain(|blob, _| missing.contains(blob));
        if contents.iter().any(|(blob, content)| matches!(content, Content::Stored) && !cx.store.has(*blob)) {
            self.remote.fetch_toolchain(cx, self.lock)?;
        }
        if !contents.is_empty() {
            let bytes = contents.keys().map(|blob| blob.size).sum();
            let task = cx.events.task(format!("uploading the inputs of {}", self.attempt.job), Some(bytes));
            self.client.upload(&contents, &show_on(Some(&task))).map_err(&name_service)?;
        }
        uploaded.blobs.extend(unseen);
        uploaded.folders.extend(folders);
        Ok(!contents.is_empty())
    }

    fn start(&self) {
        self.started.get_or_init(|| {
            self.cx.events.emit(Event::JobStarted { job: self.attempt.job, timeout: self.attempt.timeout });
            Instant::now()
        });
    }

    fn take_output(&self) -> Output<'a> {
        self.output.replace(Output::new(self.cx, self.attempt.job))
    }

    fn time(&self) -> Duration {
        self.started.get().map_or(Duration::ZERO, Instant::elapsed)
    }
}
