//! What `hermetic verify` found, in words and as JSON.

use std::collections::BTreeSet;
use std::process::ExitCode;

use serde::Serialize;

use super::streams::{print, print_json};
use super::table;
use crate::audit::bundle::Index;
use crate::audit::copies::Copied;
use crate::audit::coverage::Coverage;
use crate::audit::origin::Origin;
use crate::audit::statement::Statement;
use crate::audit::verify::{
    self, Agreement, Caveats, Choice, Counted, Demands, Kind, Problem, Quorum, details,
};
use crate::base::{RelPath, Result, printable};
use crate::cli::flags::receipt::count;
use crate::formats::diff::SetAside;
use crate::model::{Action, LockId, Receipt, TreeId};

#[derive(Default, Serialize)]
pub struct Verdict {
    jobs: Option<usize>,
    pub artifacts: usize,
    /// What `--artifact` turned out to be.
    pub artifact: Option<Download>,
    bundle: Option<BundleInfo>,
    pub signatures: Option<Quorum>,
    /// No file was compared with the receipt.
    pub receipt_only: bool,
    /// The inputs were compared with a checkout's or a bundle's.
    pub source_checked: bool,
    pub rebuilt_here: bool,
    /// Jobs with a network, whose pinned outputs came from the bundle.
    pub not_rebuilt: Vec<RelPath>,
    #[serde(flatten)]
    pub caveats: Caveats,
    /// The artifacts were sought by their last names.
    pub flat: bool,
    pub not_checked: Vec<String>,
    /// The source or a signer has said which jobs are lacking, and which artifacts are copies.
    pub coverage_known: bool,
    /// The jobs of the build under audit.
    #[serde(skip)]
    pub built: BTreeSet<RelPath>,
    /// The manifest's other jobs: those of a bare `hermetic build`, and the rest.
    lacking: BTreeSet<RelPath>,
    not_by_default: BTreeSet<RelPath>,
    pub copied: BTreeSet<Copied>,
    /// The commits that the signers name, or the checkout's.
    pub origins: Vec<Origin>,
    /// What the signers set aside, if each made only an equivalent file.
    pub set_aside: BTreeSet<SetAside>,
    pub problems: Vec<Problem>,
    /// The earlier release of hermetic that made the receipt, if one did and its source was checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_by: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Download {
    pub path: RelPath,
    source: TreeId,
    toolchain: LockId,
}

#[derive(Serialize)]
struct BundleInfo {
    hermetic: String,
    thin: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    ok: bool,
    level: Option<&'a str>,
    #[serde(flatten)]
    verdict: &'a Verdict,
    /// What kept the check from finishing.
    error: Option<&'a str>,
}

impl Download {
    pub fn of(path: &RelPath, action: &Action) -> Self {
        Self { path: path.clone(), source: action.source, toolchain: action.toolchain }
    }

    pub fn is_made_by(&self, job: &RelPath) -> bool {
        self.path.as_ref().starts_with(job)
    }
}

impl Verdict {
    pub fn begin(&mut self, receipt: &Receipt, bundle: Option<&Index>) {
        (self.jobs, self.artifacts) = (Some(receipt.jobs.len()), receipt.artifacts().count());
        self.built = receipt.jobs.iter().map(|job| job.name.clone()).collect();
        self.bundle = bundle.map(|index| BundleInfo { hermetic: index.hermetic.clone(), thin: index.thin });
    }

    /// Takes what the signers say. `ours` gives a statement's name for the one file under audit, if there is only one.
    pub fn count<'a>(
        &mut self,
        counted: Counted<'a>,
        demands: &Demands,
        ours: impl Fn(&'a Statement) -> Option<&'a RelPath>,
    ) {
        for statement in counted.statements {
            if let Some(coverage) = &statement.coverage {
                self.add_jobs(coverage);
                let (only, was_built) = (ours(statement), |copy: &&Copied| {
                    copy.path.as_ref().ancestors().any(|job| {
                        RelPath::new(&job.to_string_lossy()).is_ok_and(|job| self.built.contains(&job))
                    })
                });
                let copied = coverage
                    .copied
                    .iter()
                    .filter(|copy| only.map_or_else(|| was_built(copy), |path| *path == copy.path));
                let copied = Vec::from_iter(copied.cloned());
                self.copied.extend(copied);
                self.caveats.from_receipt.extend(demands.unstated(coverage));
                self.coverage_known = true;
            }
            self.origins.extend(statement.origin.clone().filter(|origin| !self.origins.contains(origin)));
        }
        self.caveats.from_receipt.sort();
        self.caveats.from_receipt.dedup();
        self.problems.extend(counted.problems);
        self.signatures = Some(counted.quorum);
    }

    /// Notes the jobs of a manifest that the build lacks.
    pub fn add_jobs(&mut self, coverage: &Coverage) {
        self.lacking.extend(coverage.default_jobs.difference(&self.built).cloned());
        self.not_by_default.extend(coverage.other_jobs.difference(&self.built).cloned());
    }

    pub fn hold_jobs_to(&mut self, demands: &Demands) {
        self.problems.extend(demands.on_jobs(&self.built, [&self.lacking, &self.not_by_default]));
    }

