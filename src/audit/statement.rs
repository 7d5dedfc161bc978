//! What is signed: an in-toto statement whose predicate is SLSA provenance.
//!
//! It holds no time and no host, so rebuilders who agree sign the same bytes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::components::Components;
use crate::base::{Cause, Digest, Error, RelPath, Result};
use crate::model::explain::{self, Side};
use crate::model::{Action, HostFacts, Receipt, TreeId, output_names};

pub const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// What the `namespaces=` option of an allowed signer must match.
pub const NAMESPACE: &str = "hermetic";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "https://slsa.dev/provenance/v1";
const BUILD_TYPE: &str = "urn:hermetic:build:v1";
/// The signer ran every job, with nothing taken from a cache.
const REBUILDER: &str = "urn:hermetic:builder:rebuild:v1";
/// The signer vouches for a receipt, whose results may have come from a cache.
const ENDORSER: &str = "urn:hermetic:builder:receipt:v1";
const TREE: &str = "application/vnd.hermetic.tree";

type Map = BTreeMap<String, String>;

/// SLSA asks a verifier to refuse parameters that it does not know, and to ignore other new fields.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    #[serde(default)]
    options: Map,
    jobs: BTreeMap<RelPath, Job>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    #[serde(default)]
    matrix: Map,
    action: Action,
}

/// All that signers must agree on.
pub struct Claims {
    parameters: Parameters,
    /// Each job's tree, which also covers symlinks, modes and empty folders.
    outputs: BTreeMap<RelPath, Digest>,
    /// The plain form of each, for a comparison with a statement whose trees are all plain.
    plain_outputs: BTreeMap<RelPath, Digest>,
    pub subjects: BTreeMap<RelPath, Digest>,
}

/// A statement that has been read.
pub struct Statement {
    pub claims: Claims,
    pub rebuilt: bool,
}

/// The payload for `receipt`.
pub fn statement(receipt: &Receipt, components: &Components, rebuilt: bool) -> Result<Vec<u8>> {
    let Claims { parameters, outputs, plain_outputs, subjects } = Claims::of(receipt)?;
    if subjects.is_empty() {
        return Err(Error::mismatch(
            "the build has no file among its outputs, so there is nothing to attest",
        ));
    }
    let named = |name: &str, digest: &Digest| json!({ "name": name, "digest": { "sha256": digest.hex() } });
    let tree = |name: &str, digest: &Digest| json!({ "name": name, "digest": { "sha256": digest.hex() }, "mediaType": TREE });
    let sources: BTreeSet<TreeId> = receipt.jobs.iter().map(|job| job.action.source).collect();
    let parts = components.parts().into_iter().map(|part| {
        let mut descriptor = named(&part.name, &part.sha256);
        descriptor["uri"] = json!(part.purl);
        if let Some(commit) = &part.commit {
            descriptor["digest"]["gitCommit"] = json!(commit);
        }
        descriptor
    });
    let dependencies: Vec<Value> = (sources.iter().map(|digest| tree("source", &digest.0)))
        .chain(components.toolchains.keys().map(|id| named("lock", &id.0)))
        .chain(parts)
        .collect();
    let output = |(job, digest): (&RelPath, &Digest)| {
        let mut descriptor = tree(job.as_str(), digest);
        if plain_outputs[job] != *digest {
            descriptor["annotations"] = json!({ "plain": plain_outputs[job].hex() });
        }
        descriptor
    };
    let byproducts: Vec<Value> = (outputs.iter().map(output))
        .chain([named(output_names::RECEIPT, &Digest::of(receipt.bytes()))])
        .collect();
    let statement = json!({
        "_type": STATEMENT_TYPE,
        "subject": subjects.iter().map(|(path, digest)| named(path.as_str(), digest)).collect::<Value>(),
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "buildDefinition": {
                "buildType": BUILD_TYPE,
                "externalParameters": parameters,
                "internalParameters": { "rebuilt": rebuilt },
                "resolvedDependencies": dependencies,
            },
            "runDetails": {
                "builder": {
                    "id": if rebuilt { REBUILDER } else { ENDORSER },
                    "version": { "hermetic": env!("CARGO_PKG_VERSION") },
                },
                "byproducts": byproducts,
            },
        },
    });
    Ok(statement.to_string().into_bytes())
}

