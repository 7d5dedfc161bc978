//! The folder that is mounted: the library, under a name that every kind of program can preload.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::base::{Digest, IoContext, Result};
use crate::store::{Area, Depth, Derived, Store};

/// glibc's loader expands `$PLATFORM`, so a 32-bit program gets a 32-bit file and prints no warning.
/// musl's does not, finds nothing, and says nothing.
///
/// A shared AddressSanitizer stops unless the first library's path contains `libasan.so`, for fear
/// that another replaces `malloc`; ours exports nothing. A static one stops if a mapped file has
/// such a path. So this name is a link, to a file with another name.
pub const ENTRY: &str = "$PLATFORM/harmless-to-libasan.so";

/// The empty name serves a script that passes its environment through a shell, which expands it.
const PLATFORMS_64: [&str; 4] = ["x86_64", "haswell", "xeon_phi", ""];
const PLATFORMS_32: [&str; 4] = ["i386", "i486", "i586", "i686"];

/// What is mounted, in the folder that `folder` gives. That one's own times change with each use.
pub const FILES: &str = "files";

pub fn folder(store: &Store, library: &[u8]) -> Result<Derived> {
    let empty = empty_library_32();
    let key = Digest::of([FILES.as_bytes(), ENTRY.as_bytes(), library, &empty].concat());
    store.derive(Area::NvccLibrary, key, Depth::Files, |dir| {
        let dir = &dir.join(FILES);
        fs::create_dir(dir).cannot("create", dir)?;
        add(dir, "preload.so", library, &PLATFORMS_64)?;
        add(dir, "empty-32.so", &empty, &PLATFORMS_32)
    })
}

fn add(dir: &Path, name: &str, bytes: &[u8], platforms: &[&str]) -> Result<()> {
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
