//! The checksums that a job's outputs hold, at any depth, which a rewrite would make stale.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::OnceLock;

use super::members::shown;
use super::tokens::{self, Algorithm, Token};
use super::zip::is_record;
use super::{compressed, room_for};
use crate::base::{Blob, Digest, Error, RelPath, Result};
use crate::formats::archive::halt::{Halt, fault};
use crate::formats::archive::{ExpansionBudget, Format, MAX_DEPTH, MAX_INDEX_BYTES, Span, ar, tar, zip};
use crate::store::Store;

const MAX_CHECKSUMS: usize = 2_000_000;

/// The outputs are read only when a first file is about to change.
pub struct Checksums<'a> {
    store: &'a Store,
    outputs: &'a BTreeMap<RelPath, Blob>,
    index: OnceLock<Result<Index>>,
}

pub struct Claim<'a> {
    pub output: &'a RelPath,
    /// The output, or the file inside it.
    pub holder: &'a str,
    pub algorithm: Algorithm,
}

#[derive(Default)]
struct Index {
    /// Sorted; the numbers index `holders`.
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
    pub fn claims(&self, content: &Span, digest: Digest) -> io::Result<Vec<Claim<'_>>> {
        let index =
            self.index.get_or_init(|| self.search()).as_ref().map_err(|error| fault(error.clone()))?;
        let mut claims = Vec::new();
        for &algorithm in &index.algorithms {
            let wanted = match algorithm {
                Algorithm::Sha256 => tokens::token(digest.as_bytes()),
                _ => tokens::token(&algorithm.checksum(content)?),
            };
            let wanted = wanted.expect("it has its algorithm's length");
            let first = index.tokens.partition_point(|(token, _)| *token < wanted);
            for (_, holder) in index.tokens[first..].iter().take_while(|(token, _)| *token == wanted) {
                let (output, holder) = &index.holders[*holder as usize];
                claims.push(Claim { output, holder, algorithm });
            }
        }
        Ok(claims)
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
            let mut search = Search { room: room_for(self.store, blob), output, index: &mut index };
            let searched = Span::of_blob(self.store, blob).and_then(|all| search.file("", name, &all, 0));
            match searched.as_ref().map_err(|error| (error, Halt::of(error))) {
                Ok(()) => {}
                Err((_, Some(Halt::Expansion(_)))) => drop(index.unfinished.insert(output.clone())),
                Err((_, Some(Halt::Fault(error)))) => return Err(error.clone()),
                Err((error, None)) => return Err(Error::machine(format!("cannot read {output}: {error}"))),
            }
        }
        index.tokens.sort_unstable();
        index.tokens.dedup();
        Ok(index)
    }
}

struct Search<'a> {
    room: ExpansionBudget<'a>,
    output: &'a RelPath,
    index: &'a mut Index,
}

/// Damage ends the search of one file only.
fn past_damage(searched: io::Result<()>) -> io::Result<()> {
    searched.or_else(|error| if Halt::of(&error).is_some() { Err(error) } else { Ok(()) })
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

    /// A name counts too: some files are named after their content.
    fn label(&mut self, outer: &str, name: &[u8]) -> String {
        let label = if outer.is_empty() { shown(name) } else { format!("{outer}!/{}", shown(name)) };
        tokens::scan_bytes(name, &mut |token| self.add(&label, token));
        label
    }

    fn file(&mut self, outer: &str, name: &[u8], content: &Span, depth: usize) -> io::Result<()> {
        let label = self.label(outer, name);
        match Format::of(name, content)? {
            Some(format) => past_damage(self.archive(&label, format, content, depth)),
            None => tokens::scan(content.reader(), &mut |token| self.add(&label, token)),
        }
    }

    fn stream(&mut self, label: &str, stream: impl Read, depth: usize) -> io::Result<()> {
        match Format::of_stream(b"", stream)? {
            (Some(format), mut stream) => {
                // Padding after a gzip stream reads as damage; what came before it still counts.
                let mut spool = self.room.spool();
                past_damage(io::copy(&mut stream, &mut spool).map(drop))?;
                drop(stream);
                self.archive(label, format, &spool.finish()?, depth)
            }
            (None, stream) => tokens::scan(stream, &mut |token| self.add(label, token)),
        }
    }

    fn archive(&mut self, label: &str, format: Format, content: &Span, depth: usize) -> io::Result<()> {
        let searched = match format {
            _ if depth == MAX_DEPTH => Ok(()),
            Format::Zip => self.zip(label, content, depth + 1),
            Format::Tar => tar::read(content).and_then(|archive| {
                archive
                    .entries
                    .iter()
                    .try_for_each(|one| self.file(label, &one.name, &one.content, depth + 1))
            }),
            Format::Ar => ar::read(content).and_then(|members| {
                members.iter().try_for_each(|one| self.file(label, &one.name, &one.content, depth + 1))
            }),
            Format::Compressed(codec) => {
                self.stream(label, compressed::decode(&self.room, content, codec)?, depth + 1)
            }
            Format::Pyc => tokens::scan(content.reader(), &mut |token| self.add(label, token)),
        };
        match searched {
            // What cannot be taken apart is searched as it is.
            Err(error) if Halt::of(&error).is_none() => {
                tokens::scan(content.reader(), &mut |token| self.add(label, token))
            }
            other => other,
        }
    }

    fn zip(&mut self, label: &str, content: &Span, depth: usize) -> io::Result<()> {
        let archive = zip::read(content)?;
        tokens::scan(archive.prefix.reader(), &mut |token| self.add(label, token))?;
        // A wheel's RECORD is brought up to date.
        for entry in archive.entries.iter().filter(|entry| !is_record(&entry.name)) {
            let label = self.label(label, &entry.name);
            if let Some(stream) = entry.open(&self.room) {
                past_damage(self.stream(&label, stream, depth))?;
            }
        }
        Ok(())
    }
}
