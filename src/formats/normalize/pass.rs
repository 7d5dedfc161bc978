//! The descent through one output: what is rewritten, what is left, and what is said about it.

use std::collections::BTreeSet;
use std::io;

use super::checksums::Checksums;
use super::members::{Siblings, shown};
use super::{Change, Rewrite, ar, compressed, pyc, room_for, tar, zip};
use crate::base::{Blob, Cause, Error, RelPath, Result};
use crate::formats::archive::halt::{Halt, damaged, fault, leave, reason};
use crate::formats::archive::{ExpansionBudget, Format, MAX_DEPTH, Span};
use crate::store::Store;

/// For one output.
const MAX_NOTICES: usize = 20;

#[derive(Default)]
pub struct Outcome {
    pub rewritten: Option<(Rewrite, Blob)>,
    pub notices: Vec<String>,
}

pub struct Pass<'a> {
    pub room: ExpansionBudget<'a>,
    checksums: &'a Checksums<'a>,
    path: &'a RelPath,
    blob: Blob,
    /// The file in hand, as `output!/member!/member`.
    label: String,
    depth: usize,
    /// The formats that were rewritten, each before the one that holds it.
    formats: Vec<Format>,
    changed: BTreeSet<Change>,
    /// How many files were left, and the notices of the first ones.
    left: usize,
    notices: Vec<String>,
}

/// A file's normal form, and its digest unless that is known to be the file's own.
struct Normal {
    content: Span,
    differs: Option<Blob>,
}

impl<'a> Pass<'a> {
    pub fn new(store: &'a Store, checksums: &'a Checksums<'a>, path: &'a RelPath, blob: Blob) -> Self {
        Self {
            room: room_for(store, blob),
            checksums,
            path,
            blob,
            label: shown(path.as_str().as_bytes()),
            depth: 0,
            formats: Vec::new(),
            changed: BTreeSet::new(),
            left: 0,
            notices: Vec::new(),
        }
    }

    pub fn run(mut self, outputs: &Siblings) -> Result<Outcome> {
        let rewritten = self.output(outputs).map_err(|error| match Halt::of(&error) {
            Some(Halt::Fault(error)) => error.clone(),
            _ => Error::machine(format!("cannot normalise {}: {error}", self.path)),
        })?;
        if self.left > MAX_NOTICES {
            let more = self.left - MAX_NOTICES;
            self.notices.push(format!("{more} more files in `{}` were left as they are", self.label));
        }
        Ok(Outcome { rewritten, notices: self.notices })
    }

    fn output(&mut self, outputs: &Siblings) -> io::Result<Option<(Rewrite, Blob)>> {
        let name = self.path.as_str().as_bytes();
        let content = Span::of_blob(self.room.store, self.blob)?;
        let Some(format) = Format::of(name, &content)? else {
            if let Some(promised) = Format::promised_by(name) {
                self.left(&reason(&damaged::<()>("it does not start like one").unwrap_err(), promised));
            }
            return Ok(None);
        };
        let Some(Normal { content, differs: Some(after) }) = self.attempt(name, format, &content, outputs)?
        else {
            return Ok(None);
        };
        content.store(self.room.store, after)?;
        let format = match self.formats[..] {
            [.., Format::Tar, Format::Compressed(_)] => format!("tar.{format}"),
            _ => format.to_string(),
        };
        if self.changed.is_empty() {
            self.changed.insert(Change::Encoding);
        }
        let changed = std::mem::take(&mut self.changed);
        Ok(Some((Rewrite { path: self.path.clone(), format, before: self.blob, changed }, after)))
    }

    /// The normal form of an archive's member, or `None` if it is to be copied as it is.
    pub fn member(
        &mut self,
        name: &[u8],
        format: Format,
        content: &Span,
        siblings: &Siblings,
    ) -> io::Result<Option<Span>> {
        let outer = self.label.len();
        self.label = format!("{}!/{}", self.label, shown(name));
        let normal = self.attempt(name, format, content, siblings);
        self.label.truncate(outer);
        Ok(normal?.map(|normal| normal.content))
    }

