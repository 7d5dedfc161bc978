//! What `hermetic verify` found, in words and as JSON.

use std::process::ExitCode;

use serde::Serialize;

use super::streams::{print, print_json};
use super::table;
use crate::audit::bundle::Index;
use crate::audit::statement::Claims;
use crate::audit::verify::{self, Agreement, Caveats, Problem, Quorum};
use crate::base::{RelPath, Result, printable};
use crate::cli::flags::receipt::count;
use crate::model::{LockId, Receipt, TreeId};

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
    pub problems: Vec<Problem>,
    /// The earlier release of hermetic that made the receipt, if one did and its source was checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_by: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Download {
    path: RelPath,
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
    pub fn of(claims: &Claims, path: &RelPath) -> Option<Self> {
        let action = claims.maker(path)?;
        Some(Self { path: path.clone(), source: action.source, toolchain: action.toolchain })
    }

    pub fn is_made_by(&self, job: &RelPath) -> bool {
        self.path.as_ref().starts_with(job)
    }
}

impl Verdict {
    pub fn begin(&mut self, receipt: &Receipt, bundle: Option<&Index>) {
        (self.jobs, self.artifacts) = (Some(receipt.jobs.len()), receipt.artifacts().count());
        self.bundle = bundle.map(|index| BundleInfo { hermetic: index.hermetic.clone(), thin: index.thin });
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
                text += &format!("verified: {level} ({}): {meaning}\n", count(self.artifacts, "artifact"));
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
            Some(Quorum { agreeing, .. }) => {
                ("signed", format!("vouched for by {}", count(*agreeing, "trusted key")))
            }
            None => {
                ("files intact", "they match the receipt; this does not show where they came from".to_owned())
            }
        }
    }

    fn remarks(&self) -> String {
        let mut text = String::new();
        if let Some(Download { path, source, toolchain }) = &self.artifact {
            text += &format!(
                "the file is {}\n  source    {source}\n  toolchain {toolchain}\n",
                printable(path.as_str())
            );
        }
        if self.receipt_only {
            text += "not checked: the artifacts, which --receipt-only does not read\n";
        }
        if self.signatures.is_some() && !self.source_checked {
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
