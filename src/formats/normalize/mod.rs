//! Rewriting a job's outputs so that equal content gives equal bytes. `archive` has each format's rules.
//!
//! Every byte that is written, and every decision to leave a file alone, belongs to
//! `contract::Versions::normalize`. Normalising a file a second time changes nothing.

mod checksums;
mod given;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::Arc;

use rayon::prelude::*;

use self::checksums::{Checksums, Reference};
use self::given::Given;
use super::archive::error::{Abort, MAX_DEPTH, fatal, unsupported};
use super::archive::handler::{Input, Pass};
use super::archive::members::{Mtime, Siblings, components, ends_in, shown};
use super::archive::{ExpansionBudget, Format, Span};
use crate::base::{Blob, Cause, Error, RelPath, Result};
use crate::model::Tree;
use crate::model::normalized::{Change, Report, Rewrite};
use crate::store::Store;

/// How many skipped files are named for one output.
const MAX_NOTICES: usize = 20;

/// Folders of test data, whose tests may look at every byte.
const TEST_FOLDERS: [&str; 6] =
    ["testdata", "test-data", "test_data", "fixtures", "__fixtures__", "test-fixtures"];

/// What dpkg's tools write beside the files that they pack, with the checksum of each.
const DEBIAN_LISTS: [&str; 3] = [".changes", ".buildinfo", ".dsc"];

/// What the normalisers must know of the job whose outputs they rewrite.
pub struct Job<'a> {
    pub epoch: u64,
    /// Its source, and the outputs of the steps that it needs.
    pub inputs: &'a [Arc<Tree>],
    /// The time at which an output was last modified.
    pub modified: &'a dyn Fn(&RelPath) -> Option<i64>,
}

/// What the work on all of a job's outputs shares.
struct Shared<'a> {
    store: &'a Store,
    checksums: Checksums<'a>,
    given: Given<'a>,
    outputs: Siblings<'a>,
}

struct Outcome {
    rewritten: Option<(Rewrite, Blob)>,
    notices: Vec<String>,
}

struct OutputPass<'a> {
    budget: ExpansionBudget<'a>,
    shared: &'a Shared<'a>,
    path: &'a RelPath,
    blob: Blob,
    /// The current file, as `output!/member!/member`.
    label: String,
    depth: usize,
    /// Whether this pass only finds out if the output is normal but for its members, which it copies.
    is_trial: bool,
    /// The format of what the output holds, if it turned out to be a compressed tar or cpio.
    holds: Option<&'static str>,
    has_cpio: bool,
    changed: BTreeSet<Change>,
    /// How many files were skipped. Only the first ones get a notice.
    skipped: usize,
    notices: Vec<String>,
}

/// A file's normal form.
struct Normal {
    content: Span,
    /// The digest and size of `content`, if it differs from the original.
    differs: Option<Blob>,
}

/// Normalises a job's outputs, which are in `store`: each rewritten one is stored and its entry replaced.
pub fn outputs(store: &Store, job: &Job, files: &mut BTreeMap<RelPath, Blob>) -> Result<Report> {
    let given = Given::new(job.inputs);
    // Only compiled Python depends on an output's time. A source that was given has not been edited.
    let has_compiled = files.keys().any(|path| ends_in(path.as_str().as_bytes(), &[".pyc", ".pyo"]));
    let times = files.iter().map(|(path, &blob)| {
        let matters = has_compiled && path.as_str().ends_with(".py") && !given.has(blob);
        (path.as_str().as_bytes(), matters.then(|| (job.modified)(path)).flatten().map(Mtime::OnDisk))
    });
    let outputs = Siblings::new(job.epoch as i64, times);
    let shared = Shared { store, checksums: Checksums::new(store, files), given, outputs };
    // Collected before any error is raised, so that the same one is reported every time.
    let outcomes: Vec<_> = files.par_iter().map(|(path, &blob)| output(&shared, path, blob)).collect();
    let outcomes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;

    let mut report = Report { rewrites: Vec::new(), notices: shared.checksums.notices() };
    for outcome in outcomes {
        report.notices.extend(outcome.notices);
        if let Some((rewrite, after)) = outcome.rewritten {
            files.insert(rewrite.path.clone(), after);
            report.rewrites.push(rewrite);
        }
    }
    Ok(report)
}

