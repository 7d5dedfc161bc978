//! Ownership of a run's containers, so that they are removed however the run ends.
//!
//! The run itself removes them. If it is killed, a janitor process that was started beforehand does.
//! If that is killed too, a later run does: the owner of a lease holds a file lock in the cache, so a
//! lease whose file can be locked has lost its owner.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use bollard::models::{ContainerCreateBody, ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::{CreateContainerOptions, ListContainersOptions, RemoveContainerOptions};
use parking_lot::Mutex;

use super::engine::{Engine, found};
use crate::base::{Digest, Error, IoContext, Result};
use crate::store::{Area, Store, create_parent};

const LABEL: &str = "hermetic.lease";
const JANITOR: &str = "__engine-janitor";
/// What the janitor is told before and after a request that makes something.
const ASKING: u8 = b'(';
const ANSWERED: u8 = b')';
/// How long an engine may go on with a request whose sender has died.
const PENDING_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The file lock of a lease in another cache cannot be tested. Such a lease counts as abandoned when its
/// containers are this many seconds old and none runs.
const ABANDONED_AFTER: i64 = 7 * 24 * 3600;

/// What a lease can own, in the order of removal: each uses the next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Step,
    Files,
    /// The image of a `Root::Draft`.
    Draft,
}

pub struct Lease {
    engine: Engine,
    pub name: String,
    file: PathBuf,
    _file_lock: File,
    janitor: Child,
    /// What has been asked for and not removed.
    owned: Mutex<BTreeSet<Role>>,
}

impl Lease {
    pub fn take(engine: &Engine, store: &Store) -> Result<Self> {
        let temp = store.temp_file()?;
        temp.as_file().lock().cannot("lock", temp.path())?;
        // The path has random parts, and the time keeps it apart from one that was used before.
        let name = Digest::of(format!("{:?} {}", temp.path(), jiff::Timestamp::now())).hex()[..20].to_owned();
        let file = folder(engine, store).join(&name);
        create_parent(&file)?;
        let held = temp.persist(&file).map_err(|failure| failure.error).cannot("create", &file)?;

        // This link still works after an upgrade has replaced the file.
        let program = "/proc/self/exe";
        let mut command = Command::new(program);
        command.args([JANITOR, &engine.address, &name]).arg(&file);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // Out of reach of the signals that a terminal or a CI runner sends to our group.
        let janitor = command.process_group(0).spawn().cannot("start", program)?;
        Ok(Self { engine: engine.clone(), name, file, _file_lock: held, janitor, owned: Mutex::default() })
    }

    /// Creates a container of this lease, and returns its id.
    pub fn create(&self, role: Role, mut container: ContainerCreateBody) -> Result<String> {
        container.labels = Some(HashMap::from([(LABEL.to_owned(), self.name.clone())]));
        let options =
            CreateContainerOptions { name: Some(container_name(&self.name, role)), ..Default::default() };
        let request = self.engine.api.create_container(Some(options), container);
        Ok(self.creating(role, || self.engine.call("create a container", request))?.id)
    }

    /// Runs a request that creates something, which the engine may finish even if this process is killed.
    pub fn creating<T>(&self, role: Role, request: impl FnOnce() -> Result<T>) -> Result<T> {
        let tell = |message| drop(self.janitor.stdin.as_ref().map(|mut pipe| pipe.write_all(&[message])));
        self.owned.lock().insert(role);
        tell(ASKING);
        let reply = request();
        tell(ANSWERED);
        reply
    }

    pub fn remove(&self, role: Role) -> Result<()> {
        remove(&self.engine, &self.name, role)?;
        self.owned.lock().remove(&role);
        Ok(())
    }

    /// Removes all that the lease owns. If the engine is gone, the file stays for a later sweep.
    pub fn release(mut self) -> Result<()> {
        let owned = self.owned.lock().clone();
        let cleared = owned.into_iter().try_for_each(|role| self.remove(role));
        if cleared.is_ok() {
            drop(fs::remove_file(&self.file));
        }
        drop(self.janitor.kill().and_then(|()| self.janitor.wait()));
        cleared
    }
}

pub fn draft_tag(lease: &str) -> String {
    format!("localhost/hermetic-draft:{lease}")
}

fn folder(engine: &Engine, store: &Store) -> PathBuf {
    store.area(Area::EngineLeases).join(Digest::of(&engine.address).short())
}

