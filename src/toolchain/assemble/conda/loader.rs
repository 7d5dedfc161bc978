//! Listing the prefixes' libraries in `/etc/ld.so.cache`, so that a program finds them with no RPATH.
//!
//! `ldconfig` cannot do it: of two libraries with one name it takes the first, and not the newer.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, ReadCache, elf};
use rattler_conda_types::Version;

use super::ld_cache::{self, Entry};
use crate::base::{IoContext, Result};
use crate::formats::confined::Confined;
use crate::model::definition;
use crate::model::lock::Content;
use crate::toolchain::assemble::rootfs;

const CACHE: &str = "/etc/ld.so.cache";
/// Where a loader looks when there is no cache.
const SYSTEM_FOLDERS: [&str; 6] =
    ["/lib64", "/usr/lib64", "/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib", "/usr/lib"];
const LIBSTDCXX: &str = "libstdc++.so.6";
/// gcc's other run-time libraries, whose file names do not tell their age.
const GCC_LIBRARIES: [&str; 6] = [
    "libatomic.so.1",
    "libgcc_s.so.1",
    "libgfortran.so.5",
    "libgomp.so.1",
    "libitm.so.1",
    "libquadmath.so.0",
];

/// Of the prefixes' libraries of one name, the newest is listed. An image keeps its own, except that gcc's
/// run-time libraries give way to newer ones, which serve old programs too.
pub fn install(root: &Confined, content: &Content) -> Result<()> {
    let mut newest = newest_libraries(root, content)?;
    if newest.is_empty() {
        return Ok(());
    }
    let mut entries = system_libraries(root)?;
    let own = entries.iter().find(|entry| entry.name == LIBSTDCXX && entry.is_x86_64());
    let age = |entry: Option<&Entry>| entry.map(|entry| file_version(root, &entry.path)).transpose();
    if age(newest.get(LIBSTDCXX))? > age(own)? {
        let is_gccs = |name: &str| name == LIBSTDCXX || GCC_LIBRARIES.contains(&name);
        entries
            .retain(|entry| !(entry.is_x86_64() && is_gccs(&entry.name) && newest.contains_key(&entry.name)));
    }
    let taken: HashSet<&String> =
        entries.iter().filter(|entry| entry.is_x86_64()).map(|entry| &entry.name).collect();
    newest.retain(|name, _| !taken.contains(name));
    entries.extend(newest.into_values());
    rootfs::write_bytes(root, CACHE, &ld_cache::write(entries), 0o644)
}

/// Lets a script run `ldconfig`, which then lists `/usr/local` and still lists the prefixes.
pub fn configure_ldconfig(root: &Confined, content: &Content) -> Result<()> {
    if root.resolve("/etc/ld.so.conf")?.is_none() {
        rootfs::write(root, "/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n", 0o644)?;
    }
    root.create_dir_all("/var/cache/ldconfig")?;
    let mut prefixes = prefix_folders(content);
    prefixes.reverse();
    let system = ["/usr/local/lib", "/usr/local/lib64"].into_iter().chain(SYSTEM_FOLDERS).map(str::to_owned);
    let lines = String::from_iter(system.chain(prefixes).map(|folder| folder + "\n"));
    rootfs::write(root, "/etc/ld.so.conf.d/zz-hermetic.conf", &lines, 0o644)
}

/// Runs `change`. If that wrote the cache, the prefixes' libraries are then chosen again as `install` does.
pub fn keeping_libraries(
    root: &Confined,
    content: &Content,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = rootfs::read_bytes(root, CACHE)?;
    change()?;
    if content.conda.is_empty() || rootfs::read_bytes(root, CACHE)? == before {
        return Ok(());
    }
    let (mut entries, prefixes) = (system_libraries(root)?, prefix_folders(content));
    entries.retain(|entry| {
        !prefixes.iter().any(|folder| Path::new(&entry.path).parent() == Some(folder.as_ref()))
    });
    rootfs::write_bytes(root, CACHE, &ld_cache::write(entries), 0o644)?;
    install(root, content)
}