/// Normalises the output at `path`, one of a job's `outputs`, and stores the result.
fn output(shared: &Shared, path: &RelPath, blob: Blob) -> Result<Outcome> {
    let mut pass = OutputPass::new(shared, path, blob);
    let rewritten = pass.output().map_err(|error| match Abort::of(&error) {
        Some(Abort::Fatal(error)) => error.clone(),
        _ => Error::machine(format!("cannot normalise {path}: {error}")),
    })?;
    if pass.skipped > MAX_NOTICES {
        let more = pass.skipped - MAX_NOTICES;
        pass.notices.push(format!("{more} more files in `{}` were left as they are", pass.label));
    }
    Ok(Outcome { rewritten, notices: pass.notices })
}

fn is_test_data(name: &[u8]) -> bool {
    let folder = &name[..memchr::memrchr(b'/', name).unwrap_or(0)];
    components(folder).any(|part| TEST_FOLDERS.iter().any(|test| test.as_bytes() == part))
}

/// `false` in place of an error that is about the file, which a rewrite will meet again and report.
fn false_if_unreadable(answer: io::Result<bool>) -> io::Result<bool> {
    answer.or_else(
        |error| if matches!(Abort::of(&error), Some(Abort::Fatal(_))) { Err(error) } else { Ok(false) },
    )
}

impl<'a> Pass<'a> for OutputPass<'a> {
    fn budget(&self) -> &ExpansionBudget<'a> {
        &self.budget
    }

    fn epoch(&self) -> i64 {
        self.shared.outputs.epoch
    }

    fn was_given(&self, content: &Span) -> io::Result<bool> {
        self.shared.given.has_content(content)
    }

    fn check_unreferenced(&self, part: &Span) -> io::Result<()> {
        self.check_blob_unreferenced(part, Blob::read(part.reader())?)
    }

    fn note(&mut self, change: Change, happened: bool) {
        if happened {
            self.changed.insert(change);
        }
    }

    fn extract_if_known(&self, name: &[u8], stream: &mut dyn Read) -> io::Result<Option<Span>> {
        let (format, stream) = Format::of_stream(name, stream)?;
        format.map(|_| self.budget.read_all(stream)).transpose()
    }

    fn member(&mut self, member: Input) -> io::Result<Option<Span>> {
        let Some(format) = Format::of(member.name, member.content)? else { return Ok(None) };
        let may_stay = !false_if_unreadable(format.handler.must_follow_siblings(member))?;
        // A file that the job was given is the same in every run.
        if may_stay && (self.is_trial || self.was_given(member.content)?) {
            return Ok(None);
        }
        let outer = self.label.len();
        self.label = format!("{}!/{}", self.label, shown(member.name));
        let normal = if may_stay && is_test_data(member.name) {
            self.skip(format, &unsupported("it is in a folder of test data"));
            Ok(None)
        } else {
            self.rewrite_or_skip(format, member)
        };
        self.label.truncate(outer);
        Ok(normal?.map(|normal| normal.content))
    }

    fn payload(&mut self, content: &Span) -> io::Result<Span> {
        let Some(format) = Format::of(b"", content)? else { return Ok(content.clone()) };
        if self.depth == 1 && matches!(format.name, "tar" | "cpio") {
            self.holds = Some(format.name);
        }
        let siblings = &Siblings::new(self.epoch(), std::iter::empty());
        Ok(self.rewrite(format, Input { name: b"", content, siblings })?.content)
    }
}

impl<'a> OutputPass<'a> {
    fn new(shared: &'a Shared<'a>, path: &'a RelPath, blob: Blob) -> Self {
        Self {
            budget: ExpansionBudget::for_normalizing(shared.store, blob.size),
            shared,
            path,
            blob,
            label: shown(path.as_str().as_bytes()),
            depth: 0,
            is_trial: false,
            holds: None,
            has_cpio: false,
            changed: BTreeSet::new(),
            skipped: 0,
            notices: Vec::new(),
        }
    }

    fn output(&mut self) -> io::Result<Option<(Rewrite, Blob)>> {
        let name = self.path.as_str().as_bytes();
        let content = &Span::of_blob(self.budget.store, self.blob)?;
        let Some(format) = Format::of(name, content)? else {
            if let Some(expected) = Format::of_extension(name) {
                self.skip(expected, &io::Error::other("it does not start like one"));
            }
            return Ok(None);
        };
        let file = Input { name, content, siblings: &self.shared.outputs };
        if self.shared.given.has(self.blob) && self.is_passed_on(format, file)? {
            return Ok(None);
        }
        let normal = self.rewrite_or_skip(format, file)?;
        let Some(Normal { content, differs: Some(after) }) = normal else { return Ok(None) };
        content.store(self.budget.store, after)?;
        let format =
            self.holds.map_or_else(|| format.name.to_owned(), |inner| format!("{inner}.{}", format.name));
        self.note(Change::Encoding, self.changed.is_empty());
        let changed = std::mem::take(&mut self.changed);
        Ok(Some((Rewrite { path: self.path.clone(), format, before: self.blob, changed }, after)))
    }

