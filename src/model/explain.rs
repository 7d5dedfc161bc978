//! How two actions differ, in the user's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::action::{Action, HostFacts};
use super::ids::TreeId;
use super::tree::{self, Tree};

type Map = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize)]
pub struct Reason {
    /// `file`, `variable`, `toolchain`, `need`, `mount`, `host`, `step` or `compile`.
    pub kind: &'static str,
    pub name: String,
    pub change: String,
}

/// An action, with as much as is known of what its digests stand for.
pub struct Side<'a> {
    pub action: &'a Action,
    /// What the lock is made of.
    pub components: Option<Map>,
    pub host: &'a HostFacts,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}` {}", self.kind, self.name.escape_debug(), self.change)
    }
}

/// Empty only if the two have the same cache key. `tree` finds a tree, if it is still known.
pub fn reasons(old: &Side<'_>, new: &Side<'_>, tree: impl Fn(TreeId) -> Option<Arc<Tree>>) -> Vec<Reason> {
    let mut found = Vec::new();
    let mut say = |kind, name: &str, change: &str| {
        found.push(Reason { kind, name: name.to_owned(), change: change.to_owned() })
    };
    // Spelled out, so that a new field cannot be forgotten here.
    let Action {
        version,
        contract,
        toolchain,
        source,
        needs,
        run,
        env,
        outputs,
        optional_outputs,
        gpu,
        network,
        host_specific,
        caches,
        epoch,
        stabilize,
        mounts,
        secrets,
    } = old.action;
    let now = new.action;

    let mut folders = vec![("file", String::new(), *source, now.source)];
    for at in needs.keys().chain(now.needs.keys()).collect::<BTreeSet<_>>() {
        match (needs.get(at), now.needs.get(at)) {
            (Some(old), Some(new)) => folders.push(("need", format!("{at}/"), *old, *new)),
            (old, _) => say("need", at.as_str(), presence(old.is_some())),
        }
    }
    for at in mounts.keys().chain(now.mounts.keys()).collect::<BTreeSet<_>>() {
        match (mounts.get(at), now.mounts.get(at)) {
            (Some(old), Some(new)) if old == new => {}
            // Its entries are whole packages or repositories, which say more than their files would.
            (Some(&old), Some(&new)) => match tree(old).zip(tree(new)) {
                Some((old, new)) => {
                    let names = old.entries().iter().chain(new.entries()).map(|(name, _)| name);
                    for name in BTreeSet::from_iter(names) {
                        let path = format!("/{at}/{name}");
                        match (old.get(name), new.get(name)) {
                            (Some(old), Some(new)) if old == new => {}
                            (Some(_), Some(_)) => say("mount", &path, "changed"),
                            (old, _) => say("mount", &path, presence(old.is_some())),
                        }
                    }
                    if old.entries() == new.entries() {
                        say("mount", &format!("/{at}"), "changed");
                    }
                }
                None => say("mount", &format!("/{at}"), "changed"),
            },
            (old, _) => say("mount", &format!("/{at}"), presence(old.is_some())),
        }
    }
    for (kind, prefix, old, new) in folders.into_iter().filter(|(_, _, old, new)| old != new) {
        let Some((old, new)) = tree(old).zip(tree(new)) else {
            let (kind, name) = prefix.strip_suffix('/').map_or(("step", "inputs"), |name| (kind, name));
            say(kind, name, "changed");
            continue;
        };
        tree::compare(&old, &new, &mut |path, old, new| {
            say(
                kind,
                &format!("{prefix}{path}"),
                old.zip(new).map_or(presence(old.is_some()), |(old, new)| old.change_to(new)),
            );
        });
        for change in old.mode_changes_to(&new) {
            say(kind, &format!("{prefix}{}", change.path), &change.to_string());
        }
    }

    let settings = [
        ("run", *run != now.run),
        ("outputs", *outputs != now.outputs),
        ("optional-outputs", *optional_outputs != now.optional_outputs),
        ("gpu", *gpu != now.gpu),
        ("network", *network != now.network),
        ("host-specific", *host_specific != now.host_specific),
        ("caches", *caches != now.caches),
        ("epoch", *epoch != now.epoch),
        ("stabilize", *stabilize != now.stabilize),
        ("secrets", *secrets != now.secrets),
        ("normalize", contract.normalize != now.contract.normalize),
        ("deterministic-nvcc", contract.nvcc != now.contract.nvcc),
        (
            "contract",
            (*version, contract.sandbox, contract.root)
                != (now.version, now.contract.sandbox, now.contract.root),
        ),
    ];
    settings.iter().filter(|(_, changed)| *changed).for_each(|(name, _)| say("step", name, "changed"));

    if *toolchain != now.toolchain {
        match old.components.as_ref().zip(new.components.as_ref()).filter(|(old, new)| old != new) {
            Some((old, new)) => {
                // Packages come first, since what their scripts set follows from them.
                for scripted in [false, true] {
                    compare_maps(old, new, |name, change| {
                        if name.starts_with("activation ") == scripted {
                            say("toolchain", name, change);
                        }
                    });
                }
            }
            None => say(
                "step",
                "lock",
                &format!("changed from {} to {}", toolchain.0.short(), now.toolchain.0.short()),
            ),
        }
    }
    compare_maps(env, &now.env, |name, change| say("variable", name, change));
    compare_maps(old.host, new.host, |name, change| say("host", name, change));
    found
}

fn presence(was_there: bool) -> &'static str {
    if was_there { "was removed" } else { "was added" }
}

fn compare_maps(old: &Map, new: &Map, mut say: impl FnMut(&str, &str)) {
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        match (old.get(name), new.get(name)) {
            (Some(old), Some(new)) if old == new => {}
            (Some(old), Some(new)) => say(name, &format!("changed from {old:?} to {new:?}")),
            (old, _) => say(name, presence(old.is_some())),
        }
    }
}

/// Indented lines, each ended, for the first `most` of `items`.
pub fn list(items: &[impl fmt::Display], most: usize) -> String {
    let lines: String = items.iter().take(most).map(|item| format!("  {item}\n")).collect();
    if items.len() > most { format!("{lines}  and {} more\n", items.len() - most) } else { lines }
}
