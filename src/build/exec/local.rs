//! Running an action on this machine, through a runtime.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::compiles::Session;
use super::disk::Space;
use super::log::Log;
use super::{Attempt, Executor, Failure, Inputs, Outcome, caches, collect, leaks};
use crate::base::secret::Secrets;
use crate::base::{Cause, Digest, Error, Event, IoContext, Result, parallel, remove_tree};
use crate::build::secrets;
use crate::model::{Action, Lock, LockId, TreeId, contract};
use crate::sandbox::{
    Console, Exit, Finished, Mount, Process, Root, RuntimeChoice, RuntimeKind, cures, host, jobserver,
};
use crate::source::TreeCopy;
use crate::source::snapshot::{Copies, Origin};
use crate::store;
use crate::store::{Context, Depth, Derived, Scratch, Store};
use crate::toolchain::assemble::{self, Toolchain};

/// How many toolchains are fetched and assembled at once, ahead of their steps.
const PREPARED_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Roots {
    Cached,
    /// Assembled anew from verified blobs, as an audit needs.
    Fresh,
}

pub struct Local {
    choice: RuntimeChoice,
    roots: Roots,
    toolchains: Once<LockId, (Toolchain, Option<Scratch>)>,
    needs: Once<(TreeId, u64), (TreeCopy, Scratch)>,
    /// Set once there is a fresh root, which the runtime must forget in the end.
    audit: OnceLock<Context>,
    /// The threads that remove the folders of finished steps, while their results are stored and published.
    removals: Mutex<Vec<JoinHandle<()>>>,
}

/// A process that is ready to run, and the cache's folders that it will read.
pub struct Prepared {
    pub process: Process,
    borrowed: Borrowed,
}

/// Makes each value once, while other threads that want it wait.
struct Once<K, T>(Mutex<HashMap<K, Arc<Slot<T>>>>);
type Slot<T> = OnceLock<Result<Arc<T>>>;

impl<K: Eq + std::hash::Hash, T> Once<K, T> {
    fn get(&self, key: K, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let slot = self.0.lock().entry(key).or_default().clone();
        slot.get_or_init(|| make().map(Arc::new)).clone()
    }
}

impl Local {
    pub fn new(runtime: Option<RuntimeKind>, roots: Roots) -> Self {
        Self {
            choice: RuntimeChoice::new(runtime),
            roots,
            toolchains: Once(Mutex::default()),
            needs: Once(Mutex::default()),
            audit: OnceLock::new(),
            removals: Mutex::default(),
        }
    }

    pub fn choice(&self) -> &RuntimeChoice {
        &self.choice
    }

    pub fn toolchain(&self, cx: &Context, lock: &Lock) -> Result<Toolchain> {
        let prepared = self.toolchains.get(lock.id(), || match self.roots {
            Roots::Cached => Ok((assemble::prepare(cx, lock, &self.choice)?, None)),
            Roots::Fresh => {
                let scratch = cx.store.scratch()?;
                self.audit.get_or_init(|| cx.clone());
                let fresh = assemble::prepare_fresh(cx, lock, &self.choice, scratch.path())?;
                // Under its usual id, an engine would run the image that it loaded some other day.
                let id = Digest::of(format!("{} {}", fresh.id, scratch.path().display()));
                Ok((Toolchain { id, ..fresh }, Some(scratch)))
            }
        })?;
        Ok(prepared.0.clone())
    }

    fn finish_removals(&self) {
        let removals = std::mem::take(&mut *self.removals.lock());
        removals.into_iter().for_each(|thread| drop(thread.join()));
    }

    /// A folder that holds the stored `tree` for as long as this executor lives.
    fn need(&self, cx: &Context, tree: TreeId, epoch: u64) -> Result<TreeCopy> {
        let made = self.needs.get((tree, epoch), || {
            let (scratch, tree) = (cx.store.scratch()?, cx.store.read_tree(tree, None)?);
            let copy = TreeCopy::new(Origin::Store(&cx.store), &scratch.path().join("files"), tree, epoch)?;
            Ok((copy, scratch))
        })?;
        Ok(made.0.clone())
    }

