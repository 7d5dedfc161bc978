//! The cache's folders that a step reads, which other programs can damage while it runs.

use std::fs::File;
use std::time::Duration;

use crate::base::Result;
use crate::model::Action;
use crate::source::snapshot::{Copies, TreeCopy};
use crate::store::{Depth, Derived, Store};

/// Checking each file of a toolchain would take longer than a step that ends this soon.
const INSTANT: Duration = Duration::from_millis(100);

pub struct Borrowed {
    /// The toolchain, and the library for nvcc.
    pub derived: Vec<Derived>,
    /// The source, and the outputs of needed steps.
    pub copies: Vec<TreeCopy>,
    /// From `Store::freeze_links`.
    pub _links: File,
}

impl Borrowed {
    /// Fails if the step may have met a damaged file. Before it, only the toolchain's folders were looked at,
    /// which shows every file that was lost but none that was overwritten.
    pub fn check_after(&self, store: &Store, action: &Action, passed: bool, time: Duration) -> Result<()> {
        let has_outputs = !action.outputs.is_empty() || !action.optional_outputs.is_empty();
        let depth = if passed && !has_outputs && time < INSTANT { Depth::Folders } else { Depth::Files };
        // All are checked, so that one more try repairs them all.
        let mut checked = Vec::from_iter(self.derived.iter().map(|folder| folder.check(store, depth)));
        for copy in self.copies.iter().filter(|copy| !copy.is_whole(Depth::Files)) {
            Copies::give_up(copy);
            checked.push(Err(store.damage(&copy.folder)));
        }
        checked.into_iter().collect()
    }
}
