//! Making nvcc deterministic, with a library that a step's programs preload. `preload.c` is the library.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use walkdir::WalkDir;

use super::{Mount, Process, Root};
use crate::base::{Digest, Error, IoContext, Result};
use crate::model::{Node, Tree};
use crate::store::{Area, Depth, Derived, Store};

/// Empty if the compiler that built hermetic does not make x86-64 Linux programs.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const MOUNT: &str = "/.hermetic/nvcc";

/// The library's path in `MOUNT`, which every kind of program can preload.
///
/// glibc's loader expands `$PLATFORM`, so a 32-bit program gets a 32-bit file and prints no warning.
/// musl's does not, finds nothing, and says nothing.
///
/// A shared AddressSanitizer stops unless the first library's path contains `libasan.so`, for fear
/// that another replaces `malloc`; ours exports nothing. A static one stops if a mapped file has
/// such a path. So this name is a link, to a file with another name.
const ENTRY: &str = "$PLATFORM/harmless-to-libasan.so";

/// The empty name serves a script that passes its environment through a shell, which expands it.
const PLATFORMS_64: [&str; 4] = ["x86_64", "haswell", "xeon_phi", ""];
const PLATFORMS_32: [&str; 4] = ["i386", "i486", "i586", "i686"];

/// The part of the cache entry that is mounted. The whole entry is not, since each use changes its times.
const FILES: &str = "files";

/// Variables by which a step says that it uses CUDA, wherever its nvcc comes from.
const CUDA_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CUDACXX", "NVCC"];
const PACKAGE_ENDINGS: [&str; 11] =
    [".whl", ".conda", ".deb", ".rpm", ".run", ".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"];

/// Makes every nvcc that `process` starts load the library. The root, the source, the mounts and the
/// environment must be complete. A process that has no way to get an nvcc is left as it is.
/// Returns the folder of the cache that it has mounted.
pub fn inject(store: &Store, process: &mut Process, source: &Tree) -> Result<Option<Derived>> {
    let expected = CUDA_VARIABLES.iter().any(|name| process.env.contains_key(*name))
        || finds_nvcc(store, process, source)?;
    if expected && LIBRARY.is_empty() {
        return Err(Error::machine("this build of hermetic cannot make nvcc deterministic")
            .hint("use hermetic for x86-64 Linux, or set `deterministic-nvcc = false` in the step"));
    }
    // With the network, a step can download one.
    if !expected && (!process.network || LIBRARY.is_empty()) {
        return Ok(None);
    }
    let folder = library_folder(store)?;
    process.mounts.push(Mount { host: folder.path.join(FILES), at: MOUNT.to_owned() });
    // The user's libraries stay first, as some of them demand.
    process.preload(&format!("{MOUNT}/{ENTRY}"));
    Ok(Some(folder))
}