fn prefix_folders(content: &Content) -> Vec<String> {
    content.prefixes().map(|(key, _)| format!("{}/lib", definition::prefix(key))).collect()
}

/// One that `-lNAME` can find goes before a newer one that only some package needs, so that a program runs with
/// the library that it was linked against. A tie goes to a prefix with a sysroot,
/// since its compiler links against it, and then by `PATH`.
fn newest_libraries(root: &Confined, content: &Content) -> Result<BTreeMap<String, Entry>> {
    let mut found = Vec::new();
    for (key, pins) in content.prefixes() {
        let libgcc = pins.iter().filter(|pin| pin.name == "libgcc" || pin.name == "libgcc-ng");
        let gcc = libgcc.filter_map(|pin| pin.version.parse::<Version>().ok()).max();
        let has_sysroot = pins.iter().any(|pin| pin.name == super::SYSROOT_PACKAGE);
        for entry in libraries_in(root, &format!("{}/lib", definition::prefix(key)))? {
            let gcc = gcc.clone().filter(|_| GCC_LIBRARIES.contains(&&entry.name[..]));
            let is_gccs = entry.name == LIBSTDCXX || GCC_LIBRARIES.contains(&&entry.name[..]);
            let linked_by =
                entry.path.rsplit_once(".so.").map_or(entry.path.clone(), |(stem, _)| format!("{stem}.so"));
            let can_be_linked = !is_gccs && root.resolve(linked_by)?.is_some();
            found.push(((can_be_linked, gcc, file_version(root, &entry.path)?, has_sysroot), entry));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found.into_iter().map(|(_, entry)| (entry.name.clone(), entry)).collect())
}

fn system_libraries(root: &Confined) -> Result<Vec<Entry>> {
    if let Some(entries) = rootfs::read_bytes(root, CACHE)?.and_then(|bytes| ld_cache::read(&bytes)) {
        return Ok(entries);
    }
    let (mut entries, mut seen) = (Vec::new(), HashSet::new());
    for folder in SYSTEM_FOLDERS {
        entries
            .extend(libraries_in(root, folder)?.into_iter().filter(|entry| seen.insert(entry.name.clone())));
    }
    Ok(entries)
}

/// The x86-64 shared libraries in `folder`. A linker script may have the name of one.
fn libraries_in(root: &Confined, folder: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for name in rootfs::list(root, folder)?.into_iter().filter(|name| name.contains(".so")) {
        let path = format!("{folder}/{name}");
        let Some(real) = root.resolve(&path)?.filter(|real| root.path().join(real).is_file()) else {
            continue;
        };
        let (file, mut head) = (root.open_file(&real)?, Vec::new());
        (&file).take(20).read_to_end(&mut head).cannot("read", Path::new(&path))?;
        let is_library = head.starts_with(b"\x7fELF\x02") && head.get(16..) == Some(&[3, 0, 62, 0]);
        // As with ldconfig, `libz.so.1` is listed, and not the `libz.so.1.3.2` that it leads to.
        let is_asked_for = || !real.ends_with(&name) || soname(file).is_none_or(|own| own == name.as_bytes());
        if is_library && is_asked_for() {
            entries.push(Entry::x86_64(name, path));
        }
    }
    Ok(entries)
}

fn soname(file: File) -> Option<Vec<u8>> {
    let data = ReadCache::new(file);
    let table = ElfFile64::<Endianness, _>::parse(&data).ok()?.elf_dynamic_table().ok()?;
    let entry = table.iter().find(|entry| entry.tag == elf::DT_SONAME)?;
    table.string(entry).ok().map(<[u8]>::to_vec)
}

/// The numbers after `.so` in the name of the file that `path` leads to, such as 6, 0 and 30.
fn file_version(root: &Confined, path: &str) -> Result<Vec<u64>> {
    let real = root.resolve(path)?.unwrap_or_default();
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let numbers = name.split_once(".so.").map_or("", |(_, numbers)| numbers);
    Ok(numbers.split('.').map_while(|number| number.parse().ok()).collect())
}
