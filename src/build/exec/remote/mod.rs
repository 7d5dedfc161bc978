//! Running an action on a Remote Execution API service.
//!
//! The service is sent hermetic itself, which runs the local executor on the worker. So the sandbox,
//! the toolchain's assembly and the normalisers are one piece of code in both places.

mod program;
mod protocol;
mod request;
mod result;
mod worker;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub use worker::work;

use parking_lot::Mutex;

use self::request::{Equipment, Inventory, Parcel};
use self::result::Answer;
use super::{Attempt, Executor, Inputs, Outcome};
use crate::base::{Blob, Cause, Error, Event, Fault, Result, Task};
use crate::model::{Action, Lock, TreeId};
use crate::net::reapi::{Client, Content, Ending, Endpoint, Patience};
use crate::sandbox::{RuntimeChoice, RuntimeKind};
use crate::store::Context;
use crate::toolchain::assemble;

/// Its pauses add up to two minutes, in which a service can be restarted.
const PATIENCE: Patience = Patience { silence: Duration::from_secs(60), retries: 18 };
/// How often a job is submitted while the service loses its inputs, its worker or its outputs.
const SUBMISSIONS: usize = 3;

/// A service, and how its workers are to be used.
#[derive(Clone)]
pub struct Service {
    pub endpoint: Endpoint,
    pub platform: BTreeMap<String, String>,
    /// Laid over `platform` for a `gpu` job.
    pub gpu_platform: BTreeMap<String, String>,
    /// A folder on the workers that outlives a job.
    pub worker_cache: Option<String>,
    pub worker_binary: Option<PathBuf>,
    pub runtime: Option<RuntimeKind>,
    /// Results that the service has cached are not taken.
    pub skip_cache: bool,
}

/// It connects on first use, so a cache hit contacts nothing.
pub struct Remote {
    service: Service,
    ready: OnceLock<Result<(Client, Vec<program::Part>)>>,
    /// Held during an upload, so that jobs that start together do not each send what they share.
    sent: Mutex<Sent>,
}

/// What the service has been seen to have.
#[derive(Default)]
struct Sent {
    blobs: HashSet<Blob>,
    /// With all that is in them.
    folders: HashSet<TreeId>,
}

/// One job, from its upload to its outcome.
struct Run<'a> {
    remote: &'a Remote,
    cx: &'a Context,
    client: &'a Client,
    lock: &'a Lock,
    job: &'a str,
    timeout: Option<Duration>,
    /// When a worker was first seen to have it.
    started: Option<Instant>,
}

impl Remote {
    pub fn new(service: Service) -> Self {
        Self { service, ready: OnceLock::new(), sent: Mutex::default() }
    }

    fn ready(&self, cx: &Context) -> Result<&(Client, Vec<program::Part>)> {
        let connect = || {
            let client = Client::new(cx, self.service.endpoint.clone(), PATIENCE);
            let client = client.and_then(|client| client.check_executes().map(|()| client));
            Ok((client.map_err(self.blame())?, program::parts(self.service.worker_binary.as_deref())?))
        };
        self.ready.get_or_init(connect).as_ref().map_err(Error::clone)
    }

    fn blame(&self) -> impl Fn(Error) -> Error {
        |error| error.within(format_args!("executor {}", self.service.endpoint))
    }

    /// Only apt and pip packages need a sandbox on this machine, to be fetched in.
    fn fetch_toolchain(&self, cx: &Context, lock: &Lock) -> Result<()> {
        assemble::fetch(cx, lock, &RuntimeChoice::new(self.service.runtime))
    }

    /// A lock lists its packages, but an image's layers are known only once it has been fetched.
    fn toolchain_blobs(&self, cx: &Context, lock: &Lock) -> Result<Vec<Blob>> {
        let _turn = self.sent.lock();
        assemble::blobs(cx, lock)
            .or_else(|_| self.fetch_toolchain(cx, lock).and_then(|()| assemble::blobs(cx, lock)))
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
        let (client, program) = self.ready(cx)?;
        let toolchain = &self.toolchain_blobs(cx, &inputs.lock)?;
        let equipment = Equipment { service: &self.service, program, toolchain };
        let parcel = Parcel::new(&cx.store, &equipment, action, inputs, attempt.timeout)?;

        let job = attempt.job;
        let mut run = Run {
            remote: self,
            cx,
            client,
            lock: &inputs.lock,
            job,
            timeout: attempt.timeout,
            started: None,
        };
        let outcome = run.submit(action, &parcel);
        let (succeeded, time) = match &outcome {
            Ok(outcome) if outcome.reused && run.started.is_none() => (true, outcome.time),
            Ok(outcome) => {
                run.start();
                cx.store.copy_blob(outcome.log.digest, Replay(cx, job))?;
                (outcome.result.is_ok(), outcome.time)
            }
            Err(_) => (false, run.time()),
        };
        if run.started.is_some() {
            cx.events.emit(Event::JobEnded { job, succeeded, time });
        }
        outcome
    }
}

