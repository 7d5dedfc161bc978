//! Taking a step's outputs from its `/src` into the store. No symlink is ever followed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::leaks::{check_content, check_text};
use super::{Failure, Made};
use crate::base::secret::Secrets;
use crate::base::{
    Cause, Cursor, Error, IoContext, Pattern, Patterns, RelPath, Result, allow, printable, to_disk,
};
use crate::formats::normalize;
use crate::model::tree::{self, MAX_DEPTH};
use crate::model::{Action, Leaf, Listing, Mode, Modes, Node, Tree, contract};
use crate::sandbox::Wanted;
use crate::store::Context;

/// How many files are looked at for a hint, when a pattern matches nothing.
const HINT_SEARCH: usize = 200_000;

fn refusal(message: String) -> Error {
    Error::step(message).because(Cause::StepFailed)
}

fn patterns(action: &Action) -> Result<Patterns> {
    Patterns::parse(action.outputs.iter().chain(&action.optional_outputs))
}

/// The parts of `/src` in which outputs can lie.
pub fn wanted(action: &Action) -> Result<Wanted> {
    let starts = patterns(action)?
        .iter()
        .filter(|pattern| !pattern.excludes())
        .map(Pattern::fixed_start)
        .collect::<Option<_>>();
    Ok(starts.map_or(Wanted::Everything, Wanted::Paths))
}

/// The files of the source that a build on the host may have left: those that the outputs select, and
/// object files. With the time of the others, they would look up to date to make.
pub fn outdated(action: &Action, source: &Arc<Tree>) -> Result<Vec<PathBuf>> {
    fn gather(tree: &Tree, folder: &Path, only: &str, found: &mut BTreeSet<PathBuf>) {
        for (name, node) in tree.entries() {
            match node {
                Node::Folder(inner) => gather(inner, &folder.join(to_disk(name)), only, found),
                Node::Leaf(Leaf::File { .. }) if name.ends_with(only) => {
                    _ = found.insert(folder.join(to_disk(name)))
                }
                Node::Leaf(_) => {}
            }
        }
    }
    let mut found = BTreeSet::new();
    gather(&source.select(&patterns(action)?.start()), Path::new(""), "", &mut found);
    gather(source, Path::new(""), ".o", &mut found);
    Ok(Vec::from_iter(found))
}

pub fn outputs(
    cx: &Context,
    action: &Action,
    source: &Arc<Tree>,
    workspace: &Path,
    secrets: &Secrets,
) -> Result<Result<Made, Failure>> {
    match collect(cx, action, source, workspace, secrets).map_err(|error| error.masked(secrets)) {
        Err(error) if error.cause == Cause::StepFailed => Ok(Err(Failure::Refused(error))),
        other => other,
    }
}

fn collect(
    cx: &Context,
    action: &Action,
    source: &Arc<Tree>,
    workspace: &Path,
    secrets: &Secrets,
) -> Result<Result<Made, Failure>> {
    let patterns = patterns(action)?;
    let (mut listing, mut modes) = (Listing::new(), Modes::new());
    for Found { path, leaf, mode } in folder(cx, workspace, secrets, "", &patterns.start())? {
        modes.extend(mode.map(|mode| (path.clone(), mode)));
        listing.extend(leaf.map(|leaf| (path, leaf)));
    }
    let mut outputs = Tree::with_modes(&listing, &modes)?;
    for (index, pattern) in patterns.iter().take(action.outputs.len()).enumerate() {
        if !pattern.excludes() && !outputs.has_any(&Patterns::new(vec![pattern.clone()]).start()) {
            let written =
                written(workspace, pattern, action.epoch).iter().map(|path| secrets.mask(path)).collect();
            return Ok(Err(Failure::Missing { index, written }));
        }
    }
    check_links(&listing)?;

    let mut normalized = Default::default();
    if action.contract.normalize > 0 {
        let mut files: BTreeMap<_, _> =
            listing.iter().filter_map(|(path, leaf)| Some((path.clone(), leaf.blob()?))).collect();
        let needs = action.needs.values().map(|&tree| cx.store.read_tree(tree, None));
        let inputs = &needs.chain([Ok(source.clone())]).collect::<Result<Vec<_>>>()?;
        let modified = &|path: &RelPath| Some(workspace.join(path.as_str()).metadata().ok()?.mtime());
        let job = normalize::Job { epoch: action.epoch, inputs, modified };
        normalized = normalize::outputs(&cx.store, &job, &mut files)?;
        for (path, leaf) in &mut listing {
            if let Leaf::File { executable, .. } = *leaf {
                *leaf = Leaf::file(files[path], executable);
            }
        }
        outputs = Tree::with_modes(&listing, &modes)?;
    }
    cx.store.put_tree(&outputs)?;
    Ok(Ok(Made { outputs, normalized }))
}

#[derive(Clone)]
struct Found {
    path: RelPath,
    /// `None` for a folder.
    leaf: Option<Leaf>,
    /// `None` for a link, and for a file with the usual mode.
    mode: Option<Mode>,
}