    /// Whether an output that the job was given stays as it is: it is test data, or it is normal but for
    /// its members. The step that made it left those for a reason, which this one may not see.
    fn is_passed_on(&self, format: Format, file: Input) -> io::Result<bool> {
        if is_test_data(file.name) && !false_if_unreadable(format.handler.must_follow_siblings(file))? {
            return Ok(true);
        }
        let mut trial = Self { is_trial: true, depth: 1, ..Self::new(self.shared, self.path, self.blob) };
        let normal = format.handler.normalize(&mut trial, file);
        false_if_unreadable(
            normal.and_then(|normal| Ok(normal.is_same_view(file.content) || normal.same(file.content)?)),
        )
    }

    /// Records that the current file stays as it is, because reading it as `format` gave `error`.
    fn skip(&mut self, format: Format, error: &io::Error) {
        let reason = match error.kind() == io::ErrorKind::Unsupported || Abort::of(error).is_some() {
            true => error.to_string(),
            false => format!("it is not a valid {} file: {error}", format.name),
        };
        self.skipped += 1;
        if self.skipped <= MAX_NOTICES {
            self.notices.push(format!("`{}` was left as it is, because {reason}", self.label));
        }
    }

    /// `None` if the file is skipped. The changes and notices from inside it are then forgotten.
    fn rewrite_or_skip(&mut self, format: Format, file: Input) -> io::Result<Option<Normal>> {
        let (changed, skipped) = (self.changed.clone(), self.skipped);
        let normal = match file.siblings.signature_of(file.name) {
            Some(signature) => Err(unsupported(format!("`{}` signs it", shown(&signature)))),
            None => self.rewrite(format, file),
        };
        normal.map(Some).or_else(|error| match Abort::of(&error) {
            Some(Abort::Fatal(_)) => Err(error),
            Some(Abort::OverBudget(_)) if self.depth > 0 => Err(error),
            _ => {
                (self.changed, self.skipped) = (changed, skipped);
                self.notices.truncate(skipped);
                self.skip(format, &error);
                Ok(None)
            }
        })
    }

    fn rewrite(&mut self, format: Format, file: Input) -> io::Result<Normal> {
        if self.depth == MAX_DEPTH {
            return Err(unsupported(format!("it lies more than {MAX_DEPTH} archives deep")));
        }
        self.has_cpio |= format.name == "cpio";
        self.depth += 1;
        let content = format.handler.normalize(self, file);
        self.depth -= 1;
        let content = content?;
        if content.is_same_view(file.content) {
            return Ok(Normal { content, differs: None });
        }
        let (before, after) = (Blob::read(file.content.reader())?, Blob::read(content.reader())?);
        if self.depth == 0 {
            self.budget.store.check_blob(self.blob.digest, before.digest).map_err(fatal)?;
        }
        if before != after {
            self.check_blob_unreferenced(file.content, before)?;
        }
        Ok(Normal { content, differs: (before != after).then_some(after) })
    }

    /// Fails if an output holds a checksum of `input`, which a rewrite would make wrong. If the checksum
    /// is in this same output the file is only skipped; if it is in another, the step fails, unless that is
    /// how such files are always made: an initramfs beside its sums, or a Debian upload.
    fn check_blob_unreferenced(&self, input: &Span, before: Blob) -> io::Result<()> {
        if self.is_trial {
            return Ok(());
        }
        let references = self.shared.checksums.references_to(input, before.digest)?;
        let only_skips = |reference: &&Reference| {
            reference.output == self.path
                || self.has_cpio
                || ends_in(reference.holder.as_bytes(), &DEBIAN_LISTS)
        };
        if let Some(own) = references.iter().find(only_skips) {
            return Err(unsupported(format!("`{}` holds its {} checksum", own.holder, own.algorithm)));
        }
        let Some(other) = references.first() else { return Ok(()) };
        let error = Error::step(format!(
            "`{}` holds the {} checksum that `{}` had before it was normalised",
            other.holder, other.algorithm, self.label
        ))
        .because(Cause::StepFailed)
        .hint("compute the checksum in a later step that `needs` this one; it sees the final bytes")
        .hint("or set `normalize = false` in this step");
        Err(fatal(error))
    }
}
