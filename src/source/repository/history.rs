//! Which commits and tags `git describe` needs in order to say in a step what it says in the checkout.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::Result;
use crate::source::WorkTree;

#[derive(Debug)]
pub struct History {
    pub head: String,
    /// The commits whose parents are all here.
    pub commits: BTreeSet<String>,
    /// The others, at which the history ends.
    pub oldest: BTreeSet<String>,
    /// The id in each ref.
    pub tags: BTreeMap<Vec<u8>, String>,
}

/// A commit, and its parents.
type Graph = Vec<(String, Vec<String>)>;

impl History {
    pub fn of(work_tree: &WorkTree) -> Result<Self> {
        work_tree.require_history()?;
        let head = work_tree.commit()?;
        let tagged = tagged_commit(work_tree, &head)?;
        let mut kept = graph(work_tree, &head, &tagged)?;
        let named = BTreeSet::from_iter(kept.iter().map(|(id, _)| id.clone()).chain([tagged.clone()]));

        // A branch that was merged since may start before the tag. git must find the way from the tag to
        // that start, or it counts the start among the commits since the tag.
        let parents = kept.iter().flat_map(|(_, parents)| parents);
        let mut wanted: BTreeSet<String> = parents.filter(|id| !named.contains(*id)).cloned().collect();
        if !wanted.is_empty() {
            let base =
                ["merge-base", "--octopus", &tagged].into_iter().chain(wanted.iter().map(String::as_str));
            let base = work_tree.history(&Vec::from_iter(base)).map(text).ok();
            let range = [Some(tagged.clone()), base.map(|base| format!("^{base}"))];
            let older = rev_list(work_tree, &Vec::from_iter(range.iter().flatten().map(String::as_str)))?;
            for (id, parents) in older {
                if parents.iter().any(|parent| wanted.contains(parent)) {
                    wanted.insert(id.clone());
                    kept.push((id, parents));
                }
            }
        }
        let commits: BTreeSet<String> = kept.iter().map(|(id, _)| id.clone()).collect();
        let parents = kept.into_iter().flat_map(|(_, parents)| parents).chain([tagged]);
        let oldest = parents.filter(|id| !commits.contains(id)).collect();
        Ok(Self { head, commits, oldest, tags: tags(work_tree, &named)? })
    }
}

fn text(output: Vec<u8>) -> String {
    String::from_utf8_lossy(&output).trim().to_owned()
}

/// The commit of the nearest tag that could be a version, or else of any tag. With no tag it is `head`.
fn tagged_commit(work_tree: &WorkTree, head: &str) -> Result<String> {
    let nearest = ["*[0-9]*", "*"].into_iter().find_map(|names| {
        work_tree.history(&["describe", "--tags", "--abbrev=0", "--match", names, head]).ok()
    });
    match nearest.map(text) {
        Some(tag) => {
            work_tree.history(&["rev-parse", "--verify", &format!("refs/tags/{tag}^{{commit}}")]).map(text)
        }
        None => Ok(head.to_owned()),
    }
}

/// The commits that lead to `head` and not to `tagged`.
fn graph(work_tree: &WorkTree, head: &str, tagged: &str) -> Result<Graph> {
    if head == tagged { Ok(Graph::new()) } else { rev_list(work_tree, &[head, &format!("^{tagged}")]) }
}

/// Parents come first.
fn rev_list(work_tree: &WorkTree, range: &[&str]) -> Result<Graph> {
    let arguments = [&["rev-list", "--parents", "--topo-order", "--reverse"], range, &["--"]].concat();
    let commit = |line: &str| {
        let mut ids = line.split(' ').map(str::to_owned);
        Some((ids.next()?, ids.collect()))
    };
    Ok(text(work_tree.history(&arguments)?).lines().filter_map(commit).collect())
}

fn tags(work_tree: &WorkTree, commits: &BTreeSet<String>) -> Result<BTreeMap<Vec<u8>, String>> {
    // It fails if there is no tag. An annotated one has a second line, with its commit.
    let listed = work_tree.history(&["show-ref", "--tags", "--dereference"]).unwrap_or_default();
    let lines = listed.split(|&byte| byte == b'\n').filter_map(|line| {
        let space = memchr::memchr(b' ', line)?;
        Some((&line[space + 1..], String::from_utf8_lossy(&line[..space]).into_owned()))
    });
    let ids: BTreeMap<&[u8], String> = lines.collect();
    let wanted = ids.iter().filter(|(_, id)| commits.contains(*id));
    let names = wanted.map(|(name, _)| name.strip_suffix(b"^{}").unwrap_or(name));
    Ok(names.filter_map(|name| Some((name.to_vec(), ids.get(name)?.clone()))).collect())
}