/// The selected files, links and folders, and the folders that lead to them. `prefix` is empty, or ends with a slash.
fn folder(
    cx: &Context,
    workspace: &Path,
    secrets: &Secrets,
    prefix: &str,
    cursor: &Cursor<'_>,
) -> Result<Vec<Found>> {
    let shown = |path: &str| format!("the output `{}`", printable(path));
    if prefix.matches('/').count() > MAX_DEPTH {
        return Err(refusal(tree::too_deep(prefix).message));
    }
    let dir = workspace.join(prefix);
    let mode = Mode::of_folder(allow(&dir, 0o500).cannot("list", shown(prefix))?);
    let entries: Vec<_> = fs::read_dir(&dir).and_then(Iterator::collect).cannot("list", shown(prefix))?;
    let take = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let Some(cursor) = cursor.enter(&name.to_string_lossy()) else { return Ok(Vec::new()) };
        let kind = entry.file_type().cannot("read", shown(prefix))?;
        if !kind.is_dir() && !cursor.selects() {
            return Ok(Vec::new());
        }
        let not_utf8 = |part| {
            refusal(format!("the {part} of the output {:?} is not UTF-8", Path::new(prefix).join(&name)))
        };
        let path = format!("{prefix}{}", name.to_str().ok_or_else(|| not_utf8("name"))?);
        let (leaf, mode) = if kind.is_dir() {
            return folder(cx, workspace, secrets, &format!("{path}/"), &cursor);
        } else if kind.is_symlink() {
            let target = fs::read_link(entry.path()).cannot("read", shown(&path))?;
            let link = target.into_os_string().into_string().map_err(|_| not_utf8("target"))?;
            check_text(secrets, &link, || format!("the target of {}", shown(&path)))?;
            (Leaf::Link { link }, None)
        } else if kind.is_file() {
            let mode = Mode::of_file(allow(&entry.path(), 0o400).cannot("read", shown(&path))?);
            check_content(cx, secrets, &entry.path(), &path)?;
            let blob = cx.store.put(File::open(entry.path()).cannot("read", shown(&path))?)?;
            let executable = mode.is_executable();
            (Leaf::file(blob, executable), Some(mode).filter(|&mode| mode != Mode::usual(executable)))
        } else {
            return Err(refusal(format!("{} is not a file, folder or symlink", shown(&path)))
                .hint("leave it out with a `!` pattern"));
        };
        check_text(secrets, &path, || format!("the name of {}", shown(&path)))?;
        let path = RelPath::new(&path).expect("a folder's entry is a plain name");
        Ok(vec![Found { path, leaf: Some(leaf), mode }])
    };
    let mut found = entries.into_par_iter().map(take).collect::<Result<Vec<_>>>()?.concat();
    if !prefix.is_empty() && (cursor.selects() || !found.is_empty()) {
        check_text(secrets, prefix, || format!("the name of {}", shown(prefix)))?;
        let path = RelPath::new(prefix).expect("it is made of plain names");
        found.push(Found { path, leaf: None, mode: Some(mode) });
    }
    Ok(found)
}

/// A published link must not lead out of its job's folder, by itself or through another link.
pub fn check_links(listing: &Listing) -> Result<()> {
    let is_link = |names: &[&str]| {
        RelPath::new(&names.join("/")).is_ok_and(|path| matches!(listing.get(&path), Some(Leaf::Link { .. })))
    };
    for (path, leaf) in listing {
        let Leaf::Link { link } = leaf else { continue };
        let mut names: Vec<&str> = path.names().collect();
        names.pop();
        let mut followed_link = false;
        let stays_inside = link.split('/').all(|name| match name {
            "" | "." => true,
            ".." => !followed_link && names.pop().is_some(),
            _ => {
                names.push(name);
                followed_link |= is_link(&names);
                true
            }
        });
        if link.starts_with('/') || !stays_inside {
            return Err(refusal(format!(
                "the output `{}` is a symlink to `{}`, which leads outside the outputs",
                printable(path.as_str()),
                printable(link)
            ))
            .hint("make the link relative, copy the file with `cp -L`, or pack it in an archive"));
        }
    }
    Ok(())
}

/// A few files that the step wrote; those whose names fit `pattern`, if there are any.
fn written(workspace: &Path, pattern: &Pattern, epoch: u64) -> Vec<String> {
    let files = walkdir::WalkDir::new(workspace.join("")).into_iter().flatten().take(HINT_SEARCH);
    let new = files.filter(|entry| {
        fs::symlink_metadata(entry.path()).is_ok_and(|found| {
            !found.is_dir() && ![epoch, contract::outdated(epoch)].contains(&(found.mtime() as u64))
        })
    });
    let mut found: Vec<(bool, String)> = new
        .filter_map(|entry| {
            let path = entry.path().strip_prefix(workspace).ok()?.to_string_lossy().into_owned();
            Some((!pattern.matches_last_name(&entry.file_name().to_string_lossy()), path))
        })
        .collect();
    found.sort();
    let best = found.first().map(|(unfit, _)| *unfit);
    found.into_iter().take_while(|(unfit, _)| Some(*unfit) == best).take(5).map(|(_, path)| path).collect()
}
