//! Running a job's sandbox for `hermetic lock`, to learn what the project's own code asks for. Nothing is kept.

use std::io::Read;

use super::exec::{Attempt, Local};
use super::scan::scan;
use super::settings::{Reuse, Settings};
use crate::base::{Error, IoContext, RelPath, Result, parallel, printable, secret};
use crate::dependencies::{Steps, Trial, TrialResult};
use crate::formats::confined::Confined;
use crate::model::TreeId;
use crate::sandbox::{Console, Exit, RuntimeKind, Wanted};
use crate::source::Project;
use crate::store::Context;

const KEPT_LOG_BYTES: usize = 64 << 10;
const SHOWN_LOG_LINES: usize = 30;
const MAX_REPORT_BYTES: u64 = 16 << 20;

pub struct Trials<'a> {
    pub cx: &'a Context,
    pub project: &'a Project,
    pub runtime: Option<RuntimeKind>,
    pub local: &'a Local,
}

impl Steps for Trials<'_> {
    fn try_out(&self, trial: &Trial<'_>) -> Result<TrialResult> {
        let (cx, plan, id) = (self.cx, &self.project.plan, trial.job);
        let settings = Settings {
            pinning: true,
            draft_dependencies: Some(trial.pins.clone()),
            ..Settings::new(Reuse::Results, self.runtime)
        };
        let needs = plan.jobs[id].needs.iter().filter(|_| trial.script.is_none()).map(|need| need.job);
        let needs = plan.with_needs(needs);
        let ran = scan(cx, self.project, &needs, &settings)?.stage(&[id])?.run(self.local)?;
        let staged = ran.succeeded()?.staged;
        let unbuilt = TreeId(crate::base::Digest::of(""));
        let outputs = |need| Some(staged.build.done(need).map_or(unbuilt, |done| done.outputs.id()));
        let mut action = staged.build.action_with(id, outputs)?.ok_or_else(Error::cancelled)?;
        if let Some(script) = trial.script {
            (action.run, action.needs) = (script.to_owned(), Default::default());
            action.secrets.clear();
        } else {
            super::secrets::require(&plan.jobs[id])?;
        }
        action.network = trial.network;
        action.env.extend(trial.env.clone());

        let (job, scratch) = (&plan.jobs[id], cx.store.scratch()?);
        let attempt = Attempt { timeout: job.timeout, ..Attempt::new(job.name.as_str(), parallel::cores()) };
        let mut prepared =
            self.local.process(cx, &action, &staged.inputs(id, &action)?, &attempt, scratch.path())?;
        prepared.process.wanted =
            Wanted::Paths(vec![RelPath::new(Trial::REPORT).expect("it is a plain name")]);
        let mut log = Vec::new();
        let mut keep = |bytes: &[u8]| {
            log.extend_from_slice(bytes);
            if log.len() > 2 * KEPT_LOG_BYTES {
                log.drain(..log.len() - KEPT_LOG_BYTES);
            }
        };
        let finished =
            self.local.choice().get(cx)?.run(cx, &prepared.process, Console::Capture(&mut keep))?;

        let (files, mut report) = (Confined::open(finished.workspace.path())?, Vec::new());
        if files.resolve(Trial::REPORT)?.is_some() {
            let file = files.open_file(Trial::REPORT)?;
            file.take(MAX_REPORT_BYTES).read_to_end(&mut report).cannot("read", Trial::REPORT)?;
        }
        let secrets = prepared.process.all_secrets();
        if let Some(what) = secrets.find(&report).filter(|_| !action.secrets.is_empty()) {
            return Err(Error::input(format!(
                "`{}` asks for a dependency whose address holds {what}",
                job.name
            ))
            .at(job.place.clone())
            .hint("a lock is public; download that in a step with `network = true`"));
        }
        let log = secret::mask(&secrets.mask(&String::from_utf8_lossy(&log))).into_owned();
        tracing::debug!("{log}");
        let lines = Vec::from_iter(log.lines().filter(|line| !line.trim().is_empty()));
        let last = &lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..];
        Ok(TrialResult {
            succeeded: finished.exit == Exit::Code(0),
            log: last.iter().map(|line| format!("\n  {:.300}", printable(line))).collect(),
            report: String::from_utf8_lossy(&report).into_owned(),
        })
    }
}