impl Run<'_> {
    fn submit(&mut self, action: &Action, parcel: &Parcel) -> Result<Outcome> {
        let (cx, client, job, blame) = (self.cx, self.client, self.job, self.remote.blame());
        let mut skip_cache = self.remote.service.skip_cache || !request::is_cacheable(action);
        self.upload(parcel, false)?;
        let mut submissions = 0;
        loop {
            submissions += 1;
            let mut queued: Option<Task> = Some(cx.events.task(format!("submitting {job}"), None));
            let execution = client.execute(parcel.action, skip_cache, &mut || {
                queued = None;
                self.start();
            });
            drop(queued);
            let execution = execution.map_err(&blame)?;
            let answer = Answer { cx, client, job, result: &execution.result };
            let (error, may_pass) = match execution.ending {
                Ending::TimedOut => return answer.cut_short(self.time()).map_err(blame),
                Ending::Mishap(error) => (error, true),
                // Some services cache failures, which a step's `retries` are there to get past.
                Ending::Ran if execution.cached && execution.result.exit_code != 0 && !skip_cache => {
                    (skip_cache, submissions) = (true, 0);
                    continue;
                }
                Ending::Ran if execution.cached && skip_cache => {
                    return Err(blame(Error::machine(
                        "it gave a cached result, though asked to run the job",
                    )));
                }
                Ending::Ran => match answer.outcome(action) {
                    // The service has cached a result that may be short.
                    Ok(outcome) if outcome.lacked_space && execution.cached => {
                        (skip_cache, submissions) = (true, 0);
                        continue;
                    }
                    Ok(outcome) => return Ok(Outcome { reused: execution.cached, ..outcome }),
                    Err(error) if error.cause == Cause::Cancelled => return Err(error),
                    Err(error) => {
                        let may_pass = error.fault == Fault::Mismatch;
                        (error, may_pass)
                    }
                },
            };
            // A worker that fetches on demand meets a lost input only as a file that it cannot read.
            if submissions == SUBMISSIONS || !(self.upload(parcel, true)? || may_pass) {
                let said = (!execution.message.is_empty()).then(|| format!("it says: {}", execution.message));
                return Err(blame(said.into_iter().fold(error, Error::hint)));
            }
            cx.events.notice(format!("submitting `{job}` again, after {}", blame(error)));
            skip_cache = true;
        }
    }

    /// Sends what the service lacks, and says whether it lacked anything. With `doubt`, it is asked
    /// about what it has been seen to have as well.
    fn upload(&self, parcel: &Parcel, doubt: bool) -> Result<bool> {
        let (cx, blame) = (self.cx, self.remote.blame());
        let mut sent = self.remote.sent.lock();
        if doubt {
            *sent = Sent::default();
        }
        let Inventory { mut contents, folders } = parcel.inventory(&sent.folders);
        let unseen: Vec<Blob> = contents.keys().copied().filter(|blob| !sent.blobs.contains(blob)).collect();
        let missing = self.client.missing(&unseen).map_err(&blame)?;
        contents.retain(|blob, _| missing.contains(blob));
        if contents.iter().any(|(blob, content)| matches!(content, Content::Stored) && !cx.store.has(*blob)) {
            self.remote.fetch_toolchain(cx, self.lock)?;
        }
        if !contents.is_empty() {
            let bytes = contents.keys().map(|blob| blob.size).sum();
            let task = cx.events.task(format!("uploading the inputs of {}", self.job), Some(bytes));
            let meter = |bytes| {
                task.advance(bytes);
                Ok(())
            };
            self.client.upload(&contents, &meter).map_err(&blame)?;
        }
        sent.blobs.extend(unseen);
        sent.folders.extend(folders);
        Ok(!contents.is_empty())
    }

    fn start(&mut self) {
        self.started.get_or_insert_with(|| {
            self.cx.events.emit(Event::JobStarted { job: self.job, timeout: self.timeout });
            Instant::now()
        });
    }

    fn time(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }
}

/// Shows what is written to it as a job's output.
struct Replay<'a>(&'a Context, &'a str);

impl Write for Replay<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.events.emit(Event::JobOutput { job: self.1, bytes });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
