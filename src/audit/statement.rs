//! What is signed: an in-toto statement, with SLSA provenance for a build, or with what `reproduce` found.
//!
//! It holds no time and no host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::claims::{Claims, Parameters};
use super::components::Components;
use super::coverage::Coverage;
use super::origin::Origin;
use crate::base::{Cause, Digest, Error, RelPath, Result};
use crate::formats::diff::SetAside;
use crate::formats::signing::{Envelope, Signer};
use crate::model::{Action, LockId, Receipt, TreeId, output_names};

/// More than the statement of the largest receipt takes.
pub const MAX_BYTES: u64 = 1 << 30;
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

const REPRODUCTION: &str = "urn:hermetic:reproduction:v1";
/// The name of the dependency that says where the source is from.
const REPOSITORY: &str = "repository";
/// The numbers of a contract that say whether a step has switched something off, or trees have modes.
const KNOWN_LABELS: [&str; 4] = ["sandbox", "root", "normalize", "nvcc"];

/// A statement that has been read.
pub struct Statement {
    about: About,
    pub rebuilt: bool,
    pub origin: Option<Origin>,
    /// `None` if the signer's hermetic did not look.
    pub coverage: Option<Coverage>,
}

enum About {
    Build(Claims),
    /// The subjects, and what became of each.
    Files(BTreeMap<RelPath, Digest>, BTreeMap<RelPath, Reproduced>),
}

/// A file that someone else built, and the job that made its like.
#[derive(Serialize, Deserialize)]
pub struct Reproduced {
    /// The file that the job made.
    pub artifact: RelPath,
    pub artifact_sha256: Digest,
    /// Empty if the two are identical.
    pub set_aside: BTreeSet<SetAside>,
    pub action: Action,
}

/// The bytes of an attestation. Fails if `verify` could not read them.
pub fn sign(signer: &Signer, payload: Vec<u8>) -> Result<Vec<u8>> {
    Statement::parse(&payload)?;
    let bytes = Envelope::sign(signer, PAYLOAD_TYPE, payload)?.bytes();
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::input(format!(
            "the attestation would be larger than the limit of {} MiB",
            MAX_BYTES >> 20
        ))
        .hint("pack the artifacts into fewer files"));
    }
    Ok(bytes)
}

fn named(name: &str, digest: &Digest) -> Value {
    json!({ "name": name, "digest": { "sha256": digest.hex() } })
}

fn tree(name: &str, digest: &Digest) -> Value {
    json!({ "name": name, "digest": { "sha256": digest.hex() }, "mediaType": TREE })
}

fn dependencies(sources: BTreeSet<TreeId>, components: &Components, origin: Option<&Origin>) -> Vec<Value> {
    let repository = origin.map(|origin| {
        let mut descriptor =
            json!({ "name": REPOSITORY, "digest": { "gitCommit": origin.commit }, "annotations": origin });
        if let Some(address) = &origin.repository {
            let revision =
                origin.tags.first().map_or(origin.commit.clone(), |tag| format!("refs/tags/{tag}"));
            descriptor["uri"] = json!(format!("git+{address}@{revision}"));
        }
        descriptor
    });
    let parts = components.parts().into_iter().map(|part| {
        let mut descriptor = named(&part.name, &part.sha256);
        descriptor["uri"] = json!(part.purl);
        if let Some(commit) = &part.commit {
            descriptor["digest"]["gitCommit"] = json!(commit);
        }
        descriptor
    });
    (repository.into_iter().chain(sources.iter().map(|digest| tree("source", &digest.0))))
        .chain(components.toolchains.keys().map(|id| named("lock", &id.0)))
        .chain(parts)
        .collect()
}

/// The payload for files that `reproduce` has matched, each with its name and digest.
pub fn of_files(
    files: BTreeMap<RelPath, (Digest, Reproduced)>,
    components: &Components,
    origin: Option<&Origin>,
    coverage: &Coverage,
) -> Vec<u8> {
    let sources = files.values().map(|(_, file)| file.action.source).collect();
    let statement = json!({
        "_type": STATEMENT_TYPE,
        "subject": files.iter().map(|(name, (digest, _))| named(name.as_str(), digest)).collect::<Value>(),
        "predicateType": REPRODUCTION,
        "predicate": {
            "buildType": BUILD_TYPE,
            "coverage": coverage,
            "files": BTreeMap::from_iter(files.iter().map(|(name, (_, file))| (name, file))),
            "hermetic": env!("CARGO_PKG_VERSION"),
            "resolvedDependencies": dependencies(sources, components, origin),
        },
    });
    statement.to_string().into_bytes()
}

