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
    let rule = format!("*link_libgcc:\n{}%D {}\n\n", flags(true), flags(false));
    for triplet in NATIVE_TRIPLETS {
        for version in rootfs::list(root, format!("{own}/lib/gcc/{triplet}"))? {
            let path = format!("{own}/lib/gcc/{triplet}/{version}/specs");
            if let Some(specs) = rootfs::read(root, &path)?.filter(|specs| !specs.ends_with(&rule)) {
                rootfs::write(root, path, &format!("{}\n\n{rule}", specs.trim_end()), 0o644)?;
            }
        }
    }
    Ok(())
}
