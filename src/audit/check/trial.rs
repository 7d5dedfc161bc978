//! Running one job again under chosen conditions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use walkdir::WalkDir;

use super::dates;
use super::factor::{Conditions, Factor, Spacing, Zone};
use crate::base::parallel::cores;
use crate::base::{Blob, IoContext, Result};
use crate::build::exec::{Attempt, Executor, Failure, Local};
use crate::build::{Done, Scanned, Staged};
use crate::model::{Action, Job, JobId, Tree, TreeId};
use crate::sandbox::host::check::{Clock, OtherMachine, Ranks, report_arguments, set_zone};
use crate::sandbox::{Console, Finished, Process, Variation};

/// One clone or unpacking writes a file at least this often.
const ONE_GO: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub staged: &'a Staged<'a>,
    pub build: &'a Scanned<'a>,
    pub local: &'a Local,
    pub honours: &'a Variation,
    /// When the check began.
    pub start: Timestamp,
    pub id: JobId,
    pub job: &'a Job,
    pub plain: &'a Done,
}

pub struct Run {
    /// Or how the step failed.
    pub outputs: Result<Arc<Tree>, String>,
    pub log: Blob,
    pub time: Duration,
}

impl Run {
    pub fn id(&self) -> Option<TreeId> {
        self.outputs.as_ref().ok().map(|outputs| outputs.id())
    }
}

impl Trial<'_> {
    pub fn run(&self, conditions: &Conditions) -> Result<Run> {
        let scratch = self.build.cx.store.scratch()?;
        let adjust = |process: &mut Process| self.apply(conditions, process, scratch.path());
        let (action, attempt) = (&self.plain.action, self.staged.attempt(self.id, cores()));
        let (inputs, attempt) =
            (self.staged.inputs(self.id, action)?, Attempt { adjust: Some(&adjust), ..attempt });
        let mut retries = 0..self.job.retries;
        loop {
            let outcome = self.local.execute(self.build.cx, action, &inputs, &attempt)?;
            let outputs = outcome.result.map(|made| made.outputs).map_err(|failure| match failure {
                Failure::Exit(code) => format!("it exited with code {code}"),
                Failure::TimedOut => {
                    format!("it had not ended after {} seconds", self.limit(conditions).as_secs())
                }
                Failure::Missing { index, .. } => {
                    format!("it made no file that matches `{}`", self.job.outputs[index])
                }
                Failure::Refused(error) => error.message,
            });
            if outputs.is_ok() || retries.next().is_none() {
                return Ok(Run { outputs, log: outcome.log, time: outcome.time });
            }
        }
    }

    /// Runs the process of `action` after `change`, and gives `read` how it ended and its log. It shows and
    /// stores nothing.
    pub fn observe<T>(
        &self,
        action: &Action,
        conditions: &Conditions,
        change: impl Fn(&mut Process) + Sync,
        read: impl FnOnce(Finished, String) -> T,
    ) -> Result<T> {
        let cx = self.build.cx;
        let (files, state) = (cx.store.scratch()?, cx.store.scratch()?);
        let adjust = |process: &mut Process| {
            change(process);
            self.apply(conditions, process, files.path())
        };
        let attempt = Attempt { adjust: Some(&adjust), ..self.staged.attempt(self.id, cores()) };
        let inputs = self.staged.inputs(self.id, action)?;
        let prepared = self.local.process(cx, action, &inputs, &attempt, state.path())?;
        let mut log = Vec::new();
        let console = Console::Capture(&mut |bytes| log.extend(bytes));
        let finished = self.local.choice().get(cx)?.run(cx, &prepared.process, console)?;
        Ok(read(finished, prepared.process.all_secrets().mask(&String::from_utf8_lossy(&log))))
    }

    /// The step's own time limit is not meant for one core, but a step that waits for a clock must end.
    fn limit(&self, conditions: &Conditions) -> Duration {
        let grace = Duration::from_secs(if conditions.clock == Some(Clock::Stopped) { 20 } else { 120 });
        self.plain.time * 5 * cores() as u32 + grace
    }

    fn apply(&self, conditions: &Conditions, process: &mut Process, scratch: &Path) -> Result<()> {
        let has = |factor| conditions.has(factor);
        process.timeout = Some(self.limit(conditions));
        process.variation = Variation {
            one_core: has(Factor::Cores),
            shift_pids: has(Factor::ProcessIds),
            reverse_folders: has(Factor::FolderOrder) && self.honours.reverse_folders,
            fixed_addresses: has(Factor::Addresses),
            other_kernel: has(Factor::Kernel),
        };
        if has(Factor::Jobs) {
            let jobs = process.env.entry("JOBS".to_owned()).or_default();
            *jobs = if jobs == "1" { "3" } else { "1" }.to_owned();
        }
        if let Some(zone) = conditions.zone {
            // The epoch of a commit may be a moment old, and must keep its date.
            let after_epochs = dates::epochs(&self.plain.action).map(|epoch| epoch.as_second() + 1);
            set_zone(
                process,
                scratch,
                after_epochs.fold(Timestamp::now().as_second(), i64::max),
                zone == Zone::Ahead,
            )?;
        }
        let Some(clock) = conditions.clock else { return Ok(()) };
        let ranks = conditions.checkout_times.map(|spacing| self.ranks(spacing)).transpose()?;
        let machine = OtherMachine {
            start: self.start,
            epoch: self.plain.action.epoch,
            clock,
            reverse_folders: has(Factor::FolderOrder),
            source_is_reversed: process.variation.reverse_folders,
            other_sizes: has(Factor::Sizes),
            other_inodes: has(Factor::Inodes),
            count_inodes: conditions.count_inodes,
            checkout_times: ranks.as_ref(),
        };
        machine.apply(process, scratch)?;
        // The report takes a process id, so it goes only where they vary anyway.
        if has(Factor::ProcessIds) {
            report_arguments(process);
        }
        Ok(())
    }

    /// The folder that `/src` shows.
    pub fn source(&self) -> Result<&Path> {
        Ok(&self.staged.inputs(self.id, &self.plain.action)?.source.folder)
    }

    /// The job's source files in the order of their times in the checkout. A pinned source's have none.
    pub fn ranks(&self, spacing: Spacing) -> Result<Ranks> {
        let (source, mut dated) = (self.source()?, Vec::new());
        for entry in WalkDir::new(source) {
            let entry = entry.cannot("list", source)?;
            let path = entry.path().strip_prefix(source).expect("it was found there");
            if entry.file_type().is_file()
                && let Ok(time) =
                    self.build.project.root.join(path).metadata().and_then(|found| found.modified())
            {
                dated.push((time, path.to_owned()));
            }
        }
        dated.sort();
        let gap = if spacing == Spacing::Seconds { ONE_GO } else { Duration::ZERO };
        let groups = dated.chunk_by(|(older, _), (newer, _)| *newer <= *older + gap).zip(0..);
        Ok(groups.flat_map(|(group, rank)| group.iter().map(move |(_, path)| (path.clone(), rank))).collect())
    }
}