/// The payload for `receipt`.
pub fn of_build(
    receipt: &Receipt,
    components: &Components,
    origin: Option<&Origin>,
    coverage: &Coverage,
    rebuilt: bool,
) -> Result<Vec<u8>> {
    let Claims { parameters, outputs, plain_outputs, subjects } = Claims::of(receipt)?;
    if subjects.is_empty() {
        return Err(Error::mismatch(
            "the build has no file among its outputs, so there is nothing to attest",
        ));
    }
    let sources = receipt.jobs.iter().map(|job| job.action.source).collect();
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
                "internalParameters": { "rebuilt": rebuilt, "coverage": coverage },
                "resolvedDependencies": dependencies(sources, components, origin),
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
        let mut statement: Value = serde_json::from_slice(payload).map_err(unreadable)?;
        restore_numbers(&mut statement);
        let predicate = &statement["predicate"];
        let is_build = statement["predicateType"] != REPRODUCTION;
        let (definition, run) =
            (if is_build { &predicate["buildDefinition"] } else { predicate }, &predicate["runDetails"]);
        for (what, found, expected) in [
            ("statement", &statement["_type"], STATEMENT_TYPE),
            ("predicate", &statement["predicateType"], if is_build { PREDICATE_TYPE } else { REPRODUCTION }),
            ("build", &definition["buildType"], BUILD_TYPE),
        ] {
            if found != expected {
                return Err(Error::mismatch(format!("the {what} type is {found}, not {expected:?}")));
            }
        }
        let subjects = digests(statement["subject"].as_array().into_iter().flatten())?;
        let mut dependencies = definition["resolvedDependencies"].as_array().into_iter().flatten();
        let origin = dependencies
            .find(|found| found["name"] == REPOSITORY)
            .and_then(|found| Origin::deserialize(&found["annotations"]).ok());
        if !is_build {
            let files = Deserialize::deserialize(&predicate["files"]).map_err(unreadable)?;
            let coverage = Some(Coverage::deserialize(&predicate["coverage"]).map_err(unreadable)?);
            return Ok(Self { about: About::Files(subjects, files), rebuilt: true, origin, coverage });
        }
        let parameters = Parameters::deserialize(&definition["externalParameters"]).map_err(unreadable)?;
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
        let coverage = Coverage::deserialize(&definition["internalParameters"]["coverage"]).ok();
        Ok(Self {
            about: About::Build(Claims { parameters, outputs, plain_outputs, subjects }),
            rebuilt,
            origin,
            coverage,
        })
    }

    /// `None` unless it is about a whole build.
    pub fn claims(&self) -> Option<&Claims> {
        match &self.about {
            About::Build(claims) => Some(claims),
            About::Files(..) => None,
        }
    }

    pub fn option(&self, name: &str) -> Option<&String> {
        match &self.about {
            About::Build(claims) => claims.parameters.options.get(name),
            About::Files(..) => self.coverage.as_ref()?.chosen_options.get(name),
        }
    }

    pub fn has_lock(&self, lock: LockId) -> bool {
        match &self.about {
            About::Build(claims) => claims.parameters.jobs.values().any(|job| job.action.toolchain == lock),
            About::Files(_, files) => files.values().any(|file| file.action.toolchain == lock),
        }
    }

    fn subjects(&self) -> &BTreeMap<RelPath, Digest> {
        let (About::Build(Claims { subjects, .. }) | About::Files(subjects, _)) = &self.about;
        subjects
    }

    /// The inputs of the job that made `subject`, or its like.
    pub fn maker(&self, subject: &RelPath) -> Option<&Action> {
        match &self.about {
            About::Build(claims) => claims.maker(subject),
            About::Files(_, files) => Some(&files.get(subject)?.action),
        }
    }

    /// `None` unless the signer's build was only equivalent to `subject`.
    pub fn set_aside(&self, subject: &RelPath) -> Option<&BTreeSet<SetAside>> {
        let About::Files(subjects, files) = &self.about else { return None };
        files
            .get(subject)
            .filter(|file| Some(&file.artifact_sha256) != subjects.get(subject))
            .map(|file| &file.set_aside)
    }

    fn namesakes(&self, file: &Path) -> impl Iterator<Item = (&RelPath, &Digest)> {
        self.subjects().iter().filter(move |(path, _)| path.as_ref().file_name() == file.file_name())
    }

    /// The subject that `file` is. It may have any name but another subject's.
    pub fn name_of(&self, file: &Path, digest: Digest) -> Option<&RelPath> {
        let is_it = |&(path, found): &(&RelPath, &Digest)| *found == digest && self.maker(path).is_some();
        let renamed = || self.subjects().iter().find(is_it).filter(|_| self.namesakes(file).next().is_none());
        self.namesakes(file).find(is_it).or_else(renamed).map(|(path, _)| path)
    }

    /// A subject that has the name of `file`, if none that has it has `digest`.
    pub fn other_hash(&self, file: &Path, digest: Digest) -> Option<(&RelPath, &Digest)> {
        self.namesakes(file).next().filter(|_| self.namesakes(file).all(|(_, found)| *found != digest))
    }
}

/// in-toto's libraries hold a predicate as a protobuf `Struct`, which writes 1 as 1.0. And a later hermetic may
/// number more parts of its contract, which signers need not agree on.
fn restore_numbers(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if let Some(Value::Object(labels)) =
                fields.get_mut("contract").filter(|contract| contract["sandbox"].is_number())
            {
                labels.retain(|name, number| {
                    KNOWN_LABELS.contains(&&name[..]) || !number.as_f64().is_some_and(|number| number > 0.0)
                });
            }
            fields.values_mut().for_each(restore_numbers);
        }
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