    pub fn hold_to(&mut self, demands: &Demands) {
        if demands.strict && !self.coverage_known && self.problems.is_empty() {
            let why = "the signers' hermetic did not record it; pass --source in a checkout".to_owned();
            self.problems.push(Problem::new(
                Kind::NotSigned,
                "whether jobs are missing or artifacts are copies",
                vec![why],
            ));
        }
        self.problems
            .extend(self.caveats.from_receipt.iter().filter(|_| demands.strict).map(Choice::refused));
        self.hold_jobs_to(demands);
        self.problems.extend(demands.on_copies(&self.copied));
    }

    /// `outcome` says whether the check ran to its end.
    pub fn announce(&self, outcome: Result<()>, json: bool) -> Result<ExitCode> {
        let proved = (outcome.is_ok() && self.problems.is_empty()).then(|| self.level());
        if json {
            let error = outcome.as_ref().err().map(|error| error.message.as_str());
            let level = proved.as_ref().map(|(level, _)| *level);
            print_json(&Report { version: 1, ok: level.is_some(), level, verdict: self, error })?;
        } else {
            let mut text = self.signatures.as_ref().map(who_agrees).unwrap_or_default();
            text.extend(self.caveats.lines().into_iter().map(|line| line + "\n"));
            if let Some((level, meaning)) = proved {
                text += &self.remarks();
                text += &format!(
                    "verified: {level} ({}): {meaning}{}\n",
                    count(self.artifacts, "artifact"),
                    self.gaps()
                );
            }
            print(text)?;
        }
        outcome?;
        verify::refuse("not verified", &self.problems).map(|()| ExitCode::SUCCESS)
    }

    fn level(&self) -> (&'static str, String) {
        match &self.signatures {
            _ if self.rebuilt_here && !self.caveats.lines().is_empty() => {
                ("rebuilt", "a new build of this source, changed as above, made the same bytes".to_owned())
            }
            _ if self.rebuilt_here => {
                ("rebuilt", "a new build of this source made the same bytes".to_owned())
            }
            Some(Quorum { threshold: Some(_), agreeing, .. }) => (
                "rebuilt",
                format!("{} made the same bytes from the same inputs", count(*agreeing, "trusted rebuilder")),
            ),
            Some(Quorum { agreeing, .. }) if !self.set_aside.is_empty() => (
                "signed",
                format!("{} built an equivalent file, and not these bytes", count(*agreeing, "trusted key")),
            ),
            Some(Quorum { agreeing, .. }) => {
                ("signed", format!("vouched for by {}", count(*agreeing, "trusted key")))
            }
            None => {
                ("files intact", "they match the receipt; this does not show where they came from".to_owned())
            }
        }
    }

    /// What the last line must not leave out.
    fn gaps(&self) -> String {
        let copies = BTreeSet::from_iter(self.copied.iter().map(|copy| &copy.path)).len();
        let gaps = [
            (self.lacking.len(), "job", "missing"),
            (self.not_rebuilt.len(), "job", "not run"),
            (copies, "artifact", "copied in whole or in part"),
        ];
        gaps.iter()
            .filter(|gap| gap.0 > 0)
            .map(|&(number, noun, what)| format!("; {} {what}", count(number, noun)))
            .collect()
    }

    fn remarks(&self) -> String {
        let mut text = String::new();
        if let Some(Download { path, source, toolchain }) = &self.artifact {
            text += &format!(
                "the file is {}\n  source    {source}\n  toolchain {toolchain}\n",
                printable(path.as_str())
            );
        }
        let mut list = |lines: Vec<String>| text.extend(details(&lines).into_iter().map(|line| line + "\n"));
        let job = |name: &RelPath| format!("missing job: the manifest has `{}`", printable(name.as_str()));
        list(self.origins.iter().map(|origin| format!("the source is {origin}")).collect());
        list(self.lacking.iter().map(job).collect());
        list(self.not_by_default.iter().map(|name| job(name) + ", which is not built by default").collect());
        list(self.copied.iter().map(|copy| format!("copied, not built: {copy}")).collect());
        list(self.set_aside.iter().map(|what| format!("set aside: {what}")).collect());
        list(self.not_checked.iter().map(|name| format!("not checked: {}", printable(name))).collect());
        if self.flat {
            text += "not checked: executable bits, and symlinks that a flat folder lacks\n";
        }
        if self.signatures.is_some() && !self.coverage_known {
            text += "not checked: whether jobs are missing or artifacts are copies, which no signer says\n";
        }
        if self.receipt_only {
            text += "not checked: the artifacts, which --receipt-only does not read\n";
        }
        if self.signatures.is_some() && !self.source_checked && self.origins.is_empty() {
            text += "not checked: which source this is; --source compares it with a checkout\n";
        }
        for job in &self.not_rebuilt {
            text +=
                &format!("not rebuilt: `{job}` uses the network, so the bundle gave its pinned outputs\n");
        }
        text
    }
}

fn who_agrees(quorum: &Quorum) -> String {
    let rows = quorum.attestations.iter().map(|result| {
        let agreement = match result.agreement {
            Agreement::Agrees => "agrees",
            Agreement::NotCounted => "not counted",
            Agreement::Differs => "differs",
            Agreement::Refused => "refused",
        };
        let signer = result.signer.as_ref().map_or("-", |signer| &signer.principals);
        let rebuilt = result.rebuilt.map_or("-", |rebuilt| if rebuilt { "yes" } else { "no" });
        let verdict =
            result.reason.as_ref().map_or(agreement.to_owned(), |reason| format!("{agreement}: {reason}"));
        [signer, &result.file, rebuilt, &verdict].map(printable)
    });
    table::render(["signer", "attestation", "rebuilt", "verdict"], rows)
}