/// The containers of one lease or of all, newest first.
fn containers(engine: &Engine, lease: Option<&str>) -> Result<Vec<ContainerSummary>> {
    let label = lease.map_or_else(|| LABEL.to_owned(), |name| format!("{LABEL}={name}"));
    let filters = Some(HashMap::from([("label".to_owned(), vec![label])]));
    let options = ListContainersOptions { all: true, filters, ..Default::default() };
    engine.call("list containers", engine.api.list_containers(Some(options)))
}

fn container_name(lease: &str, role: Role) -> String {
    format!("hermetic-{lease}-{}", if role == Role::Step { "step" } else { "files" })
}

fn remove(engine: &Engine, lease: &str, role: Role) -> Result<()> {
    if role == Role::Draft {
        return engine.remove_image(&draft_tag(lease));
    }
    let name = container_name(lease, role);
    let options = RemoveContainerOptions { force: true, v: true, link: false };
    let request = engine.api.remove_container(&name, Some(options));
    engine.call("remove a container", async { found(request.await) }).map(drop)
}

fn clear(engine: &Engine, lease: &str) -> Result<()> {
    [Role::Step, Role::Files, Role::Draft].into_iter().try_for_each(|role| remove(engine, lease, role))
}

/// Removes what killed runs left. This run does not depend on that, so failures are ignored.
pub fn sweep(engine: &Engine, store: &Store) {
    let folder = folder(engine, store);
    for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
        if let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
            && clear(engine, &entry.file_name().to_string_lossy()).is_ok()
        {
            drop(fs::remove_file(entry.path()));
        }
    }
    let all = containers(engine, None).unwrap_or_default();
    for lease in abandoned(&all, jiff::Timestamp::now().as_second()) {
        if !folder.join(lease).exists() {
            drop(clear(engine, lease));
        }
    }
}

fn abandoned(all: &[ContainerSummary], now: i64) -> BTreeSet<&str> {
    let leases = |alive: bool| -> BTreeSet<&str> {
        let lives = |container: &ContainerSummary| {
            matches!(
                container.state,
                Some(ContainerSummaryStateEnum::RUNNING | ContainerSummaryStateEnum::PAUSED)
            ) || container.created.is_none_or(|created| now - created < ABANDONED_AFTER)
        };
        let chosen = all.iter().filter(|container| lives(container) == alive);
        chosen.filter_map(|container| Some(container.labels.as_ref()?.get(LABEL)?.as_str())).collect()
    };
    &leases(false) - &leases(true)
}

/// Acts as the janitor, if this process was started as one.
pub fn reenter() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != JANITOR {
        return None;
    }
    let (address, lease, file) = (arguments.next()?, arguments.next()?, arguments.next()?);
    let cleared = clear_after_owner_exits(address.to_str()?, lease.to_str()?, Path::new(&file));
    Some(if cleared.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn clear_after_owner_exits(address: &str, lease: &str, file: &Path) -> Result<()> {
    let mut messages = Vec::new();
    io::stdin().read_to_end(&mut messages).cannot("read", "standard input")?;
    let engine = Engine::at(address)?;
    let deadline = Instant::now() + PENDING_REQUEST_TIMEOUT;
    // Nothing tells whether an unanswered request will still take effect, so removal is repeated for a while.
    let unanswered = messages.last() == Some(&ASKING);
    loop {
        let (cleared, late) = (clear(&engine, lease), Instant::now() > deadline);
        match cleared {
            Ok(()) if late || !unanswered => return fs::remove_file(file).cannot("remove", file),
            Err(cause) if late => return Err(Error::within(cause, lease)),
            _ => std::thread::sleep(Duration::from_millis(250)),
        }
    }
}

#[cfg(test)]
mod tests {
    use ContainerSummaryStateEnum::{CREATED, EXITED, RUNNING};

    use super::*;

    #[test]
    fn only_old_leases_with_nothing_running_are_abandoned() {
        let now = 2 * ABANDONED_AFTER;
        let all = [
            ("dead", CREATED, 0),
            ("dead", EXITED, 5),
            ("long", CREATED, 0),
            ("long", RUNNING, 5),
            ("young", CREATED, now - 3600),
        ]
        .map(|(lease, state, created)| ContainerSummary {
            labels: Some(HashMap::from([(LABEL.to_owned(), lease.to_owned())])),
            state: Some(state),
            created: Some(created),
            ..Default::default()
        });
        assert_eq!(abandoned(&all, now), BTreeSet::from(["dead"]));
    }
}
