//! A definition's pinned sources, which its scripts find in their working folder.

use std::path::Path;
use std::sync::Arc;

use crate::base::{Blob, Result, parallel};
use crate::model::lock::Content;
use crate::model::plan::Source;
use crate::model::project_lock::Request;
use crate::model::{Node, SourcePin, Tree};
use crate::source::pinned::{self, LONE_FILE, PARALLEL_FETCHES};
use crate::store::Context;

/// Brings the files of `sources` into the store, and gives the working folder. Paths start from `dir`.
pub fn fetch(cx: &Context, content: &Content, sources: &[Source], dir: &Path) -> Result<Arc<Tree>> {
    let fetch = |source: &Source| pinned::fetch_pin(cx, dir, source, &content.source[&source.name]);
    let trees = parallel::map(sources, PARALLEL_FETCHES, fetch)?;
    for (outer, files) in sources.iter().zip(&trees) {
        sources
            .iter()
            .try_for_each(|inner| inner.check_fits_in(outer, &content.source[&outer.name], files))?;
    }
    Ok(sources.iter().zip(trees).fold(Tree::empty(), |all, (source, files)| {
        let lone =
            files.get(LONE_FILE).filter(|_| matches!(source.request, Request::File { unpack: false, .. }));
        all.graft(source.at.as_str(), lone.cloned().unwrap_or(Node::Folder(files.clone())))
    }))
}

/// The files and folders of a source that has been fetched.
pub fn blobs(cx: &Context, pin: &SourcePin) -> Result<Vec<Blob>> {
    let (mut blobs, mut folders) = (Vec::new(), vec![cx.store.read_tree(pin.tree, None)?]);
    while let Some(folder) = folders.pop() {
        blobs.push(folder.blob());
        for (_, node) in folder.entries() {
            match node {
                Node::Folder(inner) => folders.push(inner.clone()),
                Node::Leaf(leaf) => blobs.extend(leaf.blob()),
            }
        }
    }
    Ok(blobs)
}
