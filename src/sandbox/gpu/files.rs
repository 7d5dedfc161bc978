//! A GPU driver's files as mounts. What `ldconfig` and NVIDIA's link hook would do to a root is done
//! with more mounts.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Component, Path, PathBuf};

use object::elf::{DT_SONAME, FileHeader64};
use object::read::elf::FileHeader;
use object::{Endianness, ReadCache};

use crate::base::{IoContext, Result, entries};
use crate::sandbox::process::{GPU_LIBRARY_DIR, Mount};

/// Sandbox path to host path.
pub type Files = BTreeMap<PathBuf, PathBuf>;

pub struct Link {
    pub at: PathBuf,
    pub target: PathBuf,
}

/// Engines want real paths, and a file that has gone should be named before anything runs.
pub fn mounts(files: Files) -> Result<Vec<Mount>> {
    let mount = |(at, host): (PathBuf, PathBuf)| {
        Ok(Mount { host: host.canonicalize().cannot("find", &host)?, at: at.to_string_lossy().into_owned() })
    };
    files.into_iter().map(mount).collect()
}

/// The name that programs load a 64-bit library by.
pub fn soname(library: &Path) -> Option<String> {
    let data = &ReadCache::new(File::open(library).ok()?);
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let table = header.sections(endian, data).ok()?.dynamic_table(endian, data).ok()?;
    let name = table.string(table.iter().find(|entry| entry.tag == DT_SONAME)?).ok()?;
    str::from_utf8(name).ok().filter(|name| !name.contains('/')).map(str::to_owned)
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The entries of `folder`, sorted; none if it cannot be listed.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths = entries(folder);
    paths.sort();
    paths
}

/// Adds `links` to `files`, and puts every library where the loader looks. `folders` are sandbox
/// folders that hold libraries, which matters where a whole folder is mounted.
pub fn link_and_cache(files: &mut Files, links: &[Link], folders: &[PathBuf]) {
    for (at, host) in libraries(files.clone()) {
        if let Some(name) = soname(&host) {
            add(files, at.with_file_name(name), host);
        }
    }
    // A link may lead to a link that comes later. One that leads to no driver file is left out.
    let mut waiting: Vec<&Link> = links.iter().collect();
    loop {
        let before = waiting.len();
        waiting.retain(|link| match on_host(files, &link.destination()) {
            Some(host) => {
                add(files, link.at.clone(), host);
                false
            }
            None => true,
        });
        if waiting.len() == before {
            break;
        }
    }
    let in_folders = folders.iter().filter_map(|folder| on_host(files, folder)).flat_map(|host| list(&host));
    let found: Vec<_> =
        libraries(files.clone().into_iter().chain(in_folders.map(|host| (host.clone(), host)))).collect();
    for (at, host) in found {
        for name in soname(&host).as_deref().into_iter().chain([file_name(&at)]) {
            add(files, Path::new(GPU_LIBRARY_DIR).join(name), host.clone());
        }
    }
}

/// A driver also ships 32-bit libraries under the same names, which must not take the others' place.
fn libraries(
    files: impl IntoIterator<Item = (PathBuf, PathBuf)>,
) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let is_32_bit = |host: &Path| {
        File::open(host).is_ok_and(|file| {
            matches!(object::FileKind::parse(&ReadCache::new(file)), Ok(object::FileKind::Elf32))
        })
    };
    files.into_iter().filter(move |(at, host)| {
        let name = file_name(at);
        name.starts_with("lib") && name.contains(".so") && host.is_file() && !is_32_bit(host)
    })
}

/// Nothing can be added inside a mounted folder, and the first file given for a path stays.
fn add(files: &mut Files, at: PathBuf, host: PathBuf) {
    if !at.ancestors().any(|path| files.contains_key(path)) {
        files.insert(at, host);
    }
}

fn on_host(files: &Files, path: &Path) -> Option<PathBuf> {
    let (at, host) = path.ancestors().find_map(|at| files.get_key_value(at))?;
    let host: PathBuf = host.components().chain(path.strip_prefix(at).ok()?.components()).collect();
    host.exists().then_some(host)
}

impl Link {
    fn destination(&self) -> PathBuf {
        let mut path = PathBuf::new();
        for part in self.at.with_file_name(&self.target).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                other => path.push(other),
            }
        }
        path
    }
}
