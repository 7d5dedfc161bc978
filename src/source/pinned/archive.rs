//! From a downloaded file to the tree that it gives.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::base::{Blob, Error, IoContext, RelPath, Result, from_disk};
use crate::formats::confined::{Confined, decompress};
use crate::model::project_lock::Request;
use crate::model::{Leaf, Listing, Node, Tree};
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
            extract(&cx.store.blob_path(file.digest), &Confined::open(scratch.path())?)
                .map_err(|error| error.hint("`unpack = false` takes the file as it is"))?;
            Tree::from_listing(&store_files(cx, scratch.path(), strip_components)?)?
        }
        _ => Tree::new(vec![(LONE_FILE.to_owned(), Node::Leaf(Leaf::file(file, false)))]),
    };
    cx.store.put_tree(&tree)?;
    Ok(tree)
}

fn extract(path: &Path, into: &Confined) -> Result<()> {
    let mut file = File::open(path).cannot("read", path)?;
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic).and_then(|_| file.rewind()).cannot("read", path)?;
    if magic == b"PK\x03\x04" {
        unzip(file, into)
    } else {
        into.unpack(decompress(file).cannot("read", path)?)
    }
}

fn unzip(file: File, into: &Confined) -> Result<()> {
    let damaged = |cause| Error::input(format!("cannot read the archive: {cause}"));
    let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    if zip.len() > MAX_ENTRIES || zip.decompressed_size().is_some_and(|bytes| bytes > MAX_BYTES) {
        return Err(Error::input("the archive is past the limit of 5,000,000 entries or 256 GiB"));
    }
    for index in 0..zip.len() {
        let entry = zip.by_index(index).map_err(damaged)?;
        // Some Windows programs write backslashes, though the format allows only slashes.
        let name = entry.name().map_err(damaged)?.replace('\\', "/");
        if name.ends_with('/') {
            continue;
        }
        let path = RelPath::new(&name).map_err(|cause| Error::input(format!("in the archive, {cause}")))?;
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

/// Stores the files under `folder`, each without its first `strip` names.
fn store_files(cx: &Context, folder: &Path, strip: usize) -> Result<Listing> {
    let entries =
        walkdir::WalkDir::new(folder).into_iter().collect::<Result<Vec<_>, _>>().cannot("list", folder)?;
    let store = |entry: &walkdir::DirEntry| {
        let path = entry.path();
        let metadata = fs::symlink_metadata(path).cannot("read", path)?;
        let kept: PathBuf = path.strip_prefix(folder).unwrap_or(path).iter().skip(strip).collect();
        if metadata.is_dir() || kept.as_os_str().is_empty() {
            return Ok(None);
        }
        let text = |path: &Path| from_disk(path.as_os_str().as_encoded_bytes());
        let executable = metadata.mode() & 0o100 != 0;
        let leaf = match metadata.is_symlink() {
            true => Leaf::Link { link: text(&fs::read_link(path).cannot("read", path)?) },
            false => Leaf::file(cx.store.put(File::open(path).cannot("read", path)?)?, executable),
        };
        Ok(Some((RelPath::new(&text(&kept)).expect("a folder's entry is a plain name"), leaf)))
    };
    let mut listing = Listing::new();
    let stored = entries.par_iter().filter_map(|entry| store(entry).transpose());
    for (path, leaf) in stored.collect::<Result<Vec<_>>>()? {
        if listing.insert(path.clone(), leaf).is_some() {
            return Err(Error::input(format!(
                "with `strip-components = {strip}`, two files of the archive are both {:?}",
                path.as_str()
            )));
        }
    }
    if listing.is_empty() {
        return Err(Error::input(format!("with `strip-components = {strip}`, the archive has no file")));
    }
    Ok(listing)
}
