//! The cache's folders that a step reads, which other programs can damage while it runs.

use std::fs::File;
use std::time::Duration;

use crate::error::Result;
use crate::snapshot::{Copies, TreeCopy};
use crate::store::{Depth, Derived, Store};

/// After a step this long, a second look at each of the toolchain's files costs too little to matter.
const LONG_STEP: Duration = Duration::from_secs(1);

pub struct Borrowed {
    /// The toolchain, and the library for nvcc.
    pub derived: Vec<Derived>,
    /// The source, and the outputs of needed steps.
    pub copies: Vec<TreeCopy>,
    /// From `Store::freeze_links`.
    pub _links: File,
}

impl Borrowed {
    /// Only the toolchain's folders were looked at before the step. This looks at each file, beside it.
    pub fn check_during(&self, store: &Store) -> Result<()> {
        self.derived.iter().try_for_each(|folder| folder.check(store, Depth::Files))
    }

    /// Fails if the step, which took `time`, may have missed a file.
    pub fn check_after(&self, store: &Store, time: Duration) -> Result<()> {
        let depth = if time < LONG_STEP { Depth::Folders } else { Depth::Files };
        // All are checked, so that one more try mends them all.
        let mut checked = Vec::from_iter(self.derived.iter().map(|folder| folder.check(store, depth)));
        for copy in self.copies.iter().filter(|copy| !copy.is_whole(Depth::Files)) {
            Copies::give_up(copy);
            checked.push(Err(store.damage(&copy.folder)));
        }
        checked.into_iter().collect()
    }
}
