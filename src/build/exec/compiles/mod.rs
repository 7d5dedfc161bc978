//! The compile cache: answers each compiler of a step from an earlier run, or has it run and keeps what it did.
//!
//! ```text
//! call.rs      names a call, and knows those that cannot be cached by their arguments
//! trial.rs     masks the random names of trial compiles
//! view.rs      what a step's files are now, in the words of a record
//! account.rs   from a traced run to a record, or to the reason why there can be none
//! places.rs    which paths belong to the toolchain, and so need no record
//! memory.rs    holds compiles back while memory is short
//! ```

mod account;
mod call;
mod memory;
mod places;
mod trial;
mod view;

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use account::Step;
use call::Named;
use memory::Memory;
use parking_lot::Mutex;
use places::{Place, Places};
use view::{Contents, MAX_FILE_BYTES, View};

use crate::base::{Blob, Digest, Event, Result, printable};
use crate::model::compiles::Report;
use crate::model::{Action, ResultKey};
use crate::sandbox::compiles::{Agent, Compilers, ExcusedKills, Run};
use crate::sandbox::{Process, cures};
use crate::store::compiles::{self, Compile};
use crate::store::{Context, Depth, Derived};

const PUSHES_AT_ONCE: usize = 8;

/// Which compiles a job may use, and a shared cache of them if there is one.
pub trait Sharing: Sync {
    /// If it may be used, its source.
    fn vet(&self, compile: &Compile) -> Option<Source>;

    /// The shared cache's record of the call. Its blobs are not downloaded.
    fn look_up(&self, key: ResultKey) -> Option<Compile>;

    /// Says whether the blobs are in the store now.
    fn download(&self, compile: &Compile) -> bool;

    fn pushes(&self) -> bool;

    /// `is_new` unless it is from an earlier build.
    fn push(&self, compile: &Compile, is_new: bool);

    /// Takes back what was pushed.
    fn withdraw(&self, key: ResultKey);
}

pub enum Source {
    ThisMachine,
    Unchecked,
    /// The fingerprint of a trusted key, and the envelope.
    Signed(String, String),
}

/// The cache for one run of one step.
pub struct Session<'a> {
    cx: &'a Context,
    job: &'a str,
    sharing: &'a dyn Sharing,
    /// The toolchain's folders. No record says what was read there, so none is kept unless they are whole.
    toolchain: &'a [Derived],
    is_whole: OnceLock<bool>,
    added: Mutex<Vec<ResultKey>>,
    /// For each output, the last call that wrote it, and when that ended.
    writers: Mutex<HashMap<PathBuf, (ResultKey, Instant)>>,
    clashed: Mutex<HashSet<ResultKey>>,
    /// A hash of all that the step's calls have in common.
    setting: Digest,
    has_date: bool,
    is_nvcc_steady: bool,
    places: Places,
    contents: Contents,
    memory: Memory,
    /// The most memory that one of the step's last compiles needed.
    recent_memory: AtomicU64,
    excused: ExcusedKills,
    has_ended: AtomicBool,
    report: Mutex<Report>,
}

/// What became of a call.
enum Fate {
    Hit,
    /// With the paths that had changed.
    Miss(Vec<String>),
    Uncached(String),
}

