//! What a check found, as text, as JSON and as a page.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use serde::Serialize;

use super::cure::{Advice, Fix};
use super::dates::Sighting;
use super::factor::{Cause, Factor};
use super::inspect::Warning;
use super::probe::Effect;
use crate::base::printable;
use crate::formats::diff::html::{FileRow, Page, Row, Tone};
use crate::formats::diff::{self, Difference, Kind};
use crate::model::{Action, Tree, manifest};

/// How many differences of a job the terminal shows.
const SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Verdict {
    version: u32,
    pub reproducible: bool,
    runtime: &'static str,
    /// The first job that differs.
    first: Option<String>,
    /// In the order of the build.
    jobs: Vec<Finding>,
    /// What `--fix` wrote into the manifest, before the check that the rest is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed: Option<Vec<Fix>>,
}

#[derive(Default, Serialize)]
pub struct Finding {
    pub name: String,
    pub reproducible: bool,
    /// Whether the job has outputs to compare.
    pub compared: bool,
    /// What the plain run made, and the varied one unless it failed.
    #[serde(skip)]
    pub outputs: [Option<Arc<Tree>>; 2],
    pub variations: Vec<Effect>,
    /// Empty for a job that differs if an earlier job of its step was narrowed down in its place.
    #[serde(skip)]
    pub causes: Vec<Cause>,
    /// One for each of `causes`.
    #[serde(rename = "causes")]
    pub advice: Vec<Advice>,
    /// Why the varied run failed, if it did.
    pub failure: Option<String>,
    /// A is the plain run and B the varied one.
    pub differences: Vec<Difference>,
    /// Where the outputs hold the time of the check.
    pub dates: Vec<Sighting>,
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub refuses_library: bool,
    /// Each variation was tried alone, so those that are not among `causes` changed nothing.
    #[serde(skip)]
    pub is_narrowed: bool,
}

type Notes = Vec<(&'static str, String)>;

impl Verdict {
    pub fn new(runtime: &'static str, jobs: Vec<Finding>) -> Self {
        let first = jobs.iter().find(|job| !job.reproducible).map(|job| job.name.clone());
        Self { version: 1, reproducible: first.is_none(), runtime, first, jobs, fixed: None }
    }

    fn headline(&self) -> String {
        let (all, differing) = (self.jobs.len(), self.jobs.iter().filter(|job| !job.reproducible).count());
        let warned = if self.jobs.iter().all(|job| job.warnings.is_empty()) { "" } else { ", with warnings" };
        let compared = self.jobs.iter().filter(|job| job.compared).count();
        match &self.first {
            None if compared == 0 => format!("nothing was compared: no job has outputs{warned}"),
            None if compared < all => {
                format!(
                    "reproducible: {compared} of {all} jobs gave the same bytes twice, and the rest have no outputs{warned}"
                )
            }
            None if all == 1 => format!("reproducible: the job gave the same bytes twice{warned}"),
            None => format!("reproducible: all {all} jobs gave the same bytes twice{warned}"),
            Some(first) if differing == 1 => format!("not reproducible: `{first}` differs"),
            Some(first) => format!("not reproducible: {differing} of {all} jobs differ, first `{first}`"),
        }
    }

    /// A line for each variation that took effect everywhere, and one for each reason why another did not.
    fn coverage(&self) -> Notes {
        let (mut varied, mut missed) = (Notes::new(), Notes::new());
        for (index, factor) in Factor::ALL.into_iter().enumerate() {
            let effects = || self.jobs.iter().map(|job| (&job.name, &job.variations[index]));
            let mut reasons: indexmap::IndexMap<&str, Vec<&str>> = indexmap::IndexMap::new();
            for (job, effect) in effects().filter(|(_, effect)| !effect.took_effect) {
                reasons.entry(&effect.detail).or_default().push(job);
            }
            let worked = effects().find(|(_, effect)| effect.took_effect);
            varied.extend(worked.map(|(_, effect)| ("varied", format!("{factor} ({})", effect.detail))));
            missed.extend(reasons.into_iter().map(|(reason, jobs)| match jobs.len() == self.jobs.len() {
                true => ("not varied", format!("{factor}: {reason}")),
                false => ("not varied", format!("{factor}, in {}: {reason}", jobs.join(", "))),
            }));
        }
        [varied, missed].concat()
    }

    fn fixes(&self) -> Notes {
        let wrote = |fix: &Fix| {
            ("fixed", format!("step `{}` in {}: {}", fix.step, manifest::FILE, fix.wrote.join(", ")))
        };
        match &self.fixed {
            Some(fixes) if fixes.is_empty() && !self.reproducible => {
                vec![("not fixed", format!("no cure was written to {}", manifest::FILE))]
            }
            fixes => fixes.iter().flatten().map(wrote).collect(),
        }
    }

    pub fn page(&self) -> Page<'_> {
        let headings = Factor::ALL.map(|factor| factor.to_string());
        let warned = self.jobs.iter().any(|job| !job.warnings.is_empty());
        let mut facts = vec![("runtime", self.runtime.to_owned())];
        facts.extend([self.coverage(), self.fixes()].concat());
        Page {
            command: "check",
            verdict: self.headline(),
            tone: tone(self.reproducible, warned || self.jobs.iter().all(|job| !job.compared)),
            facts,
            sides: ["plain run", "varied run"],
            columns: ["job", "result"].map(String::from).into_iter().chain(headings).collect(),
            rows: self.jobs.iter().map(Finding::row).collect(),
            files: self.jobs.iter().flat_map(Finding::files).collect(),
        }
    }
}

