//! Finding the checksums that a job's outputs hold, at any depth: a rewrite must not make one wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::OnceLock;

use super::tokens::{self, Algorithm, Token};
use crate::base::{Blob, Digest, Error, RelPath, Result};
use crate::formats::archive::error::{Abort, MAX_DEPTH, MAX_INDEX_BYTES, fatal};
use crate::formats::archive::handler::Content;
use crate::formats::archive::members::shown;
use crate::formats::archive::{ExpansionBudget, Format, Span};
use crate::store::Store;

const MAX_CHECKSUMS: usize = 2_000_000;

/// An index of those checksums. It is built only when the first file is about to change.
pub struct Checksums<'a> {
    store: &'a Store,
    outputs: &'a BTreeMap<RelPath, Blob>,
    index: OnceLock<Result<Index>>,
}

/// A place that holds a file's checksum.
pub struct Reference<'a> {
    pub output: &'a RelPath,
    /// The label of the file that holds the checksum: the output, or a file inside it.
    pub holder: &'a str,
    pub algorithm: Algorithm,
}

#[derive(Default)]
struct Index {
    /// Each checksum with its holder's index in `holders`, sorted.
    tokens: Vec<(Token, u32)>,
    holders: Vec<(RelPath, String)>,
    holder_bytes: u64,
    algorithms: BTreeSet<Algorithm>,
    /// Outputs that were not searched to their end.
    unfinished: BTreeSet<RelPath>,
}

impl<'a> Checksums<'a> {
    pub fn new(store: &'a Store, outputs: &'a BTreeMap<RelPath, Blob>) -> Self {
        Self { store, outputs, index: OnceLock::new() }
    }

    /// Everything that holds a checksum of `content`, whose SHA-256 is `digest`.
    pub fn references_to(&self, content: &Span, digest: Digest) -> io::Result<Vec<Reference<'_>>> {
        let index =
            self.index.get_or_init(|| self.search()).as_ref().map_err(|error| fatal(error.clone()))?;
        let mut references = Vec::new();
        for &algorithm in &index.algorithms {
            let wanted = match algorithm {
                Algorithm::Sha256 => tokens::token(digest.as_bytes()),
                _ => tokens::token(&algorithm.checksum(content)?),
            };
            let wanted = wanted.expect("it has its algorithm's length");
            let first = index.tokens.partition_point(|(token, _)| *token < wanted);
            for (_, holder) in index.tokens[first..].iter().take_while(|(token, _)| *token == wanted) {
                let (output, holder) = &index.holders[*holder as usize];
                references.push(Reference { output, holder, algorithm });
            }
        }
        Ok(references)
    }

    pub fn notices(&self) -> Vec<String> {
        let unfinished = self.index.get().into_iter().flatten().flat_map(|index| &index.unfinished);
        let notice = |path: &RelPath| {
            let path = shown(path.as_str().as_bytes());
            format!("`{path}` is too large to search to its end for checksums of the rewritten files")
        };
        unfinished.map(notice).collect()
    }

    fn search(&self) -> Result<Index> {
        let mut index = Index::default();
        for (output, &blob) in self.outputs {
            let name = output.as_str().as_bytes();
            let budget = ExpansionBudget::for_normalizing(self.store, blob.size);
            let mut search = Search { budget, output, index: &mut index };
            let searched = Span::of_blob(self.store, blob).and_then(|all| search.file("", name, &all, 0));
            match searched.as_ref().map_err(|error| (error, Abort::of(error))) {
                Ok(()) => {}
                Err((_, Some(Abort::OverBudget(_)))) => drop(index.unfinished.insert(output.clone())),
                Err((_, Some(Abort::Fatal(error)))) => return Err(error.clone()),
                Err((error, None)) => return Err(Error::machine(format!("cannot read {output}: {error}"))),
            }
        }
        index.tokens.sort_unstable();
        index.tokens.dedup();
        Ok(index)
    }
}

struct Search<'a> {
    budget: ExpansionBudget<'a>,
    output: &'a RelPath,
    index: &'a mut Index,
}

/// Drops the error of a damaged file, so that the search goes on with the next one.
fn ignore_damage(searched: io::Result<()>) -> io::Result<()> {
    searched.or_else(|error| if Abort::of(&error).is_some() { Err(error) } else { Ok(()) })
}

impl Search<'_> {
    fn add(&mut self, holder: &str, token: Token) {
        let index = &mut *self.index;
        if index.tokens.len() == MAX_CHECKSUMS || index.holder_bytes > MAX_INDEX_BYTES {
            if !index.unfinished.contains(self.output) {
                index.unfinished.insert(self.output.clone());
            }
            return;
        }
        if index.holders.last().is_none_or(|(output, last)| output != self.output || last != holder) {
            index.holders.push((self.output.clone(), holder.to_owned()));
            index.holder_bytes += holder.len() as u64;
        }
        index.tokens.push((token, index.holders.len() as u32 - 1));
        index.algorithms.insert(token.0);
    }

    /// Makes a member's label, and searches its name: some files are named after their checksum.
    fn label(&mut self, outer: &str, name: &[u8]) -> String {
        let label = if outer.is_empty() { shown(name) } else { format!("{outer}!/{}", shown(name)) };
        tokens::scan_bytes(name, &mut |token| self.add(&label, token));
        label
    }

    fn file(&mut self, outer: &str, name: &[u8], content: &Span, depth: usize) -> io::Result<()> {
        let label = self.label(outer, name);
        match Format::of(name, content)? {
            Some(format) => ignore_damage(self.archive(&label, format, content, depth)),
            None => self.scan(&label, content.reader()),
        }
    }

    fn stream(&mut self, label: &str, stream: impl Read, depth: usize) -> io::Result<()> {
        match Format::of_stream(b"", stream)? {
            (Some(format), mut stream) => {
                // Padding after a gzip stream reads as damage; what came before it still counts.
                let mut spool = self.budget.spool();
                ignore_damage(io::copy(&mut stream, &mut spool).map(drop))?;
                drop(stream);
                self.archive(label, format, &spool.finish()?, depth)
            }
            (None, stream) => self.scan(label, stream),
        }
    }

    fn archive(&mut self, label: &str, format: Format, content: &Span, depth: usize) -> io::Result<()> {
        if depth == MAX_DEPTH {
            return Ok(());
        }
        let searched = format.handler.search(content, &self.budget.clone(), &mut |part| match part {
            Content::Raw(bytes) => self.scan(label, bytes.reader()),
            Content::Member(name, bytes) => self.file(label, name, bytes, depth + 1),
            Content::CompressedMember(name, stream) => {
                let label = self.label(label, name);
                ignore_damage(self.stream(&label, stream, depth + 1))
            }
            Content::Payload(stream) => self.stream(label, stream, depth + 1),
        });
        match searched {
            // A file that cannot be parsed is searched as plain bytes.
            Err(error) if Abort::of(&error).is_none() => self.scan(label, content.reader()),
            other => other,
        }
    }

    fn scan(&mut self, label: &str, bytes: impl Read) -> io::Result<()> {
        tokens::scan(bytes, &mut |token| self.add(label, token))
    }
}
