//! Finding the artifacts that a build was given, and did not make.
//!
//! An archive is known by its members' bytes, since normalising or repacking changes its own.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Blob, Digest, RelPath, Result, printable};
use crate::formats::archive::Format;
use crate::formats::diff::{self, Part};
use crate::model::{JobId, Leaf, Receipt, Tree};
use crate::source::Project;
use crate::store::Store;

/// Archives that have none of the formats' own extensions.
const MORE_ARCHIVES: [&str; 6] = [".a", ".rpm", ".conda", ".crate", ".txz", ".cpio"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Copied {
    pub path: RelPath,
    /// The program inside it that was copied; `None` if it is the artifact itself.
    pub member: Option<String>,
    pub from: Giver,
    /// The file that has the same bytes.
    pub original: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Giver {
    Source,
    Dependency,
    Network,
}

impl fmt::Display for Copied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, member, from, original } = self;
        let what = member.as_ref().map_or_else(|| path.to_string(), |member| format!("{path} > {member}"));
        f.write_str(&printable(&match from {
            Giver::Source => format!("{what} is the source file {original}"),
            Giver::Dependency => format!("{what} is the dependency's file {original}"),
            Giver::Network if *original == what => format!("{what} comes from a step with a network"),
            Giver::Network => format!("{what} is {original}, from a step with a network"),
        }))
    }
}

/// Files that a job has without making them.
pub struct GivenTree {
    pub job: JobId,
    pub from: Giver,
    pub tree: Arc<Tree>,
}

/// What tells a file from others.
struct Marks {
    /// Of all that it holds, in any order. `None` if that is nothing.
    content: Option<Digest>,
    /// The programs and libraries inside it, each with its place.
    programs: Vec<(Digest, String)>,
}

impl Marks {
    /// A file that is no archive, or is not there, holds only itself.
    fn of(store: &Store, digest: Digest, file: &Path) -> Result<Self> {
        if !file.is_file() || !diff::is_archive(file)? {
            return Ok(Self { content: Some(digest), programs: Vec::new() });
        }
        let (mut held, mut programs, mut program) = (BTreeSet::new(), Vec::new(), None::<Vec<String>>);
        diff::walk(store, file, "", &mut |at, part| {
            let is_in_program =
                program.as_ref().is_some_and(|program| at.len() > program.len() && at.starts_with(program));
            // A wheel's RECORD is sorted and renewed when the wheel is normalised.
            let is_record = at.last().is_some_and(|name| name.ends_with(".dist-info/RECORD"));
            match part {
                Part::Program(bytes) => {
                    let found = Blob::read(bytes.reader())?.digest;
                    if found != digest && !is_in_program {
                        programs.push((found, at[1..].join(" > ")));
                        held.insert(found);
                        program = Some(at.to_vec());
                    }
                }
                Part::Bytes(bytes) if bytes.len() > 0 && !is_in_program && !is_record => {
                    held.insert(Blob::read(bytes.reader())?.digest);
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(Self { content: (!held.is_empty()).then(|| Digest::of_json(&held)), programs })
    }
}

/// The files that each job of a receipt was given, itself or through the jobs that it needs.
pub struct Given<'a> {
    store: &'a Store,
    /// One for each distinct tree: a name for each digest of a file, of an archive's content or of a program in one.
    indexes: Vec<(Giver, HashMap<Digest, String>)>,
    reach: HashMap<&'a RelPath, BTreeSet<usize>>,
}

impl<'a> Given<'a> {
    pub fn new(
        store: &'a Store,
        project: &'a Project,
        trees: &[GivenTree],
        receipt: &Receipt,
    ) -> Result<Self> {
        let (plan, mut indexes, mut known, mut opened) =
            (&project.plan, Vec::new(), HashMap::new(), HashMap::new());
        let mut reach = vec![BTreeSet::new(); plan.jobs.len()];
        let mut add = |from, files: &mut dyn Iterator<Item = (RelPath, Leaf)>| {
            let mut index = HashMap::new();
            for (path, Blob { digest, .. }) in
                files.filter_map(|(path, leaf)| Some((path, leaf.blob().filter(|blob| blob.size > 0)?)))
            {
                let name = path.as_str();
                index.entry(digest).or_insert_with(|| name.to_owned());
                let is_archive = Format::of_extension(name.as_bytes()).is_some()
                    || MORE_ARCHIVES.iter().any(|end| name.ends_with(end));
                // The wheels that a project depends on can take gigabytes.
                if !is_archive || from == Giver::Dependency {
                    continue;
                }
                let own = Some(project.root.join(&path)).filter(|own| from == Giver::Source && own.is_file());
                let marks = match opened.entry(digest) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(Marks::of(store, digest, &own.unwrap_or_else(|| store.blob_path(digest)))?)
                    }
                };
                let programs = marks.programs.iter().map(|(digest, at)| (*digest, inside(name, at)));
                for (digest, name) in programs.chain(marks.content.map(|digest| (digest, name.to_owned()))) {
                    index.entry(digest).or_insert(name);
                }
            }
            indexes.push((from, index));
            Ok::<_, crate::base::Error>(indexes.len() - 1)
        };
        for GivenTree { job, from, tree } in trees {
            reach[*job].insert(match known.entry(tree.id()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(add(*from, &mut tree.listing().into_iter())?),
            });
        }
        let recorded: HashMap<_, _> = receipt.jobs.iter().map(|job| (&job.name, job)).collect();
        for (id, job) in plan.jobs.iter().enumerate() {
            if let Some(online) = recorded.get(&job.name).filter(|_| job.network) {
                let mut files = online.made().iter().map(|file| (file.path.clone(), file.leaf.clone()));
                reach[id].insert(add(Giver::Network, &mut files)?);
            }
            let inherited = Vec::from_iter(job.needs.iter().flat_map(|need| &reach[need.job]).copied());
            reach[id].extend(inherited);
        }
        Ok(Self { store, indexes, reach: plan.jobs.iter().map(|job| &job.name).zip(reach).collect() })
    }

    /// What is copied in the file that `job` made at `path`, whose bytes are at `file`.
    pub fn copies(&self, job: &RelPath, path: &RelPath, digest: Digest, file: &Path) -> Result<Vec<Copied>> {
        let find = |digest: Digest, member: Option<String>| {
            self.reach.get(job)?.iter().find_map(|&index| {
                let (from, files) = &self.indexes[index];
                let original = files.get(&digest)?.clone();
                Some(Copied { path: path.clone(), member: member.clone(), from: *from, original })
            })
        };
        if let Some(whole) = find(digest, None) {
            return Ok(vec![whole]);
        }
        let Marks { content, programs } = Marks::of(self.store, digest, file)?;
        Ok(match content.and_then(|content| find(content, None)) {
            Some(whole) => vec![whole],
            None => programs
                .into_iter()
                .filter_map(|(digest, at)| find(digest, Some(at).filter(|at| !at.is_empty())))
                .collect(),
        })
    }
}

/// What a compressed file holds has no name of its own.
fn inside(archive: &str, at: &str) -> String {
    if at.is_empty() { archive.to_owned() } else { format!("{archive} > {at}") }
}
