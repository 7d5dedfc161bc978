//! The locale C.UTF-8, which an old glibc lacks but can compile.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::base_system::SYSROOT;
use super::package::Package;
use crate::base::{Error, Result, walk_sorted};
use crate::formats::confined::{Confined, decompress};
use crate::store::Area;
use crate::toolchain::assemble::assembly::{Assembly, ROOT, key};
use crate::toolchain::assemble::linker::copy_tree;
use crate::toolchain::assemble::rootfs;
use crate::toolchain::assemble::runner::Runner;

pub const LOCALE_DIR: &str = "/usr/lib/locale/C.UTF-8";
const SOURCE: &str = include_str!("locale.def");

/// The folder with the locale's files: those that `libc` ships, or else compiled ones.
pub fn layer(assembly: &Assembly<'_>, libc: &Package) -> Result<PathBuf> {
    let make = |folder: &Path| {
        let locale = rootfs::create(&folder.join(ROOT))?;
        match libc.files.resolve(format!("{SYSROOT}/usr/lib/locale/C.utf8"))? {
            Some(own) => copy_tree(&libc.files.path().join(own), &locale, "/"),
            None => compile(assembly, libc, &locale),
        }
    };
    Ok(assembly.part(Area::Layers, key("locale", libc.digest), make)?.join(ROOT))
}

/// Runs `localedef` in a root that holds little else.
fn compile(assembly: &Assembly<'_>, libc: &Package, locale: &Confined) -> Result<()> {
    let lacks = |what: &str| {
        Error::input(format!("{} {} has no {what}", libc.info.index.name, libc.info.index.version))
            .hint("without an `image`, use version 2.17, 2.28 or 2.34")
    };
    let find = |name: &str| libc.files.resolve(format!("{SYSROOT}/{name}"))?.ok_or_else(|| lacks(name));
    let scratch = assembly.cx.store.scratch()?;
    let root = rootfs::create(&scratch.path().join(ROOT))?;
    for (from, to) in [
        ("lib64/ld-linux-x86-64.so.2", "/lib64/ld-linux-x86-64.so.2"),
        ("lib64/libc.so.6", "/lib64/libc.so.6"),
        ("usr/bin/localedef", "/bin/localedef"),
    ] {
        let mut source = libc.files.open_file(find(from)?)?;
        rootfs::write_with(&root, to.as_ref(), 0o755, |mut file| io::copy(&mut source, &mut file).map(drop))?;
    }
    copy_tree(&libc.files.path().join(find("usr/share/i18n/locales")?), &root, "/i18n/locales")?;
    // It is inflated here, since localedef would call gzip, which this root lacks.
    let charmap = libc.files.open_file(find("usr/share/i18n/charmaps/UTF-8.gz")?)?;
    let inflate = |mut file: &_| io::copy(&mut decompress(charmap)?, &mut file).map(drop);
    rootfs::write_with(&root, "/i18n/UTF-8".as_ref(), 0o644, inflate)?;
    rootfs::write(&root, "/i18n/C", SOURCE, 0o644)?;
    rootfs::add_system_files(&root)?;
    rootfs::reset_times(&root)?;

    let env =
        [("I18NPATH", "/i18n"), ("LC_ALL", "C")].map(|(name, value)| (name.into(), value.into())).into();
    let id = key("localedef", libc.digest);
    let runner = Runner::read_only(assembly.cx, assembly.runtime, id, root.path().to_owned(), env);
    let output = runner.command(&["/bin/localedef", "-f", "/i18n/UTF-8", "-i", "/i18n/C", "/src/"])?.run()?;
    let output = output.success_or(|_| Error::machine("cannot compile the locale C.UTF-8"))?;

    walk_sorted(output.files.path(), |name, found| {
        if found.is_dir() {
            return Ok(());
        }
        let mut source = output.files.open_file(name)?;
        rootfs::write_with(locale, name, 0o644, |mut file| {
            io::copy(&mut source, &mut file)?;
            if name == Path::new("LC_COLLATE") { sort_by_bytes(&source, file) } else { Ok(()) }
        })
    })
}

/// With any collation rules, the characters that this glibc does not know compare as equal, and
/// `sort -u` loses lines. With none, it compares bytes. localedef cannot be asked for that, so the
/// count of rules, which is the file's first item, is set to zero.
fn sort_by_bytes(compiled: &File, copy: &File) -> io::Result<()> {
    let mut offset = [0; 4];
    compiled.read_exact_at(&mut offset, 8)?;
    copy.write_all_at(&[0; 4], u32::from_le_bytes(offset).into())
}
