//! Rewriting a job's outputs so that equal content gives equal bytes. `archive` has each format's rules.
//!
//! Every byte that is written, and every decision to leave a file alone, belongs to version 1 of
//! `contract::Versions::normalize`. Normalising a file a second time changes nothing.

mod checksums;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use rayon::prelude::*;

use self::checksums::Checksums;
use super::archive::error::{Abort, MAX_DEPTH, fatal, unsupported};
use super::archive::handler::{Input, Pass};
use super::archive::members::{Siblings, shown};
use super::archive::{ExpansionBudget, Format, Span};
use crate::base::{Blob, Cause, Error, RelPath, Result};
use crate::model::normalized::{Change, Report, Rewrite};
use crate::store::Store;

/// How many skipped files are named for one output.
const MAX_NOTICES: usize = 20;

struct Outcome {
    rewritten: Option<(Rewrite, Blob)>,
    notices: Vec<String>,
}

struct OutputPass<'a> {
    budget: ExpansionBudget<'a>,
    checksums: &'a Checksums<'a>,
    path: &'a RelPath,
    blob: Blob,
    /// The current file, as `output!/member!/member`.
    label: String,
    depth: usize,
    /// Whether the output turned out to be a compressed tar.
    holds_tar: bool,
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
pub fn outputs(store: &Store, files: &mut BTreeMap<RelPath, Blob>) -> Result<Report> {
    let checksums = Checksums::new(store, files);
    let siblings = Siblings::new(files.keys().map(|path| (path.as_str().as_bytes(), None)));
    // Collected before any error is raised, so that the same one is reported every time.
    let outcomes: Vec<_> =
        files.par_iter().map(|(path, &blob)| output(store, &checksums, path, blob, &siblings)).collect();
    let outcomes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;

    let mut report = Report { rewrites: Vec::new(), notices: checksums.notices() };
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
fn output(
    store: &Store,
    checksums: &Checksums,
    path: &RelPath,
    blob: Blob,
    outputs: &Siblings,
) -> Result<Outcome> {
    let mut pass = OutputPass {
        budget: ExpansionBudget::for_normalizing(store, blob.size),
        checksums,
        path,
        blob,
        label: shown(path.as_str().as_bytes()),
        depth: 0,
        holds_tar: false,
        changed: BTreeSet::new(),
        skipped: 0,
        notices: Vec::new(),
    };
    let rewritten = pass.output(outputs).map_err(|error| match Abort::of(&error) {
        Some(Abort::Fatal(error)) => error.clone(),
        _ => Error::machine(format!("cannot normalise {path}: {error}")),
    })?;
    if pass.skipped > MAX_NOTICES {
        let more = pass.skipped - MAX_NOTICES;
        pass.notices.push(format!("{more} more files in `{}` were left as they are", pass.label));
    }
    Ok(Outcome { rewritten, notices: pass.notices })
}

impl<'a> Pass<'a> for OutputPass<'a> {
    fn budget(&self) -> &ExpansionBudget<'a> {
        &self.budget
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
        let outer = self.label.len();
        self.label = format!("{}!/{}", self.label, shown(member.name));
        let normal = self.rewrite_or_skip(format, member);
        self.label.truncate(outer);
        Ok(normal?.map(|normal| normal.content))
    }

    fn payload(&mut self, content: &Span) -> io::Result<Span> {
        let Some(format) = Format::of(b"", content)? else { return Ok(content.clone()) };
        self.holds_tar |= self.depth == 1 && format.name == "tar";
        Ok(self.rewrite(format, Input { name: b"", content, siblings: &Siblings::default() })?.content)
    }
}

impl OutputPass<'_> {
    fn output(&mut self, siblings: &Siblings) -> io::Result<Option<(Rewrite, Blob)>> {
        let name = self.path.as_str().as_bytes();
        let content = &Span::of_blob(self.budget.store, self.blob)?;
        let Some(format) = Format::of(name, content)? else {
            if let Some(expected) = Format::of_extension(name) {
                self.skip(expected, &io::Error::other("it does not start like one"));
            }
            return Ok(None);
        };
        let normal = self.rewrite_or_skip(format, Input { name, content, siblings })?;
        let Some(Normal { content, differs: Some(after) }) = normal else { return Ok(None) };
        content.store(self.budget.store, after)?;
        let format = if self.holds_tar { format!("tar.{}", format.name) } else { format.name.to_owned() };
        self.note(Change::Encoding, self.changed.is_empty());
        let changed = std::mem::take(&mut self.changed);
        Ok(Some((Rewrite { path: self.path.clone(), format, before: self.blob, changed }, after)))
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
            self.check_unreferenced(file.content, before)?;
        }
        Ok(Normal { content, differs: (before != after).then_some(after) })
    }

    /// Fails if an output holds a checksum of `input`, which a rewrite would make wrong. If the checksum
    /// is in this same output the file is only skipped; if it is in another, the step fails.
    fn check_unreferenced(&self, input: &Span, before: Blob) -> io::Result<()> {
        let references = self.checksums.references_to(input, before.digest)?;
        if let Some(own) = references.iter().find(|reference| reference.output == self.path) {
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
