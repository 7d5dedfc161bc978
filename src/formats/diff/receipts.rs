//! Comparing two receipts: each job's inputs, and its artifacts where they can be found.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::bytes::{self, Section};
use super::compare::files;
use super::difference::{Difference, gather};
use super::tree::{Entry, read_folder, shown};
use crate::base::{Blob, IoContext, Result};
use crate::formats::archive::Span;
use crate::formats::archive::container::Kind;
use crate::model::{Action, Leaf, Receipt, ReceiptJob, Tree, tree};
use crate::store::Store;

/// Whether the file says that it is a receipt.
pub fn is_receipt(path: &Path) -> Result<bool> {
    let head = Span::open(path).and_then(|span| span.read(0, 64)).cannot_input("read", path)?;
    let head = String::from_utf8_lossy(&head).replace(['\u{feff}', ' ', '\t', '\r', '\n'], "");
    Ok(head.starts_with(r#"{"format":"hermetic-receipt""#))
}

/// How two receipts differ. A location starts with a job's name or "options". `folders` hold the receipts.
pub fn receipts(store: &Store, [a, b]: [&Receipt; 2], folders: [&Path; 2]) -> Result<Vec<Difference>> {
    let options = values(&a.options, &b.options, |name| format!("option {name}"));
    let mut found: Vec<_> = options.map(|found| found.inside("options")).collect();
    let local = |receipt: &Receipt| {
        BTreeMap::from_iter(
            receipt.local_sources.iter().map(|name| (name.clone(), "a local folder".to_owned())),
        )
    };
    found.extend(
        values(&local(a), &local(b), |name| format!("--source {name}")).map(|found| found.inside("options")),
    );
    let [a, b] = [a, b]
        .map(|receipt| receipt.jobs.iter().map(|job| (job.name.as_str(), job)).collect::<BTreeMap<_, _>>());
    let names: BTreeSet<&str> = a.keys().chain(b.keys()).copied().collect();
    found.extend(gather(&Vec::from_iter(names), |name| -> Result<_> {
        let found = match (a.get(name), b.get(name)) {
            (Some(a), Some(b)) => jobs(store, [a, b], folders)?,
            (a, _) => vec![Difference::only_in(a.is_some())],
        };
        Ok(found.into_iter().map(|found| found.inside(name)).collect())
    })?);
    Ok(found)
}

fn jobs(store: &Store, [a, b]: [&ReceiptJob; 2], folders: [&Path; 2]) -> Result<Vec<Difference>> {
    let mut found: Vec<_> =
        inputs(store, &a.action, &b.action)?.into_iter().map(|found| found.inside("(inputs)")).collect();
    if a.is_published() != b.is_published() {
        found.push(Difference::changed(Kind::Content, "publish", a.is_published(), b.is_published()));
    }
    let own = folders.map(|folder| Some(folder.join(&a.name)));
    found.extend(trees(store, &*a.outputs()?, &*b.outputs()?, &own)?);
    for (side, job, folder) in [("A", a, folders[0]), ("B", b, folders[1])] {
        found.extend(unlisted(side, job, folder)?);
    }
    Ok(found)
}

/// Whether the job's artifacts lie beside the receipt that is in `folder`, so that a comparison reads them.
pub fn is_at_hand(job: &ReceiptJob, folder: &Path) -> bool {
    job.made().is_empty() || job.is_published() && folder.join(&job.name).is_dir()
}

/// How the files in the job's folder are not those that its receipt lists.
fn unlisted(side: &str, job: &ReceiptJob, folder: &Path) -> Result<Vec<Difference>> {
    if !folder.join(&job.name).is_dir() || !job.is_published() {
        return Ok(Vec::new());
    }
    let mut found = BTreeMap::from_iter(
        read_folder(&folder.join(&job.name))?.into_iter().map(|(path, entry)| (shown(&path), entry)),
    );
    found.retain(|_, entry| !matches!(entry, Entry::Folder { .. }));
    let listed = BTreeMap::from_iter(
        job.outputs()?.listing().into_iter().map(|(path, leaf)| (path.to_string(), leaf)),
    );
    let names: BTreeSet<&String> = listed.keys().chain(found.keys()).collect();
    gather(&Vec::from_iter(names), |name| {
        let found = match found.get(*name) {
            Some(Entry::File { path, mode }) => Some(Leaf::file(
                File::open(path).and_then(Blob::read).cannot_input("read", path)?,
                mode & 0o100 != 0,
            )),
            Some(Entry::Link(target)) => Some(Leaf::Link { link: shown(target) }),
            _ => None,
        };
        let describe =
            |leaf: &Leaf| leaf.blob().map_or(noun(leaf), |blob| format!("{}, {}", blob.digest, noun(leaf)));
        let what = format!("what {side} lists, and what lies beside it");
        let listed = listed.get(*name);
        let difference =
            Difference::new(Kind::Content, what, listed.map(describe), found.as_ref().map(describe));
        Ok(Vec::from_iter((found.is_none() || listed != found.as_ref()).then(|| difference.inside(name))))
    })
}

fn inputs(store: &Store, a: &Action, b: &Action) -> Result<Vec<Difference>> {
    let mut found = Vec::new();
    let [mut left, mut right] = [a, b].map(|action| match serde_json::to_value(action) {
        Ok(Value::Object(fields)) => fields.into_iter().collect::<BTreeMap<_, _>>(),
        _ => unreachable!("an action is a JSON object"),
    });
    for own in ["run", "env", "needs"] {
        left.remove(own);
        right.remove(own);
    }
    let [left, right] = [left, right].map(|fields| {
        let shown = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        fields.into_iter().map(|(name, value)| (name, shown(value))).collect()
    });
    found.extend(values(&left, &right, |name| name.replace('_', "-")));
    if a.source != b.source
        && let (Ok(a), Ok(b)) = (store.read_tree(a.source, None), store.read_tree(b.source, None))
    {
        found.extend(trees(store, &a, &b, &[None, None])?.into_iter().map(|found| found.inside("source")));
    }
    let [left, right] = [a, b].map(|action| Span::of_bytes(action.run.clone().into_bytes()));
    let run = bytes::compare(&left, &right, &Section::default()).cannot("compare", "run")?;
    found.extend(run.into_iter().map(|found| found.inside("run")));
    found.extend(values(&a.env, &b.env, |name| format!("variable {name}")));
    // Secondary, since the entry of the needed job says how its outputs differ.
    let needs = values(&a.needs, &b.needs, |name| format!("outputs of {name}"));
    found
        .extend(needs.map(|found| Difference { secondary: found.a.is_some() && found.b.is_some(), ..found }));
    Ok(found)
}

fn values<'a, K: Ord, V: ToString + PartialEq>(
    a: &'a BTreeMap<K, V>,
    b: &'a BTreeMap<K, V>,
    what: impl Fn(&K) -> String,
) -> impl Iterator<Item = Difference> {
    let keys: BTreeSet<&K> = a.keys().chain(b.keys()).filter(|key| a.get(key) != b.get(key)).collect();
    keys.into_iter().map(move |key| {
        Difference::new(Kind::Content, what(key), a.get(key).map(V::to_string), b.get(key).map(V::to_string))
    })
}

/// How two trees differ. A file's bytes are sought in its side's folder, then in the store.
pub fn trees(store: &Store, a: &Tree, b: &Tree, folders: &[Option<PathBuf>; 2]) -> Result<Vec<Difference>> {
    let mut changes = Vec::new();
    tree::compare(a, b, &mut |path, a, b| changes.push((path.to_owned(), a.cloned(), b.cloned())));
    let modes = a.mode_changes_to(b).into_iter().map(|change| {
        let [a, b] = [change.old, change.new].map(|mode| mode.map(String::from));
        Difference::new(Kind::Permissions, "unusual mode, or an empty folder's", a, b)
            .inside(change.path.as_str())
    });
    let found = gather(&changes, |(name, a, b)| -> Result<_> {
        let intact = |side: usize, blob: Blob| {
            let places =
                [folders[side].as_ref().map(|folder| folder.join(name)), Some(store.blob_path(blob.digest))];
            places.into_iter().flatten().find(|path| {
                path.metadata().is_ok_and(|found| found.is_file() && found.len() == blob.size)
                    && File::open(path).and_then(Blob::read).is_ok_and(|found| found == blob)
            })
        };
        let (a, b) = match (a, b) {
            (Some(a), Some(b)) => (a, b),
            (a, _) => return Ok(vec![Difference::only_in(a.is_some()).inside(name)]),
        };
        let mut found = match (a.blob(), b.blob()) {
            (Some(old), Some(new)) if old == new => Vec::new(),
            (Some(old), Some(new)) => match (intact(0, old), intact(1, new)) {
                (Some(a), Some(b)) => files(store, &a, &b, name)?,
                (a, _) => {
                    let side = if a.is_none() { "A" } else { "B" };
                    let what = format!("digest (no intact copy of {side} is at hand)");
                    vec![Difference::changed(Kind::Content, what, old.digest, new.digest).inside(name)]
                }
            },
            (None, None) => {
                vec![Difference::changed(Kind::Path, "link target", noun(a), noun(b)).inside(name)]
            }
            _ => vec![Difference::changed(Kind::Content, "type", noun(a), noun(b)).inside(name)],
        };
        if a.blob().is_some() && b.blob().is_some() && noun(a) != noun(b) {
            found.push(Difference::changed(Kind::Permissions, "mode", noun(a), noun(b)).inside(name));
        }
        Ok(found)
    })?;
    Ok(found.into_iter().chain(modes).collect())
}

fn noun(leaf: &Leaf) -> String {
    match leaf {
        Leaf::File { executable: true, .. } => "an executable file".to_owned(),
        Leaf::File { .. } => "a plain file".to_owned(),
        Leaf::Link { link } => format!("a link to {link}"),
    }
}
