//! What a Python project asks for, read from requirements files, `uv.lock` and `pylock.toml`.

mod fetch;
mod files;
mod graph;
mod line;
mod pylock;
pub mod pyproject;
mod request;
#[cfg(test)]
mod tests;
mod text;
mod uv_lock;

use std::path::{Path, PathBuf};

pub use fetch::Sources;
pub use files::{Load, from_disk};
pub use graph::{Graph, LockedFile, Package, Scope, wheel_rank};
pub use line::{Address, Requirement};
pub use pylock::is_pylock;
pub use request::Requirements;

use crate::base::Result;
use crate::model::Definition;

pub const UV_LOCK: &str = "uv.lock";

/// Adds the file at `path`, with all that it includes. Any name but a lock's is a requirements file.
pub fn read(load: Load<'_>, path: &Path, into: &mut Requirements) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let dir = path.parent().unwrap_or(path);
    let graph = if name == UV_LOCK {
        uv_lock::parse(&files::read(load, path)?, dir)?
    } else if is_pylock(&name) {
        pylock::parse(&files::read(load, path)?, dir)?
    } else {
        return text::read(load, path, into);
    };
    into.graphs.push(graph);
    Ok(())
}

/// The files of a definition's `requirements`, whose paths start from `dir`.
pub fn paths(definition: &Definition, dir: &Path) -> Vec<PathBuf> {
    definition.requirements.iter().map(|path| dir.join(path.get_ref())).collect()
}

/// All that the files at `paths` ask for.
pub fn read_all(paths: &[PathBuf]) -> Result<Requirements> {
    let mut all = Requirements::default();
    paths.iter().try_for_each(|path| read(&from_disk, path, &mut all))?;
    Ok(all)
}