    /// The normal form of what a compressed file holds. If that must be left, so must the file.
    pub fn payload(&mut self, format: Format, content: &Span) -> io::Result<Span> {
        Ok(self.rewrite(format, content, None)?.content)
    }

    pub fn note(&mut self, change: Change, happened: bool) {
        if happened {
            self.changed.insert(change);
        }
    }

    fn left(&mut self, reason: &str) {
        self.left += 1;
        if self.left <= MAX_NOTICES {
            self.notices.push(format!("`{}` was left as it is, because {reason}", self.label));
        }
    }

    /// Turns a reason to leave the file into a notice, and forgets what was done inside it.
    fn attempt(
        &mut self,
        name: &[u8],
        format: Format,
        content: &Span,
        siblings: &Siblings,
    ) -> io::Result<Option<Normal>> {
        let (changed, left) = (self.changed.clone(), self.left);
        let source_time = (format == Format::Pyc).then(|| siblings.time_of(&pyc::source_of(name))).flatten();
        let error = match siblings.signature_of(name) {
            Some(signature) => leave(format!("`{}` signs it", shown(&signature))),
            None => self.rewrite(format, content, source_time),
        };
        let error = match error {
            Ok(normal) => return Ok(Some(normal)),
            Err(error) => error,
        };
        match Halt::of(&error) {
            Some(Halt::Fault(_)) => return Err(error),
            Some(Halt::Expansion(_)) if self.depth > 0 => return Err(error),
            _ => {}
        }
        (self.changed, self.left) = (changed, left);
        self.notices.truncate(left);
        self.left(&reason(&error, format));
        Ok(None)
    }

    fn rewrite(&mut self, format: Format, input: &Span, source_time: Option<i64>) -> io::Result<Normal> {
        if self.depth == MAX_DEPTH {
            return leave(format!("it lies more than {MAX_DEPTH} archives deep"));
        }
        self.depth += 1;
        self.formats.clear();
        let content = match format {
            Format::Zip => zip::normalize(self, input),
            Format::Tar => tar::normalize(self, input),
            Format::Ar => ar::normalize(self, input),
            Format::Pyc => pyc::normalize(self, input, source_time),
            Format::Compressed(codec) => compressed::normalize(self, input, codec),
        };
        self.depth -= 1;
        self.formats.push(format);
        let content = content?;
        if content.is(input) {
            return Ok(Normal { content, differs: None });
        }
        let (before, after) = (Blob::read(input.reader())?, Blob::read(content.reader())?);
        if self.depth == 0 {
            self.room.store.check_blob(self.blob.digest, before.digest).map_err(fault)?;
        }
        if before == after {
            return Ok(Normal { content, differs: None });
        }
        self.check_unclaimed(input, before)?;
        Ok(Normal { content, differs: Some(after) })
    }

    /// A checksum in the same output pins the file. One elsewhere would be shipped stale.
    fn check_unclaimed(&self, input: &Span, before: Blob) -> io::Result<()> {
        let claims = self.checksums.claims(input, before.digest)?;
        let own = claims.iter().find(|claim| claim.output == self.path);
        match (own, claims.first()) {
            (Some(claim), _) => leave(format!("`{}` holds its {} checksum", claim.holder, claim.algorithm)),
            (None, Some(claim)) => Err(fault(
                Error::step(format!(
                    "`{}` holds the {} checksum that `{}` had before it was normalised",
                    claim.holder, claim.algorithm, self.label
                ))
                .because(Cause::StepFailed)
                .hint("compute the checksum in a later step that `needs` this one; it sees the final bytes")
                .hint("or set `normalize = false` in this step"),
            )),
            (None, None) => Ok(()),
        }
    }
}
