//! Trees in the store: a blob for each folder. The files that they name are stored apart.

use std::sync::Arc;

use super::Store;
use crate::base::Result;
use crate::model::{Node, Tree, TreeId};

impl Store {
    /// Writes each folder that is not there, also below one that is, since any blob can be lost.
    pub fn put_tree(&self, tree: &Tree) -> Result<()> {
        for (_, node) in tree.entries() {
            if let Node::Folder(child) = node {
                self.put_tree(child)?;
            }
        }
        if self.has(tree.blob()) { Ok(()) } else { self.put_bytes(&tree.encode()).map(drop) }
    }

    /// Folders that are the same in `similar` are taken from there, and not read.
    pub fn read_tree(&self, id: TreeId, similar: Option<&Arc<Tree>>) -> Result<Arc<Tree>> {
        if let Some(same) = similar.filter(|tree| tree.id() == id) {
            return Ok(same.clone());
        }
        Tree::decode(&self.read_blob(id.0)?, |name, id| {
            self.read_tree(id, similar.and_then(|tree| tree.folder(name)))
        })
    }
}
