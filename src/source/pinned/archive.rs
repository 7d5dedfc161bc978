//! From a downloaded file to the tree that it gives.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::base::{Blob, Error, IoContext, RelPath, Result, from_disk};
use crate::formats::confined::{ArchiveModes, Confined, decompress};
use crate::model::project_lock::Request;
use crate::model::{Leaf, Listing, Mode, Modes, Node, Tree, contract};
use crate::store::Context;

/// The name that a download which is not unpacked has in its tree.
pub const LONE_FILE: &str = "file";

/// The same limits as for a tar archive.
const MAX_ENTRIES: usize = 5_000_000;
const MAX_BYTES: u128 = 256 << 30;

/// Leaves the tree and its files in the store.
pub fn unpack(cx: &Context, file: Blob, request: &Request) -> Result<Arc<Tree>> {
    let tree = match *request {
        Request::File { unpack: true, strip_components, .. } => {
            cx.store.copy_blob(file.digest, io::sink())?;
            let scratch = cx.store.scratch()?;
            let modes = extract(&cx.store.blob_path(file.digest), &Confined::open(scratch.path())?)
                .map_err(|error| error.hint("`unpack = false` takes the file as it is"))?;
            store_files(cx, scratch.path(), &modes, strip_components)?
        }
        _ => Tree::new(vec![(LONE_FILE.to_owned(), Node::Leaf(Leaf::file(file, false)))]),
    };
    cx.store.put_tree(&tree)?;
    Ok(tree)
}

fn extract(path: &Path, into: &Confined) -> Result<ArchiveModes> {
    let mut file = File::open(path).cannot("read", path)?;
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic).and_then(|_| file.rewind()).cannot("read", path)?;
    let mut modes = ArchiveModes::default();
    if magic == b"PK\x03\x04" {
        unzip(file, into, &mut modes)?;
    } else {
        into.unpack_with(decompress(file).cannot("read", path)?, &mut modes)?;
    }
    Ok(modes)
}

fn unzip(file: File, into: &Confined, modes: &mut ArchiveModes) -> Result<()> {
    let damaged = |cause| Error::input(format!("cannot read the archive: {cause}"));
    let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    if zip.len() > MAX_ENTRIES || zip.decompressed_size().is_some_and(|bytes| bytes > MAX_BYTES) {
        return Err(Error::input("the archive is past the limit of 5,000,000 entries or 256 GiB"));
    }
    for index in 0..zip.len() {
        let entry = zip.by_index(index).map_err(damaged)?;
        // Some Windows programs write backslashes, though the format allows only slashes.
        let name = entry.name().map_err(damaged)?.replace('\\', "/");
        let (path, is_folder) = match (RelPath::new(&name), name.ends_with('/')) {
            (Ok(path), is_folder) => (path, is_folder),
            // Such as `./`.
            (Err(_), true) => continue,
            (Err(cause), false) => return Err(Error::input(format!("in the archive, {cause}"))),
        };
        // Some programs write a mode of 0, or a file's mode for a folder, and mean the usual one.
        let needed = if is_folder { 0o500 } else { 0o400 };
        // The library leaves out the setuid, setgid and sticky bits.
        let mode = entry.unix_mode().map(|mode| match entry.external_attributes() >> 16 {
            written if written & 0o777 == mode & 0o777 => written,
            _ => mode,
        });
        let mode = mode.filter(|mode| mode & needed == needed);
        modes.0.extend(mode.map(|mode| (path.as_ref().to_owned(), mode & 0o7777)));
        if is_folder {
            into.create_dir_all(&path)?;
            continue;
        }
        let (is_link, size, mode) =
            (entry.is_symlink(), entry.size(), entry.unix_mode().unwrap_or(0) & 0o100 | 0o644);
        if is_link {
            into.symlink(&path, io::read_to_string(entry.take(4096)).cannot_input("unpack", &path)?)?;
            continue;
        }
        let copied = io::copy(&mut entry.take(size.saturating_add(1)), &mut into.create_file(&path, mode)?);
        if copied.cannot_input("unpack", &path)? != size {
            return Err(Error::input(format!("the archive misstates the size of {name:?}")));
        }
    }
    Ok(())
}

/// What `tar x` gives under the step's umask. A mode with a setuid, setgid or sticky bit is deliberate, and
/// stays whole.
fn after_umask(mode: u32) -> u32 {
    if mode & 0o7000 == 0 { mode & !contract::UMASK } else { mode }
}

/// Stores what is under `folder`, each path without its first `strip` names.
fn store_files(cx: &Context, folder: &Path, modes: &ArchiveModes, strip: usize) -> Result<Arc<Tree>> {
    let entries =
        walkdir::WalkDir::new(folder).into_iter().collect::<Result<Vec<_>, _>>().cannot("list", folder)?;
    let store = |entry: &walkdir::DirEntry| {
        let path = entry.path();
        let (metadata, inner) =
            (fs::symlink_metadata(path).cannot("read", path)?, path.strip_prefix(folder).unwrap_or(path));
        let kept: PathBuf = inner.iter().skip(strip).collect();
        if kept.as_os_str().is_empty() {
            return Ok(None);
        }
        let text = |path: &Path| from_disk(path.as_os_str().as_encoded_bytes());
        let bits = after_umask(modes.0.get(inner).copied().unwrap_or(metadata.mode() & 0o777));
        let (leaf, mode) = if metadata.is_dir() {
            (None, Mode::of_folder(bits))
        } else if metadata.is_symlink() {
            (Some(Leaf::Link { link: text(&fs::read_link(path).cannot("read", path)?) }), Mode::usual(true))
        } else {
            let blob = cx.store.put(File::open(path).cannot("read", path)?)?;
            (Some(Leaf::file(blob, metadata.mode() & 0o100 != 0)), Mode::of_file(bits))
        };
        Ok(Some((RelPath::new(&text(&kept)).expect("a folder's entry is a plain name"), leaf, mode)))
    };
    let stored = entries.par_iter().filter_map(|entry| store(entry).transpose());
    let mut stored = stored.collect::<Result<Vec<_>>>()?;
    // Stripping can give several folders one name, or a folder and a file. The file wins, and then the
    // highest mode, so that the order of the walk does not.
    stored.sort_by_key(|(_, leaf, mode)| (leaf.is_some(), mode.bits()));
    let (mut listing, mut modes) = (Listing::new(), Modes::new());
    for (path, leaf, mode) in stored {
        if leaf.is_some_and(|leaf| listing.insert(path.clone(), leaf).is_some()) {
            return Err(Error::input(format!(
                "with `strip-components = {strip}`, two files of the archive are both {:?}",
                path.as_str()
            )));
        }
        modes.insert(path, mode);
    }
    if listing.is_empty() {
        return Err(Error::input(format!("with `strip-components = {strip}`, the archive has no file")));
    }
    Tree::with_modes(&listing, &modes)
}