impl Statement {
    /// Call it only on a payload whose signature holds.
    pub fn parse(payload: &[u8]) -> Result<Self> {
        let unreadable = |cause| {
            Error::input(format!("not a statement that this hermetic can read: {cause}"))
                .because(Cause::Unreadable)
        };
        let statement: Value = serde_json::from_slice(payload).map_err(unreadable)?;
        let (definition, run) =
            (&statement["predicate"]["buildDefinition"], &statement["predicate"]["runDetails"]);
        for (what, found, expected) in [
            ("statement", &statement["_type"], STATEMENT_TYPE),
            ("predicate", &statement["predicateType"], PREDICATE_TYPE),
            ("build", &definition["buildType"], BUILD_TYPE),
        ] {
            if found != expected {
                return Err(Error::mismatch(format!("the {what} type is {found}, not {expected:?}")));
            }
        }
        let subjects = digests(statement["subject"].as_array().into_iter().flatten())?;
        let mut parameters = definition["externalParameters"].clone();
        restore_integers(&mut parameters);
        let parameters = Parameters::deserialize(parameters).map_err(unreadable)?;
        if subjects.is_empty() || parameters.jobs.is_empty() {
            let lacking = if subjects.is_empty() { "subject" } else { "job" };
            return Err(Error::mismatch(format!("the statement has no {lacking}, so it proves nothing")));
        }
        let byproducts = run["byproducts"].as_array().into_iter().flatten();
        let trees = byproducts.filter(|byproduct| byproduct["mediaType"] == TREE);
        let outputs = digests(trees.clone())?;
        let mut plain_outputs = outputs.clone();
        plain_outputs.extend(trees.filter_map(|tree| {
            Some((
                RelPath::new(tree["name"].as_str()?).ok()?,
                Digest::deserialize(&tree["annotations"]["plain"]).ok()?,
            ))
        }));
        let rebuilt =
            run["builder"]["id"] == REBUILDER && definition["internalParameters"]["rebuilt"] == true;
        Ok(Self { claims: Claims { parameters, outputs, plain_outputs, subjects }, rebuilt })
    }
}

/// in-toto's libraries hold a predicate as a protobuf `Struct`, which writes 1 as 1.0.
fn restore_integers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        _ => {
            if let Some(number) = value.as_f64().filter(|&number| f64::from(number as u32) == number) {
                *value = json!(number as u32);
            }
        }
    }
}

fn digests<'a>(descriptors: impl Iterator<Item = &'a Value>) -> Result<BTreeMap<RelPath, Digest>> {
    let mut found = BTreeMap::new();
    for descriptor in descriptors {
        let name = RelPath::new(descriptor["name"].as_str().unwrap_or_default())
            .map_err(|cause| Error::mismatch(format!("in the statement, {cause}")))?;
        let flaw = match Digest::deserialize(&descriptor["digest"]["sha256"]) {
            Ok(digest) if found.insert(name.clone(), digest).is_none() => continue,
            Ok(_) => "stands twice",
            Err(_) => "has no SHA-256",
        };
        return Err(Error::mismatch(format!("in the statement, {:?} {flaw}", name.as_str())));
    }
    Ok(found)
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
    pub fn dissent(&self, other: &Self) -> Option<String> {
        let (ours, theirs) = (&self.parameters, &other.parameters);
        if ours.options != theirs.options {
            return Some(format!("other options: {:?}", theirs.options));
        }
        let mut consequence = None;
        for (name, job) in &ours.jobs {
            let Some(same) = theirs.jobs.get(name) else { return Some(format!("it has no job `{name}`")) };
            // Other outputs of a needed job are better told where that job is compared.
            let (action, other_action) = (job.action.unlabelled(), same.action.unlabelled());
            let own = Action { needs: action.needs.clone(), ..other_action.clone() };
            if own != action || same.matrix != job.matrix {
                return Some(format!("{} in `{name}`", other_inputs(&action, &own)));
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
        let artifact = self.subjects.keys().chain(added).find(differs);
        artifact.map(|path| format!("other artifact `{path}`")).or(consequence)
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