    /// The process that carries out `action`.
    pub fn process(
        &self,
        cx: &Context,
        action: &Action,
        inputs: &Inputs<'_>,
        attempt: &Attempt<'_>,
        scratch: &Path,
    ) -> Result<Prepared> {
        let Toolchain { id, dir, env: toolchain_env, kept } = self.toolchain(cx, &inputs.lock)?;
        let mut env = contract::base_env();
        env.extend(toolchain_env);
        if action.epoch != contract::EPOCH {
            check_is_past(action.epoch)?;
            env.insert("SOURCE_DATE_EPOCH".to_owned(), action.epoch.to_string());
        }
        env.insert("JOBS".to_owned(), attempt.cores.to_string());
        env.extend(action.env.clone());
        let argv = ["/bin/sh", "-e", "-c", "--", &action.run].map(str::to_owned).to_vec();
        for at in action.mounts.keys().filter(|at| at.as_ref().ends_with("bin")) {
            env.entry("PATH".to_owned()).or_default().insert_str(0, &format!("/{at}:"));
        }
        let needs = action.stored_trees().map(|(_, tree)| self.need(cx, tree, action.epoch));
        let needs = needs.collect::<Result<Vec<_>>>()?;
        let mount = |((at, _), need): (_, &TreeCopy)| Mount { host: need.folder.clone(), at };
        let mut process = Process {
            source: Some(inputs.source.folder.clone()),
            epoch: action.epoch,
            outdated: collect::outdated(action, &inputs.source.tree)?,
            mounts: action.stored_trees().zip(&needs).map(mount).collect(),
            caches: caches::open(cx, action, attempt, &dir, scratch)?,
            wanted: collect::wanted(action)?,
            gpus: attempt.gpus.cloned(),
            timeout: attempt.timeout,
            limits: attempt.limits,
            secrets: secrets::values(action),
            keeps_files: attempt.keep_failed.is_some(),
            ..Process::new(Root::Fixed { id, dir }, argv, env, scratch)
        };
        if action.network {
            process.connect();
            // The manifest outranks the host.
            process.env.extend(action.env.clone());
        }
        attempt.share.inspect(|share| jobserver::add(&mut process, action, attempt.cores, share));
        let mut derived = Vec::from_iter(kept);
        derived.extend(cures::add(&cx.store, &mut process, action)?);
        derived.extend(host::stabilize(&cx.store, &mut process, action)?);
        attempt.adjust.map_or(Ok(()), |adjust| adjust(&mut process))?;
        let copies = needs.into_iter().chain([inputs.source.clone()]).collect();
        Ok(Prepared { process, borrowed: Borrowed { derived, copies, _links: cx.store.freeze_links()? } })
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.finish_removals();
        let Some(runtime) = self.audit.get().and_then(|cx| self.choice.get(cx).ok()) else { return };
        let slots = self.toolchains.0.get_mut();
        for prepared in slots.values().filter_map(|slot| slot.get()?.as_ref().ok()) {
            drop(runtime.forget(prepared.0.id));
        }
    }
}

impl Executor for Local {
    fn execute(
        &self,
        cx: &Context,
        action: &Action,
        inputs: &Inputs<'_>,
        attempt: &Attempt<'_>,
    ) -> Result<Outcome> {
        let runtime = self.choice.get(cx)?;
        runtime.warm_up(attempt.limits);
        // This step may need the space of the folders that earlier steps left.
        self.finish_removals();
        let scratch = cx.store.scratch()?;
        let state = scratch.path().join("state");
        std::fs::create_dir(&state).cannot("create", &state)?;
        let Prepared { mut process, borrowed } = self.process(cx, action, inputs, attempt, &state)?;
        let session = attempt
            .compiles
            .map(|sharing| Session::open(cx, attempt.job, action, &mut process, &borrowed.derived, sharing));
        let (session, connections) = session.transpose()?.flatten().unzip();
        let incremental = process.caches.iter().any(|cache| !caches::is_empty(&cache.host));

        let (job, started) = (attempt.job, Instant::now());
        let secrets = process.all_secrets();
        let mut log = Log::start(cx, attempt, &secrets)?;
        cx.events.emit(Event::JobStarted { job, timeout: process.timeout });
        let kills = memory_kills();
        let (finished, space, time, compiles) = std::thread::scope(|scope| {
            let ((running, ended), state) = (mpsc::channel(), &state);
            let space = scope.spawn(move || Space::watch(state, &ended));
            let serving = session
                .as_ref()
                .zip(connections)
                .map(|(session, connections)| scope.spawn(|| session.serve(connections)));
            let finished = runtime.run(cx, &process, Console::Capture(&mut |bytes| log.add(bytes)));
            drop((running, process.compilers.take()));
            let time = started.elapsed();
            let compiles =
                serving.map(|thread| thread.join().expect("it does not panic")).unwrap_or_default();
            (finished, space.join().expect("it does not panic"), time, compiles)
        });
        log.flush();
        let passed = finished.as_ref().is_ok_and(|finished| finished.exit == Exit::Code(0));
        let whole = borrowed.check_after(&cx.store, action, passed, time);
        session.filter(|_| whole.is_err()).inspect(Session::forget);
        // Others may be waiting for its cache folders.
        drop((process, borrowed));
        cx.events.emit(Event::JobEnded { job, succeeded: passed && whole.is_ok(), time });

        cx.cancel.check()?;
        if let Err(damage) = whole {
            // An engine's image was made from the root, perhaps after it had lost a file.
            let root = self.toolchain(cx, &inputs.lock)?.id;
            drop(runtime.forget(root));
            return Err(damage);
        }
        let mut finished = match finished {
            Err(error) if error.cause != Cause::OverLimit => return Err(error.masked(&secrets)),
            ended => ended,
        };
        let lacked_space = log.complaints.found;
        space.check(&state, lacked_space)?;
        let (log, copied) = (log.store()?, finished.as_ref().is_ok_and(|finished| finished.copied));
        let rest = finished.as_mut().ok().and_then(|finished| finished.rest.take());
        let result = match finished.map(|Finished { exit, workspace, .. }| (exit, workspace)) {
            Ok((Exit::Code(0), workspace)) => {
                collect::outputs(cx, action, &inputs.source.tree, workspace.path(), &secrets)?
            }
            Ok((Exit::Code(code), _)) => {
                if memory_kills() != kills {
                    cx.events.notice(format!(
                        "while `{job}` ran, the kernel killed a process on this machine for lack of memory; \
                         if it was the step's, run fewer jobs or compilers at once"
                    ));
                }
                Err(Failure::Exit(code))
            }
            Ok((Exit::TimedOut, _)) => Err(Failure::TimedOut),
            Err(limit) => Err(Failure::Refused(limit)),
        };
        if let (Err(_), Some(keep)) = (&result, attempt.keep_failed)
            && let Err(error) = rest.map_or(Ok(()), |fetch| fetch(cx)).and_then(|()| {
                keep_failed(cx, &state, keep, Some(&secrets).filter(|_| !action.secrets.is_empty()))
            })
        {
            // The step's own failure matters more.
            cx.events.warning(secrets.mask(&error.message));
        }
        self.removals.lock().push(std::thread::spawn(move || scratch.remove_quickly()));
        Ok(Outcome {
            incremental,
            copied,
            lacked_space,
            compiles,
            ..Outcome::new(log, time, runtime.name(), result)
        })
    }

