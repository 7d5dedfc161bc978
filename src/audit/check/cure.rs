//! The cures for each cause: those that a line of the manifest gives, and advice for the rest.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use super::factor::{Cause, Factor};
use crate::formats::diff::{Difference, Kind};
use crate::model::{Action, Stabilize, Versions};
use crate::sandbox::host;

/// A change to a step in the manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cure {
    Stabilize(Stabilize),
    OneJob,
    DeterministicNvcc,
    Normalize,
}

pub type Cures = BTreeSet<Cure>;

impl Cure {
    /// Those that change the most about a step come first.
    pub const ALL: [Self; 7] = [
        Self::Stabilize(Stabilize::Clock),
        Self::Stabilize(Stabilize::Cores),
        Self::OneJob,
        Self::Stabilize(Stabilize::FolderOrder),
        Self::Stabilize(Stabilize::Kernel),
        Self::DeterministicNvcc,
        Self::Normalize,
    ];

    pub fn apply(self, action: &mut Action) {
        match self {
            Self::Stabilize(fact) => _ = action.stabilize.insert(fact),
            Self::OneJob => _ = action.env.insert("JOBS".to_owned(), "1".to_owned()),
            Self::DeterministicNvcc => action.contract.nvcc = Versions::CURRENT.nvcc,
            Self::Normalize => action.contract.normalize = Versions::CURRENT.normalize,
        }
    }

    /// Whether `action` can have it, and does not yet. A `JOBS` of the manifest's own is left to its author.
    pub fn is_open_to(self, action: &Action) -> bool {
        match self {
            Self::Stabilize(fact) => host::AVAILABLE && !action.stabilize.contains(&fact),
            Self::OneJob => !Factor::Jobs.is_pinned(action),
            Self::DeterministicNvcc => host::AVAILABLE && action.contract.nvcc == 0,
            Self::Normalize => action.contract.normalize == 0,
        }
    }

    pub fn suits(self, cause: Cause) -> bool {
        use Factor::{Clock, Cores, FolderOrder, Inodes, Jobs, Kernel, ProcessIds};
        matches!(
            (self, cause),
            (Self::Stabilize(Stabilize::Clock), Cause::Of(Clock))
                | (Self::Stabilize(Stabilize::Kernel), Cause::Of(Kernel))
                | (Self::Stabilize(Stabilize::Cores), Cause::Of(Cores) | Cause::Race)
                | (Self::Stabilize(Stabilize::FolderOrder), Cause::Of(FolderOrder))
                | (Self::OneJob, Cause::Of(Jobs) | Cause::Race)
                | (Self::DeterministicNvcc, Cause::Of(ProcessIds | Clock))
                | (Self::Normalize, Cause::Of(Clock | FolderOrder | Inodes))
        )
    }

    /// It as a line of a step that has no other.
    pub fn line(self) -> String {
        match self {
            Self::Stabilize(fact) => format!("stabilize = [\"{}\"]", name(fact)),
            Self::OneJob => "env.JOBS = \"1\"".to_owned(),
            Self::DeterministicNvcc => "deterministic-nvcc = true".to_owned(),
            Self::Normalize => "normalize = true".to_owned(),
        }
    }
}

/// How the manifest spells it.
pub fn name(fact: Stabilize) -> String {
    let name = serde_json::to_value(fact).expect("it is a plain variant");
    name.as_str().unwrap_or_default().to_owned()
}

/// The cures that made the jobs of one step reproducible.
#[derive(Serialize)]
pub struct Fix {
    pub step: String,
    #[serde(skip)]
    pub cures: Cures,
    /// The step's lines that are new or changed.
    pub wrote: Vec<String>,
}

#[derive(Serialize)]
pub struct Advice {
    pub cause: Cause,
    pub cure: String,
}