fn tone(reproducible: bool, warned: bool) -> Tone {
    match (reproducible, warned) {
        (false, _) => Tone::Bad,
        (true, true) => Tone::Warning,
        (true, false) => Tone::Good,
    }
}

impl Finding {
    /// What the varied run varies.
    pub fn applied(&self) -> Vec<Factor> {
        self.variations.iter().filter(|effect| effect.applied).map(|effect| effect.variation).collect()
    }

    /// Notes that the step fails under the preloaded library. The runtime may still reverse the source's folders.
    pub fn leave_out_library(&mut self, reverses_source: bool) {
        self.refuses_library = true;
        for effect in &mut self.variations {
            if effect.variation.needs_library() || effect.variation == Factor::FolderOrder && !reverses_source
            {
                *effect = Effect::left_out(effect.variation, "the step fails under a preloaded library");
            }
        }
    }

    /// Whether the varied run ended otherwise than the plain one.
    pub fn has_changed(&self) -> bool {
        self.failure.is_some() || !self.differences.is_empty()
    }

    /// Sets `reproducible` and `advice` from the rest.
    pub fn conclude(&mut self, action: &Action) {
        self.reproducible = !self.has_changed() && self.dates.is_empty();
        if !self.dates.is_empty() && !self.causes.contains(&Cause::Of(Factor::Clock)) {
            self.causes.insert(0, Cause::Of(Factor::Clock));
        }
        self.advice =
            self.causes.iter().map(|&cause| Advice::new(cause, action, &self.differences)).collect();
    }

    fn result(&self) -> &'static str {
        match self {
            Self { reproducible: true, compared: false, .. } => "no outputs",
            Self { reproducible: true, .. } => "same",
            Self { failure: Some(_), .. } => "fails when varied",
            _ if self.differences.is_empty() => "holds today's date",
            _ => "differs",
        }
    }

    fn notes(&self) -> Notes {
        let mut notes = Notes::from_iter(self.failure.clone().map(|failure| ("failure", failure)));
        if !self.reproducible && self.causes.is_empty() {
            notes.push((
                "cause",
                format!(
                    "not sought, since an earlier job of its step differs; `hermetic check {}` seeks it",
                    self.name
                ),
            ));
        }
        for Advice { cause, cure } in &self.advice {
            notes.extend([("cause", cause.to_string()), ("cure", cure.clone())]);
        }
        // Beside a difference in a timestamp, they would say the same again.
        let is_shown = self.differences.iter().any(|found| found.kind == Kind::Timestamp);
        let dates = self.dates.iter().filter(|_| !is_shown);
        notes.extend(dates.map(|date| ("date", format!("{}: {}", date.at.join(" > "), date.text))));
        notes.extend(
            self.warnings.iter().map(|warning| ("warning", format!("{}; {}", warning.message, warning.cure))),
        );
        notes
    }

    fn files(&self) -> Vec<FileRow> {
        let listings =
            self.outputs.each_ref().map(|made| made.as_ref().map(|made| made.listing()).unwrap_or_default());
        let row = |path| FileRow {
            name: format!("{}/{path}", self.name),
            digests: listings.each_ref().map(|listing| Some(listing.get(path)?.blob()?.digest)),
            is_compared: self.outputs[1].is_some(),
        };
        let rows =
            BTreeSet::from_iter(listings.iter().flat_map(|listing| listing.keys())).into_iter().map(row);
        rows.filter(|row| row.digests != [None; 2]).collect()
    }

    fn row(&self) -> Row<'_> {
        let settled = !self.has_changed() || self.is_narrowed;
        let cells = self.variations.iter().map(|effect| match effect {
            _ if self.causes.contains(&Cause::Of(effect.variation)) => (Tone::Bad, "cause"),
            Effect { took_effect: false, .. } => (Tone::Quiet, "not varied"),
            _ if settled && !self.compared => (Tone::Quiet, "passes"),
            _ if settled => (Tone::Good, "same"),
            _ => (Tone::Quiet, "unknown"),
        });
        let result = match tone(self.reproducible, !self.warnings.is_empty()) {
            Tone::Good | Tone::Warning if !self.compared => (Tone::Quiet, self.result()),
            Tone::Warning => (Tone::Warning, "same, with a warning"),
            tone => (tone, self.result()),
        };
        Row {
            name: self.name.clone(),
            cells: [result].into_iter().chain(cells).map(|(tone, text)| (tone, text.to_owned())).collect(),
            notes: self.notes(),
            differences: self.differences.iter().collect(),
        }
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for job in &self.jobs {
            writeln!(f, "{}: {}", printable(&job.name), job.result())?;
            for (label, text) in job.notes() {
                writeln!(f, "  {label}: {}", printable(&text))?;
            }
            f.write_str(&diff::indented(&job.differences, SHOWN))?;
        }
        writeln!(f)?;
        for (label, text) in [self.coverage(), self.fixes()].concat() {
            writeln!(f, "{label}: {}", printable(&text))?;
        }
        writeln!(f, "{}", printable(&self.headline()))
    }
}
