//! Whether a `SHA256SUMS` says what the receipt says, however it was saved.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use super::details;
use crate::base::{Blob, Digest, Document, Result, read_at_most};
use crate::model::output_names::CHECKSUMS;
use crate::model::{Receipt, receipt};

/// What is wrong with the sums in `folder`. Whoever runs `sha256sum -c` must be checking the receipt's hashes.
/// The other files of a release page that they list, and that were not downloaded, are added to `absent`.
pub fn flaws(
    folder: &Path,
    receipt: &Receipt,
    is_flat: bool,
    absent: &mut Vec<String>,
) -> Result<Vec<String>> {
    let bytes = read_at_most(&folder.join(CHECKSUMS), receipt::MAX_BYTES)?;
    let document = Document::new(CHECKSUMS, &String::from_utf8_lossy(&bytes));
    let mut expected: BTreeMap<&str, Digest> = BTreeMap::new();
    for (path, blob) in receipt.artifacts().filter_map(|file| Some((&file.path, file.leaf.blob()?))) {
        expected.insert(path.as_str(), blob.digest);
    }
    let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let flat: HashSet<_> =
        expected.iter().filter(|_| is_flat).map(|(path, digest)| (last(path), *digest)).collect();
    // The sums of a release page may cover the receipt and the like too.
    let mut hashed = HashMap::new();
    let mut is_other_file = |name: &str, digest| {
        let path = Some(folder.join(name)).filter(|path| !name.contains('/') && path.is_file());
        let hash = || Some(File::open(path?).and_then(Blob::read).ok()?.digest);
        *hashed.entry(name.to_owned()).or_insert_with(hash) == Some(digest)
    };
    let names: HashSet<_> = flat.iter().map(|(name, _)| name).collect();
    let is_absent = |name: &String| {
        is_flat && !names.contains(&last(name)) && folder.join(name).symlink_metadata().is_err()
    };
    let (mut flaws, mut listed) = (Vec::new(), HashSet::new());
    for (number, line) in (1..).zip(document.text().lines()) {
        match parse(line) {
            None if line.trim().is_empty() || line.starts_with('#') => {}
            None => flaws.push(format!("line {number} is not a SHA-256 and a name")),
            Some(entry) if listed.contains(&entry) => {}
            Some(entry)
                if expected.get(&entry.0[..]) == Some(&entry.1)
                    || flat.contains(&entry)
                    || is_other_file(&entry.0, entry.1) =>
            {
                listed.insert(entry);
            }
            Some((name, _)) if is_absent(&name) => absent.push(name),
            Some((name, _)) => {
                flaws.push(format!("line {number} gives {name:?} a hash that the receipt does not"))
            }
        }
    }
    let is_listed = |path: &str, digest| {
        listed.contains(&(path.to_owned(), digest)) || is_flat && listed.contains(&(last(path), digest))
    };
    let unlisted = expected.iter().filter(|&(path, &digest)| !is_listed(path, digest));
    flaws.extend(unlisted.map(|(path, _)| format!("it lacks the receipt's line for {path:?}")));
    Ok(details(&flaws))
}

/// A line as `sha256sum` writes it: in text or binary mode, or with `--tag`.
fn parse(line: &str) -> Option<(String, Digest)> {
    let plain = line.strip_prefix('\\').unwrap_or(line);
    let (name, digest) = match plain.strip_prefix("SHA256 (") {
        Some(tagged) => tagged.rsplit_once(") = ")?,
        None => plain
            .split_once(' ')
            .map(|(digest, name)| (name.strip_prefix([' ', '*']).unwrap_or(name), digest))?,
    };
    let name = name.strip_prefix("./").unwrap_or(name);
    let unescaped = || {
        Vec::from_iter(name.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r"\r", "\r")))
            .join("\\")
    };
    Some((if plain == line { name.to_owned() } else { unescaped() }, digest.parse().ok()?))
}