impl Advice {
    /// It names nothing that `action` has already.
    pub fn new(cause: Cause, action: &Action, differences: &[Difference]) -> Self {
        let lines = Cure::ALL.into_iter().filter(|cure| cure.suits(cause) && cure.is_open_to(action));
        let lines = Vec::from_iter(lines.map(|cure| format!("`{}`", cure.line())));
        let mut cure = in_the_build(cause, action, differences).to_owned();
        if !lines.is_empty() {
            cure += &format!("; or give the step {}, which `hermetic check --fix` tries", lines.join(" or "));
        }
        Self { cause, cure }
    }
}

/// What to change in the build itself.
fn in_the_build(cause: Cause, action: &Action, differences: &[Difference]) -> &'static str {
    static RUNS_DATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|[\s(`;|&])date(?:$|[\s)`;|])").expect("the pattern is valid"));
    let primary = || differences.iter().filter(|found| !found.secondary);
    let is_temporary = |found: &&Difference| found.a.as_ref().is_some_and(|text| text.contains("/tmp/"));
    let in_section = |found: &Difference| found.at.iter().skip(1).any(|name| name.starts_with('.'));
    let asks_the_clock = |line: &str| RUNS_DATE.is_match(line) && !line.contains("SOURCE_DATE_EPOCH");
    match cause {
        Cause::Of(Factor::Clock) if action.stabilize.contains(&Stabilize::Clock) => {
            "leave the time out: the step's clock is fixed, but not for static programs, nor the times of the files \
             that it writes"
        }
        Cause::Of(Factor::Clock) if action.run.lines().any(asks_the_clock) => {
            "take the time from $SOURCE_DATE_EPOCH, as `date -d @$SOURCE_DATE_EPOCH` does, or leave it out"
        }
        Cause::Of(Factor::Clock) => "give the tool that writes the time a fixed one, or leave it out",
        Cause::Of(Factor::Cores) => {
            "let the number of cores set only how much runs at once; if the program needs it, ask at run time"
        }
        Cause::Of(Factor::Jobs) => {
            "keep $JOBS, and variables such as MAKEFLAGS that repeat it, out of what the step writes; \
             if a tool splits its output by thread, give it a fixed number"
        }
        Cause::Of(Factor::ProcessIds) => {
            "give temporary files fixed names instead of `$$` or getpid(), since /tmp is the step's own"
        }
        Cause::Of(Factor::FolderOrder) => {
            "sort what is listed: `find ... | sort`, `$(sort $(wildcard ...))`, `sorted(glob(...))`"
        }
        Cause::Of(Factor::Sizes) => {
            "add up the lengths of the files, as `find -type f -printf '%s\\n'` prints them; `du`, and the size of \
             a folder, depend on the file system"
        }
        Cause::Of(Factor::Inodes) => {
            "tell files apart and sort them by name, and keep inode numbers out of the outputs"
        }
        Cause::Of(Factor::Addresses) => {
            "do not print, hash or sort by addresses, such as Python's id() or a set of objects; sort by name instead"
        }
        Cause::Of(Factor::Kernel) => {
            "keep `uname -r`, CMAKE_SYSTEM and platform.platform() out of the outputs; name the target system instead"
        }
        Cause::Race => {
            "let each parallel task write a file of its own, and join them in a fixed order; or run that part with -j1"
        }
        Cause::Random if primary().filter(is_temporary).any(in_section) => {
            "map the temporary folder to a fixed name with `-ffile-prefix-map=FOLDER=.` (`-fdebug-prefix-map` before \
             gcc 8), or compile in a folder with a fixed name"
        }
        Cause::Random
            if !differences.is_empty() && differences.iter().all(|found| found.kind == Kind::BuildId) =>
        {
            "link with `-Wl,--build-id=sha1`"
        }
        Cause::Random => "seed what is random, and use fixed names instead of mktemp's and UUIDs",
        Cause::Unknown => {
            "it takes several variations together, or happens only sometimes; start from the differences shown"
        }
    }
}
