//! Keeping out of a bundle what its maker never meant to publish.

use std::fs::File;

use crate::base::{Error, IoContext, Result, printable};
use crate::model::{Listing, explain};
use crate::source::Project;
use crate::source::snapshot::git::WorkTree;
use crate::source::sniff::Nature;

const MOST_NAMED: usize = 50;

/// `files` are those of the checkout that the build had.
pub fn check(project: &Project, files: &Listing) -> Result<()> {
    project.check_no_logins()?;
    let root = &project.root;
    let (names, what, cure) = match WorkTree::owning(root)? {
        Some((tree, ..)) => {
            let untracked = tree.untracked(files.keys().map(|path| root.join(path)).collect())?;
            let names = untracked
                .iter()
                .map(|path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned());
            (
                names.collect(),
                "git does not track these inputs",
                "`git add` what is source, and ignore the rest or leave it out of `inputs`",
            )
        }
        None => (
            unnamed_keys(project, files)?,
            "these inputs are private keys",
            "leave each out with a `!` pattern in `inputs`, or spell out its path there if it is meant to be public",
        ),
    };
    if names.is_empty() {
        return Ok(());
    }
    let names: Vec<String> = names.iter().map(|name| printable(name)).collect();
    Err(Error::input(format!(
        "nothing is bundled: {what}:\n{}",
        explain::list(&names, MOST_NAMED).trim_end()
    ))
    .hint(format!("{cure}; then build again")))
}

fn unnamed_keys(project: &Project, files: &Listing) -> Result<Vec<String>> {
    let (inputs, mut keys) = (project.inputs()?, Vec::new());
    for (path, blob) in files.iter().filter_map(|(path, leaf)| Some((path, leaf.blob()?))) {
        let file = project.root.join(path);
        let (nature, _) =
            File::open(&file).and_then(|open| Nature::of(&open, blob.size)).cannot_input("read", &file)?;
        if nature == Nature::PrivateKey && !inputs.values().any(|patterns| patterns.spells_out(path.as_str()))
        {
            keys.push(path.to_string());
        }
    }
    Ok(keys)
}
