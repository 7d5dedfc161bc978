//! What a project's CMake files say of downloads, as far as that shows without running them.
//!
//! It only tells a build early that the lock is stale. What it misses, the hook refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::base::Result;
use crate::dependencies::files::{Files, join, parent};
use crate::model::cmake_syntax;

pub const FILE: &str = "CMakeLists.txt";
const REQUESTS: [&str; 5] =
    ["fetchcontent_declare", "fetchcontent_populate", "cpmaddpackage", "cpmfindpackage", "cpmdeclarepackage"];

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([\w.+-]+)\}").expect("it is valid"));

/// Each call that asks for a download, and each `set` of a variable that those read, in the file at `top` and in
/// those that it names. Others in the checkout, such as a build folder's, do not count.
pub fn of_project(files: Files<'_>, top: &str) -> Result<BTreeSet<String>> {
    let (mut calls, mut sets) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let (mut seen, mut module_folders) = (BTreeSet::new(), BTreeSet::new());
    let mut left = vec![(top.to_owned(), parent(top).to_owned())];
    while let Some((path, folder)) = left.pop() {
        let document = if seen.insert(path.clone()) { files.read(&path)? } else { None };
        let Some(document) = document else { continue };
        let commands = match cmake_syntax::commands(document.text()) {
            Ok(commands) => commands,
            Err(at) if path == top => return Err(document.error(at..at + 1, "this command has no `)`")),
            // CMake may never read it.
            Err(_) => continue,
        };
        let locate = |word: &str| match word.strip_prefix("${").and_then(|rest| rest.split_once('}')) {
            Some(("CMAKE_CURRENT_LIST_DIR", rest)) => join(parent(&path), &format!(".{rest}")),
            Some(("CMAKE_CURRENT_SOURCE_DIR", rest)) => join(&folder, &format!(".{rest}")),
            Some((name, rest)) if name.ends_with("_SOURCE_DIR") => join(parent(top), &format!(".{rest}")),
            Some(_) => None,
            None => join(&folder, word),
        };
        for command in commands {
            let words = Vec::from_iter(command.arguments.iter().map(|word| word.trim_matches('"')));
            match (&command.name[..], &words[..]) {
                ("add_subdirectory", [inner, ..]) => {
                    left.extend(locate(inner).and_then(|inner| Some((join(&inner, FILE)?, inner))));
                }
                ("include" | "cpmusepackagelock", [name, ..]) => {
                    let modules =
                        module_folders.iter().filter_map(|at: &String| join(at, &format!("{name}.cmake")));
                    left.extend(modules.chain(locate(name)).map(|file| (file, folder.clone())));
                }
                ("set", ["CMAKE_MODULE_PATH", more @ ..]) | ("list", [_, "CMAKE_MODULE_PATH", more @ ..]) => {
                    module_folders.extend(more.iter().flat_map(|list| list.split(';')).filter_map(&locate));
                }
                ("set", [name, ..]) => sets.entry(String::from(*name)).or_default().push(words.join(" ")),
                ("file", ["DOWNLOAD", ..]) => calls.push(words.join(" ")),
                (name, [_, ..]) if REQUESTS.contains(&name) => calls.push(words.join(" ")),
                _ => {}
            }
        }
    }
    let mut found = BTreeSet::new();
    while let Some(call) = calls.pop() {
        calls.extend(VARIABLE.captures_iter(&call).filter_map(|name| sets.remove(&name[1])).flatten());
        found.insert(call);
    }
    Ok(found)
}
