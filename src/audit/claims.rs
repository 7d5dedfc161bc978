//! What signers of a build must agree on, and how two of them differ.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, RelPath, Result};
use crate::model::explain::{self, Side};
use crate::model::{Action, HostFacts, Receipt, TreeId};

type Map = BTreeMap<String, String>;

/// SLSA asks a verifier to refuse parameters that it does not know, and to ignore other new fields.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameters {
    #[serde(default)]
    pub options: Map,
    pub jobs: BTreeMap<RelPath, Job>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Job {
    #[serde(default)]
    matrix: Map,
    pub action: Action,
}

/// All that signers must agree on.
pub struct Claims {
    pub(super) parameters: Parameters,
    /// Each job's tree, which also covers symlinks, modes and empty folders.
    pub(super) outputs: BTreeMap<RelPath, Digest>,
    /// The plain form of each, for a comparison with a statement whose trees are all plain.
    pub(super) plain_outputs: BTreeMap<RelPath, Digest>,
    pub subjects: BTreeMap<RelPath, Digest>,
}

/// Why one statement does not agree with another.
#[derive(Debug, PartialEq)]
pub enum Dissent {
    /// It says something else.
    Differs(String),
    /// It only says less.
    Silent(String),
}

impl Claims {
    pub fn of(receipt: &Receipt) -> Result<Self> {
        let (mut jobs, mut outputs, mut plain_outputs) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for job in &receipt.jobs {
            jobs.insert(job.name.clone(), Job { matrix: job.matrix.clone(), action: job.action.clone() });
            let tree = job.outputs()?;
            outputs.insert(job.name.clone(), tree.id().0);
            plain_outputs.insert(job.name.clone(), tree.plain().id().0);
        }
        let subjects =
            receipt.artifacts().filter_map(|file| Some((file.path.clone(), file.leaf.blob()?.digest)));
        let parameters = Parameters { options: receipt.options.clone(), jobs };
        Ok(Self { parameters, outputs, plain_outputs, subjects: subjects.collect() })
    }

    pub fn jobs(&self) -> impl Iterator<Item = &RelPath> {
        self.parameters.jobs.keys()
    }

    /// The inputs of the job that made `subject`.
    pub fn maker(&self, subject: &RelPath) -> Option<&Action> {
        let name = subject.as_str();
        let mut folders = name.match_indices('/').filter_map(|(end, _)| RelPath::new(&name[..end]).ok());
        folders.find_map(|job| Some(&self.parameters.jobs.get(&job)?.action))
    }

    fn tree(&self, job: &RelPath, with_modes: bool) -> Option<Digest> {
        if with_modes { &self.outputs } else { &self.plain_outputs }.get(job).copied()
    }

    fn needs<'a>(
        &'a self,
        action: &'a Action,
        with_modes: bool,
    ) -> impl Iterator<Item = (&'a RelPath, Digest)> {
        action.needs.iter().map(move |(at, &TreeId(need))| {
            let plain = || self.tree(self.outputs.iter().find(|&(_, &made)| made == need)?.0, false);
            (at, if with_modes { need } else { plain().unwrap_or(need) })
        })
    }

    /// The first way in which `other` does not say all that this says. It may have further jobs.
    pub fn dissent(&self, other: &Self) -> Option<Dissent> {
        let (ours, theirs) = (&self.parameters, &other.parameters);
        if ours.options != theirs.options {
            return Some(Dissent::Differs(format!("other options: {:?}", theirs.options)));
        }
        let (mut consequence, mut silence) = (None, None);
        for (name, job) in &ours.jobs {
            let Some(same) = theirs.jobs.get(name) else {
                silence.get_or_insert_with(|| Dissent::Silent(format!("it has no job `{name}`")));
                continue;
            };
            // Other outputs of a needed job are better told where that job is compared.
            let (action, other_action) = (job.action.unlabelled(), same.action.unlabelled());
            let own = Action { needs: action.needs.clone(), ..other_action.clone() };
            if own != action || same.matrix != job.matrix {
                return Some(Dissent::Differs(format!("{} in `{name}`", other_inputs(&action, &own))));
            }
            let with_modes = job.action.contract.keeps_modes() && same.action.contract.keeps_modes();
            let (outputs, other_outputs) = (self.tree(name, with_modes), other.tree(name, with_modes));
            let same_needs = self.needs(&action, with_modes).eq(other.needs(&other_action, with_modes));
            if !same_needs || outputs.is_none() || outputs != other_outputs {
                consequence.get_or_insert_with(|| format!("other files, links or modes around `{name}`"));
            }
        }
        let added = other.subjects.keys().filter(|path| self.maker(path).is_some());
        let differs = |path: &&RelPath| self.subjects.get(*path) != other.subjects.get(*path);
        let artifact =
            self.subjects.keys().filter(|path| other.maker(path).is_some()).chain(added).find(differs);
        artifact
            .map(|path| format!("other artifact `{path}`"))
            .or(consequence)
            .map(Dissent::Differs)
            .or(silence)
    }
}

fn other_inputs(ours: &Action, theirs: &Action) -> String {
    if ours.source != theirs.source {
        return "other source".to_owned();
    }
    if ours.toolchain != theirs.toolchain {
        return "another toolchain".to_owned();
    }
    let host = HostFacts::new();
    let side = |action| Side { action, components: None, host: &host };
    let reasons = explain::reasons(&side(ours), &side(theirs), |_| None);
    reasons.first().map_or("other inputs".to_owned(), |reason| format!("other inputs ({reason})"))
}
