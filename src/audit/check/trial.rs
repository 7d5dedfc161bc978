//! Running one job again under chosen conditions, and finding out which of them really take effect.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::factor::{Conditions, Factor};
use crate::base::parallel::cores;
use crate::base::{Blob, IoContext, Result};
use crate::build::exec::{Attempt, Executor, Failure, Local};
use crate::build::{Done, Scanned, Staged};
use crate::model::{Env, Job, JobId, LockId, Tree};
use crate::sandbox::clock::{Clocks, Mode};
use crate::sandbox::{Console, Exit, Process, Wanted};

pub struct Trial<'a> {
    pub staged: &'a Staged<'a>,
    pub build: &'a Scanned<'a>,
    pub local: &'a Local,
    pub clocks: &'a Clocks,
    pub id: JobId,
    pub job: &'a Job,
    pub plain: &'a Done,
}

pub struct Run {
    /// Or how the step failed.
    pub outputs: Result<Arc<Tree>, String>,
    pub log: Blob,
}

impl Trial<'_> {
    /// What decides which variations take effect.
    pub fn setting(&self) -> (LockId, &Env) {
        (self.plain.action.toolchain, &self.plain.action.env)
    }

    /// The job's process, as the plain run had it.
    pub fn process(&self, scratch: &Path) -> Result<Process> {
        let (action, attempt) = (&self.plain.action, self.staged.attempt(self.id, cores()));
        let inputs = self.staged.inputs(self.id, action)?;
        Ok(self.local.process(self.build.cx, action, &inputs, &attempt, scratch)?.process)
    }

    pub fn run(&self, conditions: &Conditions) -> Result<Run> {
        // The step's own time limit is not meant for one core, but a step that waits for a clock must end.
        let grace = Duration::from_secs(if conditions.clock == Some(Mode::Stopped) { 20 } else { 120 });
        let limit = self.plain.time * 5 * cores() as u32 + grace;
        let adjust = |process: &mut Process| {
            conditions.apply(self.clocks, process);
            process.timeout = Some(limit);
            Ok(())
        };
        let (action, attempt) = (&self.plain.action, self.staged.attempt(self.id, cores()));
        let (inputs, attempt) =
            (self.staged.inputs(self.id, action)?, Attempt { adjust: Some(&adjust), ..attempt });
        let mut retries = 0..self.job.retries;
        loop {
            let outcome = self.local.execute(self.build.cx, action, &inputs, &attempt)?;
            let outputs = outcome.result.map(|made| made.outputs).map_err(|failure| match failure {
                Failure::Exit(code) => format!("it exited with code {code}"),
                Failure::TimedOut => format!("it had not ended after {} seconds", limit.as_secs()),
                Failure::Missing { index, .. } => {
                    format!("it made no file that matches `{}`", self.job.outputs[index])
                }
                Failure::Refused(error) => error.message,
            });
            if outputs.is_ok() || retries.next().is_none() {
                return Ok(Run { outputs, log: outcome.log });
            }
        }
    }
}

/// Prints a line for each factor, in the order of `Factor::ALL`; an empty one where a tool is missing.
const SCRIPT: &str = r#"
stack() { /bin/sh -c 'while read -r range rest; do case $rest in *stack]) echo $range; esac; done < /proc/self/maps'; }
say() { echo "probe:" "$@"; }
unset OMP_NUM_THREADS OMP_THREAD_LIMIT
say $(date +%F)
say $(nproc)
say $JOBS
say $(( $$ / 1000 * 1000 ))+
say $(for name in $(ls -f); do case $name in [abc]) echo $name; esac; done)
if [ "$(stack)" = "$(stack)" ]; then say off; else say on; fi
say $(uname -r)
"#;

#[derive(Clone, Serialize)]
pub struct Effect {
    pub variation: Factor,
    pub took_effect: bool,
    /// What the sandbox showed in the two runs, or why it showed no change.
    pub detail: String,
    /// Whether the varied run asks for it. One that no tool could confirm may still work.
    #[serde(skip)]
    pub applied: bool,
}

impl Effect {
    pub fn left_out(variation: Factor, reason: impl Into<String>) -> Self {
        Self { variation, took_effect: false, detail: reason.into(), applied: false }
    }
}

/// Looks from inside the sandbox at which variations take effect: one for each of `Factor::ALL`.
/// They depend only on the job's toolchain and variables.
pub fn effects(trial: &Trial<'_>) -> Result<Vec<Effect>> {
    let cx = trial.build.cx;
    let runtime = trial.local.choice().get(cx)?;
    let source = cx.store.scratch()?;
    for name in ["a", "b", "c"] {
        fs::write(source.path().join(name), "").cannot("write to", source.path())?;
    }
    let look = |conditions: &Conditions| -> Result<Option<Vec<String>>> {
        let scratch = cx.store.scratch()?;
        let mut process = trial.process(scratch.path())?;
        process.argv = ["/bin/sh", "-c", SCRIPT].map(String::from).into();
        (process.wanted, process.timeout) = (Wanted::Paths(Vec::new()), None);
        (process.source, process.outdated) = (Some(source.path().to_owned()), Vec::new());
        conditions.apply(trial.clocks, &mut process);
        let mut log = Vec::new();
        let exit = runtime.run(cx, &process, Console::Capture(&mut |bytes| log.extend(bytes)))?.exit;
        let log = String::from_utf8_lossy(&log);
        let seen: Vec<_> =
            log.lines().filter_map(|line| Some(line.strip_prefix("probe:")?.trim().to_owned())).collect();
        Ok((exit == Exit::Code(0) && seen.len() == Factor::ALL.len()).then_some(seen))
    };

    let honours = runtime.honours();
    let is_pinned = |factor| factor == Factor::Jobs && trial.plain.action.env.contains_key("JOBS");
    let mut usable = Factor::ALL.to_vec();
    usable.retain(|factor| factor.is_honoured(&honours) && !is_pinned(*factor));
    let plain = look(&Conditions::default())?.unwrap_or_default();
    let mut varied = look(&Conditions::varying(usable.clone()))?;
    if varied.is_none() {
        // An old glibc refuses to start on what looks like a still older kernel.
        for factor in std::mem::take(&mut usable) {
            usable.extend(look(&Conditions::varying([factor]))?.map(|_| factor));
        }
        varied = look(&Conditions::varying(usable.clone()))?;
    }
    let varied = varied.unwrap_or_default();
    let effects = Factor::ALL.into_iter().enumerate().map(|(index, variation)| {
        let [plain, varied] = [&plain, &varied].map(|seen| seen.get(index).map_or("", String::as_str));
        let (took_effect, detail) = if !variation.is_honoured(&honours) {
            return Effect::left_out(
                variation,
                format!("the {} runtime cannot vary it here", runtime.name()),
            );
        } else if is_pinned(variation) {
            return Effect::left_out(variation, "the manifest sets it");
        } else if !usable.contains(&variation) {
            return Effect::left_out(variation, "the toolchain does not start under it");
        } else if plain.is_empty() || varied.is_empty() {
            (false, "the toolchain has no program that shows it".to_owned())
        } else if plain == varied {
            (false, format!("the toolchain still saw {plain}"))
        } else {
            (true, format!("{plain}, then {varied}"))
        };
        Effect { variation, took_effect, detail, applied: true }
    });
    Ok(effects.collect())
}