impl<'a> Session<'a> {
    /// Lets the compilers of `process` connect, and gives their connections. A step with a network shares its sockets
    /// with the host, and a secret must be in no key or record; so those get none.
    pub fn open(
        cx: &'a Context,
        job: &'a str,
        action: &Action,
        process: &mut Process,
        toolchain: &'a [Derived],
        sharing: &'a dyn Sharing,
    ) -> Result<Option<(Self, Receiver<UnixStream>)>> {
        if action.network || !action.secrets.is_empty() {
            return Ok(None);
        }
        let (compilers, connections) = Compilers::new();
        let excused = compilers.excused.clone();
        cures::connect_compilers(process, action, compilers)?;
        let release = env!("CARGO_PKG_VERSION");
        // A compiler with a cleared environment is given the step's value.
        let date = process.env.get("SOURCE_DATE_EPOCH");
        let setting = (
            compiles::VERSION,
            release,
            action.contract,
            action.toolchain,
            action.epoch,
            date,
            &action.stabilize,
        );
        let session = Self {
            cx,
            job,
            sharing,
            toolchain,
            is_whole: OnceLock::new(),
            added: Mutex::default(),
            writers: Mutex::default(),
            clashed: Mutex::default(),
            setting: Digest::of_json(&setting),
            has_date: date.is_some_and(|date| date.parse::<u64>().is_ok()),
            is_nvcc_steady: action.contract.nvcc > 0,
            places: Places::new(process),
            contents: Contents::new(action.epoch),
            memory: Memory::new(process.limits.memory),
            recent_memory: AtomicU64::new(0),
            excused,
            has_ended: AtomicBool::new(false),
            report: Mutex::default(),
        };
        Ok(Some((session, connections)))
    }

    /// Answers the connections until they end, and waits until all that is to be pushed has been.
    pub fn serve(&self, connections: Receiver<UnixStream>) -> Report {
        let (to_push, queue) = mpsc::channel::<(Compile, bool)>();
        let queue = Mutex::new(queue);
        std::thread::scope(|scope| {
            for _ in 0..if self.sharing.pushes() { PUSHES_AT_ONCE } else { 0 } {
                let next = || queue.lock().recv().ok();
                scope.spawn(move || {
                    std::iter::from_fn(next).for_each(|(compile, is_new)| self.sharing.push(&compile, is_new))
                });
            }
            for connection in connections {
                let to_push = self.sharing.pushes().then(|| to_push.clone());
                // A compiler that was killed needs no answer, and one that gets none runs as it was called.
                let answer = move || drop(self.answer(&connection, to_push.as_ref()));
                drop(std::thread::Builder::new().spawn_scoped(scope, answer));
            }
            self.has_ended.store(true, Ordering::Relaxed);
            drop(to_push);
        });
        // Only now can no push come after it.
        self.clashed.lock().drain().for_each(|key| self.remove(key));
        self.report.lock().clone()
    }

    /// For a step whose toolchain was damaged while it ran.
    pub fn forget(&self) {
        self.added.lock().drain(..).for_each(|key| self.remove(key));
    }

    fn remove(&self, key: ResultKey) {
        drop(compiles::remove(&self.cx.store, key));
        self.sharing.withdraw(key);
    }