/// Tells from the names of files in the root, the source and the mounts.
fn finds_nvcc(store: &Store, process: &Process, source: &Tree) -> Result<bool> {
    if root_holds_nvcc(store, &process.root)? || tree_holds_nvcc(source) {
        return Ok(true);
    }
    for folder in process.mounts.iter().map(|mount| &mount.host) {
        if holds_nvcc(folder)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A fixed root is searched once.
fn root_holds_nvcc(store: &Store, root: &Root) -> Result<bool> {
    let (id, dir) = match root {
        Root::Fixed { id, dir } => (id, dir),
        Root::Draft { dir } => return holds_nvcc(dir),
    };
    let answer = store.entry(Area::NvccSearches, *id);
    if let Some(known) = fs::read_to_string(&answer).ok().and_then(|text| text.parse().ok()) {
        return Ok(known);
    }
    let found = holds_nvcc(dir)?;
    store.write(&answer, found.to_string().as_bytes())?;
    Ok(found)
}

/// Drops the stored answer for a root that was found damaged: it may have lost its nvcc before the search.
pub fn forget(store: &Store, root: Digest) {
    drop(fs::remove_file(store.entry(Area::NvccSearches, root)));
}

fn tree_holds_nvcc(tree: &Tree) -> bool {
    tree.entries().iter().any(|(name, node)| match node {
        Node::Folder(inner) => tree_holds_nvcc(inner),
        Node::Leaf(_) => suggests_nvcc(name),
    })
}

fn holds_nvcc(folder: &Path) -> Result<bool> {
    for entry in WalkDir::new(folder) {
        let entry = entry.cannot("list", folder)?;
        if suggests_nvcc(&entry.file_name().to_string_lossy()) && !entry.file_type().is_dir() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The program, its front end, or a package that a step could unpack them from.
fn suggests_nvcc(name: &str) -> bool {
    matches!(name, "nvcc" | "cudafe++")
        || (PACKAGE_ENDINGS.iter().any(|ending| name.ends_with(ending))
            && (name.contains("nvcc") || name.starts_with("cuda") || name.starts_with("nvidia")))
}

fn library_folder(store: &Store) -> Result<Derived> {
    let empty = empty_library_32();
    let key = Digest::of([FILES.as_bytes(), ENTRY.as_bytes(), LIBRARY, &empty].concat());
    store.derive(Area::NvccLibrary, key, Depth::Files, |dir| {
        let dir = &dir.join(FILES);
        fs::create_dir(dir).cannot("create", dir)?;
        add_library(dir, "preload.so", LIBRARY, &PLATFORMS_64)?;
        add_library(dir, "empty-32.so", &empty, &PLATFORMS_32)
    })
}

fn add_library(dir: &Path, name: &str, bytes: &[u8], platforms: &[&str]) -> Result<()> {
    let open_to_all = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o755));
    let file = dir.join(name);
    fs::write(&file, bytes).and_then(|()| open_to_all(&file)).cannot("write", &file)?;
    for platform in platforms {
        let folder = dir.join(platform);
        let link = dir.join(format!("./{}", ENTRY.replace("$PLATFORM", platform)));
        let target = if platform.is_empty() { name.to_owned() } else { format!("../{name}") };
        fs::create_dir_all(&folder).and_then(|()| open_to_all(&folder)).cannot("create", &folder)?;
        symlink(target, &link).cannot("create", &link)?;
    }
    Ok(())
}

/// An i386 shared object with no code and no symbols. Written out here, since few compilers that
/// build hermetic can link one.
fn empty_library_32() -> Vec<u8> {
    const PROGRAM_HEADERS: u32 = 52;
    const DYNAMIC: u32 = PROGRAM_HEADERS + 3 * 32;
    const HASH: u32 = DYNAMIC + 6 * 8;
    const SYMBOLS: u32 = HASH + 4 * 4;
    const STRINGS: u32 = SYMBOLS + 16;
    const END: u32 = STRINGS + 4;
    const READ_WRITE: u32 = 6;
    let halves = |low: u32, high: u32| low | high << 16;
    let rows: [&[u32]; 9] = [
        // 32 bits, little-endian, version 1.
        &[u32::from_le_bytes(*b"\x7fELF"), 0x01_01_01, 0, 0],
        // ET_DYN, EM_386, version 1, no entry, no sections, three program headers.
        &[halves(3, 3), 1, 0, PROGRAM_HEADERS, 0, 0, halves(PROGRAM_HEADERS, 32), halves(3, 40), 0],
        // PT_LOAD, PT_DYNAMIC, and PT_GNU_STACK, without which the stack would become executable.
        &[1, 0, 0, 0, END, END, READ_WRITE, 4096],
        &[2, DYNAMIC, DYNAMIC, DYNAMIC, HASH - DYNAMIC, HASH - DYNAMIC, READ_WRITE, 4],
        &[0x6474_e551, 0, 0, 0, 0, 0, READ_WRITE, 16],
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_NULL.
        &[4, HASH, 5, STRINGS, 6, SYMBOLS, 10, 1, 11, 16, 0, 0],
        // One empty bucket and chain; the null symbol; the empty string.
        &[1, 1, 0, 0],
        &[0; 4],
        &[0],
    ];
    rows.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::suggests_nvcc;

    #[test]
    fn programs_and_packages_count_but_mentions_do_not() {
        for name in ["nvcc", "cudafe++", "nvidia_cuda_nvcc-13.0-py3-none-any.whl", "cuda_10.0_linux.run"] {
            assert!(suggests_nvcc(name), "{name}");
        }
        for name in ["run_nvcc.cmake", "nvcc.py", "cuda.h", "barracuda.tar.gz"] {
            assert!(!suggests_nvcc(name), "{name}");
        }
    }
}
