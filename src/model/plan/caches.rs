//! Where a step may have a folder that is kept between its runs.

use std::path::Path;

use crate::base::{Document, Error, RelPath, Result};
use crate::model::contract::{HOME_DIR, SOURCE_DIR};
use crate::model::definition::MOUNT_POINTS;
use crate::model::manifest::List;

const MAX_FOLDERS: usize = 16;
const MAX_BYTES: usize = 255;
/// Engines mount things of their own at these.
const ENGINES_OWN: [&str; 3] = ["/etc", "/run", "/var/tmp"];

/// The paths, tidied and sorted, so that one meaning has one action.
pub fn paths(document: &Document, list: &List) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for written in list {
        let path =
            accept(written.get_ref(), &paths).map_err(|error| error.at(document.place(written.span())))?;
        paths.push(path);
    }
    paths.sort();
    Ok(paths)
}

fn accept(text: &str, others: &[String]) -> Result<String> {
    let Some(relative) = text.strip_prefix('/') else {
        return Err(Error::input("a cache folder needs an absolute path")
            .hint(format!("such as /ccache; the home folder is {HOME_DIR}")));
    };
    let path = format!("/{}", RelPath::new(relative).map_err(|cause| Error::input(cause.to_string()))?);
    if others.len() == MAX_FOLDERS || path.len() > MAX_BYTES || path.contains(':') {
        return Err(Error::input(format!(
            "a step may have {MAX_FOLDERS} cache folders, whose paths have up to {MAX_BYTES} bytes and no `:`"
        )));
    }
    let lies_in = |inner: &str, outer: &str| Path::new(inner).starts_with(outer);
    if lies_in(&path, SOURCE_DIR) {
        return Err(Error::input(format!("a cache folder cannot lie in {SOURCE_DIR}")).hint(
            "every source file has one mtime, so a kept build folder would hide edits; \
             use a tool that keys on content, such as ccache, with /ccache",
        ));
    }
    for taken in MOUNT_POINTS.into_iter().chain(ENGINES_OWN) {
        if lies_in(taken, &path) || lies_in(&path, taken) && taken != HOME_DIR {
            return Err(Error::input(format!(
                "{path} cannot be a cache folder: {taken} is the sandbox's own"
            )));
        }
    }
    match others.iter().find(|other| lies_in(other, &path) || lies_in(&path, other)) {
        Some(other) => Err(Error::input(format!("the cache folders {other} and {path} overlap"))),
        None => Ok(path),
    }
}