    /// Of two calls that write one file at once, each record may hold the other's bytes. Says whether this one was alone.
    fn note_writer<'p>(
        &self,
        key: ResultKey,
        paths: impl Iterator<Item = &'p str>,
        started: Instant,
    ) -> bool {
        let mut writers = self.writers.lock();
        let last = paths
            .map(tidied)
            .collect::<HashSet<_>>()
            .into_iter()
            .filter_map(|path| writers.insert(path, (key, Instant::now())));
        let others = Vec::from_iter(last.filter(|(_, ended)| *ended > started));
        drop(writers);
        for key in others.iter().flat_map(|(other, _)| [*other, key]) {
            drop(compiles::remove(&self.cx.store, key));
            self.clashed.lock().insert(key);
        }
        others.is_empty()
    }

    fn is_whole(&self) -> bool {
        *self.is_whole.get_or_init(|| {
            self.toolchain.iter().all(|folder| folder.check(&self.cx.store, Depth::Files).is_ok())
        })
    }

    fn answer(&self, connection: &UnixStream, to_push: Option<&Sender<(Compile, bool)>>) -> io::Result<()> {
        let (mut agent, call) = Agent::greet(connection)?;
        let mut call = Named::new(call, self.setting);
        let is_foreign = !matches!(self.places.of(&call.call.program), Place::Fixed(_));
        if let Some(reason) =
            is_foreign.then_some("the program is not the toolchain's").or(call.cannot_be_traced())
        {
            self.tell(&call, &Fate::Uncached(reason.to_owned()), None);
            return agent.let_go();
        }
        call.tell_probes_apart(&mut agent)?;
        let push = |compile: Compile, is_new| {
            to_push
                .filter(|_| compile.pulled.is_none() && call.is_worth_sharing())
                .inspect(|queue| drop(queue.send((compile, is_new))));
        };
        let refusal = call.cannot_be_cached(self.is_nvcc_steady);
        let (mut search, started) = (Search::default(), Instant::now());
        if refusal.is_none()
            && let Some((compile, source)) = self.find(&mut agent, &call, &mut search)?
        {
            let unmasked = call.trial.unmask(&compile);
            if self.replay(&mut agent, &unmasked)? {
                self.note_writer(call.key, unmasked.paths(), started);
                self.note_source(source);
                self.note_memory(&call, compile.memory);
                self.tell(&call, &Fate::Hit, None);
                agent.exit(compile.code)?;
                push(compile, false);
                return Ok(());
            }
            search.changed.clear();
        }

        let ran = std::thread::scope(|scope| {
            self.is_whole.get().is_none().then(|| scope.spawn(|| self.is_whole()));
            self.run(&mut agent, &call, search.memory)
        });
        let Some((run, seconds)) = ran? else {
            self.tell(&call, &Fate::Uncached("it cannot be traced here".to_owned()), None);
            return agent.let_go();
        };
        let made = match refusal.or((!self.is_whole()).then_some("the toolchain is damaged")) {
            Some(reason) => Err(reason.to_owned()),
            None => account::account(
                &Step {
                    store: &self.cx.store,
                    places: &self.places,
                    contents: &self.contents,
                    has_date: self.has_date,
                },
                &mut agent,
                &call,
                &run,
            )?,
        };
        let keep = |compile| {
            compiles::add(&self.cx.store, &compile).map(|()| compile).map_err(|error| error.message)
        };
        match made.and_then(keep) {
            Ok(compile) => {
                self.added.lock().push(call.key);
                self.tell(&call, &Fate::Miss(search.changed), Some(seconds));
                self.note_writer(call.key, call.trial.unmask(&compile).paths(), started)
                    .then(|| push(compile, true));
            }
            Err(reason) => {
                self.note_writer(call.key, account::written_by(&run).into_iter(), started);
                self.tell(&call, &Fate::Uncached(reason), Some(seconds));
            }
        }
        agent.finish()
    }

    /// A record that holds now, with its blobs in the store.
    fn find(
        &self,
        agent: &mut Agent<'_>,
        call: &Named,
        search: &mut Search,
    ) -> io::Result<Option<(Compile, Source)>> {
        let (store, mut view) = (&self.cx.store, View::new(&self.contents));
        let mut usable = |compile: &Compile| {
            let changed = view.changed(agent, &call.trial.unmask(compile).seen)?;
            let holds = changed.is_empty();
            if search.memory.is_none() {
                *search = Search { memory: Some(compile.memory), changed };
            }
            io::Result::Ok(holds.then(|| self.sharing.vet(compile)).flatten())
        };
        for compile in compiles::read(store, call.key) {
            if let Some(source) = usable(&compile)?
                && compile.blobs().all(|blob| store.has(blob))
            {
                return Ok(Some((compile, source)));
            }
        }
        if call.is_worth_sharing()
            && let Some(compile) = self.sharing.look_up(call.key)
            && let Some(source) = usable(&compile)?
            && self.sharing.download(&compile)
        {
            // Without its record here, the next build asks again.
            drop(compiles::add(store, &compile));
            return Ok(Some((compile, source)));
        }
        Ok(None)
    }

    /// Gives the agent the compile's files, and what it printed. It fails if a blob is damaged, or cannot be written.
    fn replay(&self, agent: &mut Agent<'_>, compile: &Compile) -> io::Result<bool> {
        let copy = |blob: Blob, to: &mut dyn Write| {
            blob.size == 0 || self.cx.store.copy_blob(blob.digest, to).is_ok()
        };
        let mut is_whole = compile.printed.iter().all(|blob| blob.size == 0)
            || agent.hold(|index, to| copy(compile.printed[index], to))? == [true; 2];
        for output in &compile.outputs {
            match output.file {
                Some((blob, mode)) => is_whole &= agent.write(&output.path, mode, |to| copy(blob, to))?,
                None => agent.remove(output.path.as_bytes())?,
            }
        }
        is_whole &= agent.has_written()?;
        compile
            .outputs
            .iter()
            .filter(|_| !is_whole)
            .try_for_each(|output| agent.remove(output.path.as_bytes()))?;
        Ok(is_whole)
    }

    fn note_source(&self, source: Source) {
        let (signer, envelope) = match source {
            Source::ThisMachine => return,
            Source::Unchecked => (String::new(), None),
            Source::Signed(signer, envelope) => (signer, Some(envelope)),
        };
        self.report.lock().pulled.entry(signer).or_insert(envelope);
    }

    /// One large compile is soon forgotten, and a link says nothing of compiles.
    fn note_memory(&self, call: &Named, memory: u64) {
        let next = |old: u64| call.compiles().then_some(memory.max(old - old / 8));
        let _ = self.recent_memory.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
    }

    /// Runs the compiler once there is room, and once more alone if it was killed. Also gives the seconds that it took.
    fn run(&self, agent: &mut Agent<'_>, call: &Named, known: Option<u64>) -> io::Result<Option<(Run, f64)>> {
        let timed = |agent: &mut Agent<'_>, need: &dyn Fn() -> u64| {
            let _room = self.memory.wait_for(need, &self.has_ended).ok_or(io::ErrorKind::Interrupted)?;
            let started = Instant::now();
            let run = agent.run(MAX_FILE_BYTES)?;
            run.iter().for_each(|run| self.note_memory(call, run.memory));
            io::Result::Ok(run.map(|run| (run, started.elapsed().as_secs_f64())))
        };
        let guess = || known.unwrap_or_else(|| memory::guess(self.recent_memory.load(Ordering::Relaxed)));
        let first = timed(agent, &guess)?;
        let killed = first.as_ref().filter(|(run, _)| run.killed > 0 && run.code != Some(0));
        let Some((run, left)) = killed.and_then(|(run, _)| Some((run, account::left_by(run)?))) else {
            return Ok(first);
        };
        self.cx.events.notice(format!(
            "the compile of {} in `{}` was killed, as when memory runs out; it will run again alone",
            printable(&call.label()),
            self.job
        ));
        left.into_iter().try_for_each(|path| agent.remove(path))?;
        self.excused.add(run.killed);
        timed(agent, &|| memory::ALL)
    }

    fn tell(&self, call: &Named, fate: &Fate, seconds: Option<f64>) {
        let label = printable(&call.label());
        match fate {
            Fate::Hit => tracing::debug!("{}: {label} is a hit", self.job),
            Fate::Miss(changed) if changed.is_empty() => {
                tracing::debug!("{}: {label} is a miss: the call is new", self.job)
            }
            Fate::Miss(changed) => {
                tracing::debug!("{}: {label} is a miss: {} changed", self.job, printable(&changed.join(", ")))
            }
            Fate::Uncached(reason) => {
                tracing::debug!("{}: {label} is uncached: {}", self.job, printable(reason))
            }
        }
        if !call.compiles() {
            return;
        }
        let mut report = self.report.lock();
        match fate {
            Fate::Hit => report.counts.hits += 1,
            Fate::Uncached(_) => report.counts.uncached += 1,
            Fate::Miss(changed) => {
                report.counts.misses += 1;
                changed.iter().for_each(|path| *report.changed.entry(path.clone()).or_default() += 1);
            }
        }
        seconds.inspect(|seconds| report.note_time(&label, *seconds));
        self.cx.events.emit(Event::JobCompiled { job: self.job, summary: &report.counts.to_string() });
    }
}

/// What the newest record of a call says, if there is one.
#[derive(Default)]
struct Search {
    memory: Option<u64>,
    changed: Vec<String>,
}

/// With no `.` or `..`.
fn tidied(path: &str) -> PathBuf {
    let mut tidy = PathBuf::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." { _ = tidy.pop() } else { tidy.push(name) }
    }
    tidy
}
