//! The manifest's `dependencies`, checked.

use crate::base::{Place, RelPath, Result};
use crate::model::manifest::Manifest;

pub struct Entry {
    /// From the manifest's folder. It may be a pattern.
    pub path: RelPath,
    pub place: Place,
}

impl Entry {
    pub fn is_pattern(&self) -> bool {
        self.path.as_str().contains(['*', '?', '[', '{'])
    }
}

pub fn all(manifest: &Manifest) -> Result<Vec<Entry>> {
    let entries = manifest.body.dependencies.iter().map(|text| {
        let path =
            RelPath::new(text.get_ref()).map_err(|cause| manifest.error(text.span(), cause.to_string()))?;
        Ok(Entry { path, place: manifest.document.place(text.span()) })
    });
    entries.collect()
}
