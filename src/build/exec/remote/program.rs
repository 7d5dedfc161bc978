//! The program that a worker runs: this one, or one that the user names.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::protocol;
use crate::base::{Blob, Error, IoContext, Result};

/// A file of this machine, and its path in the input root.
pub struct ProgramFile {
    pub at: String,
    pub file: PathBuf,
    pub blob: Blob,
}

/// A program that the user `named` is sent alone. The running one is sent with its loader and libraries,
/// for the services that make the input root the worker's `/`; the others ignore them.
pub fn files(named: Option<&Path>) -> Result<Vec<ProgramFile>> {
    let hash = |at: &str, file: &Path| {
        let blob = File::open(file).and_then(Blob::read).cannot_input("read", file)?;
        Ok(ProgramFile { at: at.to_owned(), file: file.to_owned(), blob })
    };
    if let Some(named) = named {
        return Ok(vec![hash(protocol::PROGRAM, named)?]);
    }
    if !cfg!(target_os = "linux") {
        return Err(Error::input("workers run Linux, and this hermetic is built for another system")
            .hint("name a static Linux build as `worker-binary` in the configuration"));
    }
    // This path stays valid even if an upgrade replaces the file during a build.
    let this = PathBuf::from("/proc/self/exe");
    // With this variable glibc's loader lists the libraries and exits. A static build prints its version.
    let listed =
        Command::new(&this).arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").output();
    let listed = String::from_utf8_lossy(&listed.cannot("start", &this)?.stdout).into_owned();
    let libraries = libraries(&listed).map(|path| hash(&path[1..], Path::new(path)));
    libraries.chain([hash(protocol::PROGRAM, &this)]).collect()
}

/// From lines such as `libm.so.6 => /lib/libm.so.6 (0x7f00)` and `/lib64/ld.so (0x7f00)`.
fn libraries(listed: &str) -> impl Iterator<Item = &str> {
    let paths = listed.lines().filter_map(|line| line.rsplit_once(" (0x")?.0.rsplit(" => ").next());
    paths.map(str::trim_start).filter(|path| path.starts_with('/'))
}
