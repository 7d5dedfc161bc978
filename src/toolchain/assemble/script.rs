//! Running one `[[run]]` script. It writes to a copy of the root, and what it changed becomes a layer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::assembly::ROOT;
use super::changes::Changes;
use super::linker::copy_tree;
use super::runner::Runner;
use super::{conda, rootfs};
use crate::base::{Blob, Error, Place, Result, parallel};
use crate::model::contract::EPOCH;
use crate::model::lock::Content;
use crate::model::{Env, Tree};
use crate::sandbox::host::check::{Clock, OtherMachine};
use crate::sandbox::{Process, RuntimeChoice, Variation, Wanted, cures, host};
use crate::source::TreeCopy;
use crate::source::snapshot::Origin;
use crate::store::{Context, Scratch};

pub struct Script<'a> {
    pub cx: &'a Context,
    pub runtime: &'a RuntimeChoice,
    /// It pins the layers of the scripts before this one, and no more.
    pub content: &'a Content,
    /// The root that `content` gives, and its variables.
    pub root: &'a Path,
    pub env: &'a Env,
    /// What the script finds in its working folder.
    pub sources: &'a Arc<Tree>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    This,
    /// With another date, core count, kernel release, process ids and order in folders.
    Other,
}

/// What a script made.
pub struct Made {
    /// It is in the store.
    pub layer: Blob,
    /// The root as the script left it.
    pub root: PathBuf,
    _scratch: Scratch,
}

impl Script<'_> {
    /// Such as `[[run]] script 2`.
    pub fn name(&self) -> String {
        format!("[[run]] script {}", self.content.run.len() + 1)
    }

    pub fn run(&self, machine: Machine) -> Result<Made> {
        let Self { cx, content, .. } = *self;
        let again = if machine == Machine::Other { " again, as on another machine" } else { "" };
        let _task = cx.events.task(format!("running {}{again}", self.name()), None);
        let scratch = cx.store.scratch()?;
        let root = rootfs::create(&scratch.path().join(ROOT))?;
        copy_tree(self.root, &root, "/")?;
        if content.run.is_empty() {
            conda::open_usr_local(&root, content)?;
        }
        rootfs::reset_times(&root)?;
        let (origin, parent) = (Origin::Store(&cx.store), scratch.path().join("sources"));
        let sources = TreeCopy::new(origin, &parent, self.sources.clone(), EPOCH)?;

        let runner = Runner::writable(cx, self.runtime, &root, self.env.clone());
        let text = content.definition.run[content.run.len()].script.get_ref();
        let mut command = runner.command(&["/bin/sh", "-e", "-c", "--", text])?;
        command.env("JOBS", &parallel::cores().to_string());
        command.process.source = Some(sources.folder);
        command.process.wanted = Wanted::Paths(Vec::new());
        cures::add_defaults(&cx.store, &mut command.process)?;
        if machine == Machine::Other {
            self.vary(&mut command.process, scratch.path())?;
        }
        let run = || command.run()?.success_or(|output| self.failure(machine, &output.log)).map(drop);
        conda::keeping_libraries(&root, content, || rootfs::change_in_place(&root, |_| false, run))?;

        let changes = Changes::between(self.root, root.path())?;
        if machine == Machine::This && changes.paths().is_empty() {
            cx.events.warning(format!(
                "{} changed nothing in the toolchain: what it writes in /src, /tmp or $HOME is not kept",
                self.name()
            ));
        }
        let layer = changes.store(&cx.store, root.path()).map_err(|error| error.at(self.place.clone()))?;
        Ok(Made { layer, root: root.path().to_owned(), _scratch: scratch })
    }

    fn vary(&self, process: &mut Process, scratch: &Path) -> Result<()> {
        let Variation { one_core, shift_pids, other_kernel, .. } = self.runtime.get(self.cx)?.honours();
        process.variation = Variation { one_core, shift_pids, other_kernel, ..Variation::default() };
        process.env.insert("JOBS".into(), if parallel::cores() == 1 { "2" } else { "1" }.into());
        let other = OtherMachine {
            start: jiff::Timestamp::now(),
            epoch: EPOCH,
            clock: Clock::Shifted,
            reverse_folders: true,
            source_is_reversed: false,
            other_sizes: false,
            other_inodes: false,
            count_inodes: false,
            checkout_times: None,
        };
        // A static program loads no library, so for it the real clock must have moved on.
        std::thread::sleep(std::time::Duration::from_secs(1));
        if host::AVAILABLE { other.apply(process, scratch) } else { Ok(()) }
    }

    fn failure(&self, machine: Machine, log: &str) -> Error {
        let when = if machine == Machine::Other { " when it ran again, as on another machine" } else { "" };
        let error = Error::step(format!("{} failed{when}", self.name())).at(self.place.clone());
        if ["resolve host", "name resolution", "failure resolving", "Network is unreachable", "bad address"]
            .iter()
            .any(|sign| log.contains(sign))
        {
            return error
                .hint("a script has no network: name what it downloads under [source], `apt` or `pypi`");
        }
        error.hint("--verbose shows all that it printed")
    }
}
