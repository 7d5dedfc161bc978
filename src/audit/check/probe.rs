//! Finding out, from inside a job's toolchain, which variations really take effect.

use std::fs;

use serde::Serialize;

use super::factor::{Conditions, Factor};
use super::trial::Trial;
use crate::base::{IoContext, Result};
use crate::model::{Action, Env, LockId};
use crate::sandbox::{Exit, Process, Wanted};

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
say $(stat -c '%b blocks' a)
say $(stat -c %i /proc)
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

/// What decides which variations take effect.
pub fn setting(action: &Action) -> (LockId, &Env, bool) {
    (action.toolchain, &action.env, Factor::Jobs.is_pinned(action))
}

/// Looks from inside the sandbox at which variations take effect: one for each of `Factor::ALL`.
pub fn effects(trial: &Trial<'_>) -> Result<Vec<Effect>> {
    let cx = trial.build.cx;
    let runtime = trial.local.choice().get(cx)?;
    let scratch = cx.store.scratch()?;
    let source = scratch.path().join("src");
    fs::create_dir(&source).cannot("create", &source)?;
    for name in ["a", "b", "c"] {
        fs::write(source.join(name), name).cannot("write to", &source)?;
    }
    // The variations lie beneath `stabilize`, and still reach what gets past it.
    let action = Action { stabilize: Default::default(), ..trial.plain.action.clone() };
    let probe = |process: &mut Process| {
        process.argv = ["/bin/sh", "-c", SCRIPT].map(String::from).into();
        process.wanted = Wanted::Paths(Vec::new());
        (process.source, process.outdated) = (Some(source.clone()), Vec::new());
    };
    let look = |conditions: &Conditions| -> Result<Option<Vec<String>>> {
        let (exit, log) = trial.observe(&action, conditions, probe, |finished, log| (finished.exit, log))?;
        let seen: Vec<_> =
            log.lines().filter_map(|line| Some(line.strip_prefix("probe:")?.trim().to_owned())).collect();
        Ok((exit == Exit::Code(0) && seen.len() == Factor::ALL.len()).then_some(seen))
    };

    let is_pinned = |factor: Factor| factor.is_pinned(&trial.plain.action);
    let mut usable = Factor::ALL.to_vec();
    usable.retain(|factor| factor.is_honoured(trial.honours) && !is_pinned(*factor));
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
        let (took_effect, detail) = if !variation.is_honoured(trial.honours) {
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
