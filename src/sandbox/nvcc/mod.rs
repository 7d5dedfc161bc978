//! Making nvcc deterministic, with a library that a step's programs preload. `preload.c` is the library.

mod layout;
mod search;

pub use search::forget;

use super::{Mount, Process};
use crate::base::{Error, Result};
use crate::model::Tree;
use crate::store::{Derived, Store};

/// Empty if the compiler that built hermetic does not make x86-64 Linux programs.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const MOUNT: &str = "/.hermetic/nvcc";

/// Variables by which a step says that it uses CUDA, wherever its nvcc comes from.
const CUDA_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CUDACXX", "NVCC"];

/// Has every nvcc that `process` starts load the library. The root, the source, the mounts and the
/// environment must be complete. A process that cannot come by an nvcc is left as it is.
/// Gives the cache's folder that it has mounted.
pub fn inject(store: &Store, process: &mut Process, source: &Tree) -> Result<Option<Derived>> {
    let expected = CUDA_VARIABLES.iter().any(|name| process.env.contains_key(*name))
        || search::finds_nvcc(store, process, source)?;
    if expected && LIBRARY.is_empty() {
        return Err(Error::machine("this build of hermetic cannot make nvcc deterministic")
            .hint("use hermetic for x86-64 Linux, or set `deterministic-nvcc = false` in the step"));
    }
    // With the network, a step can download one.
    if !expected && (!process.network || LIBRARY.is_empty()) {
        return Ok(None);
    }
    let folder = layout::folder(store, LIBRARY)?;
    process.mounts.push(Mount { host: folder.path.join(layout::FILES), at: MOUNT.to_owned() });
    // The user's libraries stay first, as some of them demand.
    let list = process.env.entry("LD_PRELOAD".to_owned()).or_default();
    let separator = if list.is_empty() { "" } else { ":" };
    *list = format!("{list}{separator}{MOUNT}/{}", layout::ENTRY);
    Ok(Some(folder))
}
