//! Installing unpacked packages into one prefix.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::base_system::NATIVE_TRIPLETS;
use super::flags::DroppedFlags;
use super::make;
use super::package::Package;
use super::relocate::relocate;
use crate::base::{Error, IoContext, Result, walk_sorted};
use crate::formats::confined::Confined;
use crate::model::definition::is_word;
use crate::toolchain::assemble::linker::Linker;
use crate::toolchain::assemble::rootfs;

struct Prefix<'a> {
    root: &'a Confined,
    path: &'a str,
    python: Option<Python>,
    linker: &'a Linker,
    flags: &'a DroppedFlags,
}

struct Python {
    program: String,
    /// Relative to the prefix.
    site_packages: PathBuf,
}

pub fn install(
    root: &Confined,
    path: &str,
    packages: &HashMap<&str, Package>,
    linker: &Linker,
    flags: &DroppedFlags,
) -> Result<()> {
    let python = packages.get("python").map(|package| {
        let index = &package.info.index;
        let series = index.version.split('.').take(2).collect::<Vec<_>>().join(".");
        let usual = format!("lib/python{series}/site-packages");
        let site_packages = index.python_site_packages_path.clone().unwrap_or(usual).into();
        Python { program: format!("{path}/bin/python{series}"), site_packages }
    });
    let prefix = Prefix { root, path, python, linker, flags };
    root.create_dir_all(path)?;
    for package in dependencies_first(packages) {
        prefix
            .add(package)
            .map_err(|error| error.within(format_args!("package {}", package.info.index.name)))?;
    }
    prefix.add_unprefixed_names()
}

/// The order of installation: a package overwrites earlier ones' files. Ties and cycles are broken by name.
fn dependencies_first<'a>(packages: &'a HashMap<&str, Package>) -> Vec<&'a Package> {
    let mut names: Vec<&str> = packages.keys().copied().collect();
    names.sort_unstable();
    let mut stack: Vec<(&str, bool)> = names.into_iter().rev().map(|name| (name, false)).collect();
    let (mut seen, mut order) = (HashSet::new(), Vec::new());
    while let Some((name, ready)) = stack.pop() {
        let Some(package) = packages.get(name) else { continue };
        if ready {
            order.push(package);
        } else if seen.insert(name) {
            stack.push((name, true));
            let needed = package.info.index.depends.iter().rev();
            stack.extend(
                needed.filter_map(|spec| Some((spec.split(|c| " =<>!~[".contains(c)).next()?, false))),
            );
        }
    }
    order
}

impl Prefix<'_> {
    fn add(&self, package: &Package) -> Result<()> {
        let no_python = || Error::input("it needs a `python` in the same prefix");
        let python =
            package.is_noarch_python().then(|| self.python.as_ref().ok_or_else(no_python)).transpose()?;
        walk_sorted(package.files.path(), |name, found| {
            let path =
                Path::new(self.path).join(python.map_or(name.to_owned(), |python| python.destination(name)));
            // If one package has a folder where another has a symlink (a sysroot's `lib`), the first stays.
            if found.is_dir() {
                return self.root.create_dir_all(&path);
            }
            if found.is_symlink() && self.is_folder(&path)? {
                return Ok(());
            }
            match package.info.placeholders.get(name).filter(|_| found.is_file()) {
                None => self.linker.link(&package.files, name, found, self.root, &path),
                Some(old) if old.binary && old.text.len() < self.path.len() => Err(Error::input(format!(
                    "{} has room for a prefix of {} bytes, and {} is longer",
                    name.display(),
                    old.text.len(),
                    self.path
                ))),
                Some(old) => {
                    let source = package.files.open_file(name)?;
                    rootfs::write_with(self.root, &path, found.mode() & 0o777, |file| {
                        relocate(source, file, old, self.path)
                    })
                }
            }?;
            if found.is_file() { self.adjust(name, &path, found.mode() & 0o777) } else { Ok(()) }
        })?;
        let Some(python) = python else { return Ok(()) };
        package.info.entry_points.iter().try_for_each(|point| {
            let (name, script) = python.entry_point_script(point)?;
            rootfs::write(self.root, format!("{}/bin/{name}", self.path), &script, 0o755)
        })
    }

    /// Replaces the package's file `name`, now at `path`, with a changed copy if it needs one.
    fn adjust(&self, name: &Path, path: &Path, mode: u32) -> Result<()> {
        let is_make = name == Path::new("bin/make");
        if !is_make && (!self.flags.may_be_in(name) || self.is_binary(path)?) {
            return Ok(());
        }
        let old = rootfs::read_bytes(self.root, path)?.unwrap_or_default();
        let mut new = old.clone();
        if is_make {
            make::bind_first_posix_spawn(&mut new);
        } else if let Ok(text) = str::from_utf8(&old) {
            new = self.flags.remove_from(text).into();
        }
        if new == old { Ok(()) } else { rootfs::write_bytes(self.root, path, &new, mode) }
    }

    fn is_binary(&self, path: &Path) -> Result<bool> {
        let mut head = Vec::new();
        self.root.open_file(path)?.take(16).read_to_end(&mut head).cannot("read", path)?;
        Ok(head.contains(&0))
    }

    /// Whether `path` is itself a folder, and not a link to one.
    fn is_folder(&self, path: &Path) -> Result<bool> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(true) };
        let whole = self.root.resolve(parent)?.map(|real| self.root.path().join(real).join(name));
        Ok(whole.is_some_and(|whole| fs::symlink_metadata(whole).is_ok_and(|found| found.is_dir())))
    }

    /// Links `gcc` to `x86_64-conda-linux-gnu-gcc`, and so on, unless a package has a program of that name.
    fn add_unprefixed_names(&self) -> Result<()> {
        let bin = format!("{}/bin", self.path);
        let names = rootfs::list(self.root, &bin)?;
        let mut taken: HashSet<&str> = names.iter().map(String::as_str).collect();
        for name in &names {
            let plain =
                NATIVE_TRIPLETS.iter().find_map(|triplet| name.strip_prefix(triplet)?.strip_prefix('-'));
            if let Some(plain) = plain.filter(|plain| is_word(plain, "+-._") && taken.insert(plain)) {
                self.root.symlink(format!("{bin}/{plain}"), name)?;
            }
        }
        Ok(())
    }
}

impl Python {
    /// Where a file of a `noarch: python` package goes, relative to the prefix.
    fn destination(&self, name: &Path) -> PathBuf {
        let moved = |from: &str, to: &Path| name.strip_prefix(from).ok().map(|rest| to.join(rest));
        let moved =
            moved("site-packages", &self.site_packages).or_else(|| moved("python-scripts", "bin".as_ref()));
        moved.unwrap_or_else(|| name.to_owned())
    }

    /// The name and text of the script for `name = module:function`.
    fn entry_point_script<'a>(&self, point: &'a str) -> Result<(&'a str, String)> {
        let parse = || {
            let (name, target) = point.split('[').next()?.split_once('=')?;
            let (module, function) = target.split_once(':')?;
            let parts = [name, module, function].map(str::trim);
            parts.iter().all(|part| is_word(part.trim_start_matches('_'), "+-._")).then_some(parts)
        };
        let [name, module, function] =
            parse().ok_or_else(|| Error::input(format!("{point:?} is not an entry point")))?;
        let object = function.split('.').next().unwrap_or(function);
        let body = format!(
            "from {module} import {object}\n\nif __name__ == '__main__':\n    sys.exit({function}())\n"
        );
        Ok((name, format!("#!{}\nimport sys\n\n{body}", self.program)))
    }
}