    /// They are assembled before any step starts, since no hard link can be made while one runs.
    fn prepare(&self, cx: &Context, locks: &[Arc<Lock>]) {
        drop(parallel::map(locks, PREPARED_AT_ONCE, |lock| self.toolchain(cx, lock)));
    }
}

/// What a step writes must not be older than its source, or make would build it for ever.
fn check_is_past(epoch: u64) -> Result<()> {
    let (time, now) =
        (Timestamp::from_second(epoch.cast_signed()).unwrap_or(Timestamp::MAX), Timestamp::now());
    if time <= now {
        return Ok(());
    }
    Err(Error::input(format!(
        "the epoch is {time}, which is in the future: this machine's clock says {now:.0}"
    ))
    .hint("a date means its midnight in UTC; give `epoch` an earlier one, or set the clock"))
}

fn keep_failed(cx: &Context, state: &Path, at: &Path, secrets: Option<&Secrets>) -> Result<()> {
    if let Some(secrets) = secrets {
        leaks::remove_secrets(cx, secrets, state)?;
    }
    store::create_parent(at)?;
    remove_tree(at).and_then(|()| std::fs::rename(state, at)).cannot("keep the failed step's files in", at)
}

/// The kernel's count, for the whole machine: without a limit a step has no cgroup to ask.
fn memory_kills() -> Option<String> {
    let counts = std::fs::read_to_string("/proc/vmstat").ok()?;
    counts.lines().find(|line| line.starts_with("oom_kill ")).map(str::to_owned)
}

/// Checking each file of a toolchain would take longer than a step that ends this soon.
const INSTANT: Duration = Duration::from_millis(100);

pub struct Borrowed {
    /// The toolchain, and the library of cures.
    pub derived: Vec<Derived>,
    /// The source, the outputs of needed steps, and the mounts.
    pub copies: Vec<TreeCopy>,
    /// From `Store::freeze_links`.
    pub _links: File,
}

impl Borrowed {
    /// Fails if the step may have met a damaged file. Before it, only the toolchain's folders were looked at,
    /// which shows every file that was lost but none that was overwritten.
    pub fn check_after(&self, store: &Store, action: &Action, passed: bool, time: Duration) -> Result<()> {
        let has_outputs = !action.outputs.is_empty() || !action.optional_outputs.is_empty();
        let depth = if passed && !has_outputs && time < INSTANT { Depth::Folders } else { Depth::Files };
        // All are checked, so that one more try repairs them all.
        let mut checked = Vec::from_iter(self.derived.iter().map(|folder| folder.check(store, depth)));
        for copy in self.copies.iter().filter(|copy| !copy.is_whole(Depth::Files)) {
            Copies::give_up(copy);
            checked.push(Err(store.damage(&copy.folder)));
        }
        checked.into_iter().collect()
    }
}
