//! Letting a step's make, Ninja and cargo follow its share of the cores, as other jobs start and end.
//!
//! Each step has a jobserver FIFO of its own, which its runtime keeps supplied with one token less than its share.
//! So a step that loses tokens harms no other, and an engine may be on another machine. `cures/jobserver.c` makes
//! the tools join it.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::{Process, Share};
use crate::model::{Action, Stabilize};

/// `cures/jobserver.c` and `docker/init.c` have the same name.
pub(super) const FIFO: &str = "/.hermetic/jobserver";
/// How often a runtime looks whether the share has changed.
pub(super) const INTERVAL: Duration = Duration::from_millis(50);

/// A number of jobs that a command or a variable spells out.
static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?:(?:-[a-zA-Z]*j|--jobs|--parallel)[= "']*|(?:JOBS|PARALLEL_LEVEL)=["']*|MAKEFLAGS=[a-zA-Z]*j)([0-9]+)"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Gives `process`, whose share is `cores` at first, a jobserver, unless its step decides the number of jobs itself.
pub fn add(process: &mut Process, action: &Action, cores: usize, share: &Share) {
    // A tool joins if it is asked for `JOBS` jobs, and one that is asked for 1 must stay serial.
    let jobs = cores.max(2);
    let variables = action.env.iter().map(|(name, value)| format!("{name}={value}"));
    let has_limit = |text: String| {
        LIMIT
            .captures_iter(&text)
            .any(|found| found[1].parse().is_ok_and(|n| [jobs, share.machine].contains(&n)))
    };
    let decides = action.env.contains_key("JOBS")
        || action.stabilize.contains(&Stabilize::Cores)
        || variables.chain([action.run.clone()]).any(has_limit);
    if !decides {
        process.env.insert("JOBS".to_owned(), jobs.to_string());
        process.share = Some(share.clone());
    }
}
