//! Recognising the files that a job was given, wherever it has put them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};

use crate::base::{Blob, Digest};
use crate::formats::archive::Span;
use crate::model::Tree;

/// The files of a job's source and of the steps that it needs. They are listed only if one is asked for.
pub struct Given<'a> {
    trees: &'a [Arc<Tree>],
    by_size: OnceLock<HashMap<u64, HashSet<Digest>>>,
}

impl<'a> Given<'a> {
    pub fn new(trees: &'a [Arc<Tree>]) -> Self {
        Self { trees, by_size: OnceLock::new() }
    }

    pub fn has(&self, blob: Blob) -> bool {
        self.of_size(blob.size).is_some_and(|digests| digests.contains(&blob.digest))
    }

    pub fn has_content(&self, content: &Span) -> io::Result<bool> {
        Ok(self.of_size(content.len()).is_some() && self.has(Blob::read(content.reader())?))
    }

    fn of_size(&self, size: u64) -> Option<&HashSet<Digest>> {
        let index = || {
            let mut by_size = HashMap::<_, HashSet<_>>::new();
            for blob in self.trees.iter().flat_map(|tree| tree.listing()).filter_map(|(_, leaf)| leaf.blob())
            {
                by_size.entry(blob.size).or_default().insert(blob.digest);
            }
            by_size
        };
        self.by_size.get_or_init(index).get(&size)
    }
}
