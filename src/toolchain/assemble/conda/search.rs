//! Letting conda's native compilers and linkers find every prefix's headers and libraries with no flag.
//!
//! It is done with files and not variables, so that it holds under a build tool that clears the environment.

use std::collections::HashSet;
use std::path::Path;

use super::base_system::{NATIVE_TRIPLETS, SYSROOT};
use crate::base::Result;
use crate::formats::confined::Confined;
use crate::model::definition;
use crate::model::lock::Content;
use crate::toolchain::assemble::rootfs;

/// In gcc's specs, the line after this one names the folders of libraries.
const LINK_RULE: &str = "*link_libgcc:\n";

/// Each compiler searches its own prefix, and then the others in the order of `PATH`.
pub fn install(root: &Confined, content: &Content) -> Result<()> {
    let prefixes: Vec<String> = content.prefixes().map(|(key, _)| definition::prefix(key)).collect();
    for own in &prefixes {
        let Some(sysroot) = root.resolve(format!("{own}/{SYSROOT}"))? else { continue };
        let mut order: Vec<String> = prefixes.iter().rev().cloned().collect();
        order.sort_by_key(|prefix| prefix != own);
        // These are links, since gcc would ignore a project's `-I` for a folder that it searches itself.
        for folder in rootfs::existing(root, &order, &content.compilers.include)? {
            link_headers(root, folder.as_ref(), &sysroot.join("usr/include"))?;
        }
        let libraries = rootfs::existing(root, &order, &content.compilers.lib)?;
        link_libraries(root, &libraries, &sysroot.join("usr/local/lib64"))?;
        extend_specs(root, own, &libraries)?;
    }
    Ok(())
}

/// Puts `/usr/local` before the prefixes. gcc is told in its specs; clang and ld look inside their sysroot.
/// What this writes is part of the first script's layer, whose hash locks pin, so it must never change.
pub fn add_usr_local(root: &Confined, content: &Content) -> Result<()> {
    for (key, _) in content.prefixes() {
        edit_specs(root, &definition::prefix(key), |specs| {
            let specs = specs.replace(LINK_RULE, &format!("{LINK_RULE}-L/usr/local/lib -L/usr/local/lib64 "));
            let headers = "*cpp_unique_options:\n+ %{!nostdinc:-isystem /usr/local/include}";
            Some(format!("{}\n\n{headers}\n\n", specs.trim_end()))
        })?;
    }
    for folder in ["/usr/local/include", "/usr/local/lib"] {
        root.create_dir_all(folder)?;
        for (key, _) in content.prefixes() {
            let sysroot = format!("{}/{SYSROOT}", definition::prefix(key));
            let link = format!("{sysroot}{folder}");
            if root.resolve(&sysroot)?.is_some() && rootfs::list(root, &link)?.is_empty() {
                root.symlink(link, folder)?;
            }
        }
    }
    Ok(())
}

/// What is there already stays, so glibc's `iconv.h` wins over libiconv's. Only the sysroot's own folders,
/// such as `sys`, are merged: two versions of one library's headers must not be.
fn link_headers(root: &Confined, from: &Path, to: &Path) -> Result<()> {
    let taken: HashSet<String> = rootfs::list(root, to)?.into_iter().collect();
    for name in rootfs::list(root, from)? {
        let (header, link) = (from.join(&name), to.join(&name));
        if !taken.contains(&name) {
            root.symlink(link, header)?;
        } else if root.resolve(&link)?.as_ref() == Some(&link) && root.path().join(&link).is_dir() {
            link_headers(root, &header, &link)?;
        }
    }
    Ok(())
}

/// `to` is a folder that ld searches by itself, also for the libraries that a library needs.
fn link_libraries(root: &Confined, folders: &[String], to: &Path) -> Result<()> {
    let mut taken = HashSet::new();
    for folder in folders {
        for name in rootfs::list(root, folder)? {
            let is_library = name.contains(".so") || name.ends_with(".a");
            if is_library && taken.insert(name.clone()) {
                root.symlink(to.join(&name), Path::new(folder).join(name))?;
            }
        }
    }
    Ok(())
}

/// CMake writes no RPATH for a folder that gcc names to the linker by itself. gcc's own prefix comes before
/// its private folders (`%D`), whose libstdc++ may be too old for the prefix's other libraries.
fn extend_specs(root: &Confined, own: &str, folders: &[String]) -> Result<()> {
    if folders.is_empty() {
        return Ok(());
    }
    let flags = |is_own: bool| -> String {
        let chosen = folders.iter().filter(|folder| Path::new(folder).starts_with(own) == is_own);
        chosen.map(|folder| format!("-L{folder} ")).collect()
    };
    let rule = format!("{LINK_RULE}{}%D {}\n\n", flags(true), flags(false));
    edit_specs(root, own, |specs| {
        (!specs.ends_with(&rule)).then(|| format!("{}\n\n{rule}", specs.trim_end()))
    })
}

/// Replaces the specs of each native gcc in `prefix`, if `edit` gives new ones.
fn edit_specs(root: &Confined, prefix: &str, edit: impl Fn(&str) -> Option<String>) -> Result<()> {
    for triplet in NATIVE_TRIPLETS {
        for version in rootfs::list(root, format!("{prefix}/lib/gcc/{triplet}"))? {
            let path = format!("{prefix}/lib/gcc/{triplet}/{version}/specs");
            if let Some(specs) = rootfs::read(root, &path)?.and_then(|specs| edit(&specs)) {
                rootfs::write(root, path, &specs, 0o644)?;
            }
        }
    }
    Ok(())
}
