//! Modules depend one way.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::files;
use crate::fixture::repository;

/// Each module's group, counted from the top of `lib.rs`, where a comment starts each one.
fn groups() -> BTreeMap<String, usize> {
    let (mut groups, mut group) = (BTreeMap::new(), 0);
    for line in std::fs::read_to_string(repository("src/lib.rs")).unwrap().lines() {
        group += usize::from(line.starts_with("// "));
        groups.extend(line.strip_prefix("mod ").map(|name| (name.trim_end_matches(';').to_owned(), group)));
    }
    groups
}

/// The other modules that each one's code names.
fn uses() -> BTreeMap<String, BTreeSet<String>> {
    let path = Regex::new(r"\bcrate::(?:(\w+)|\{([^;]*)\};)").unwrap();
    let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
    for (file, text) in files("src", "rs") {
        let module = file.strip_prefix(repository("src")).unwrap().iter().next().unwrap();
        let module = module.to_str().unwrap().trim_end_matches(".rs");
        let lists = path.captures_iter(&text).map(|found| found.get(1).or(found.get(2)).unwrap().as_str());
        let names =
            lists.flat_map(|list| list.split(',')).map(|name| name.trim().split("::").next().unwrap());
        let others = names.filter(|name| *name != module && !name.is_empty());
        uses.entry(module.to_owned()).or_default().extend(others.map(str::to_owned));
    }
    uses
}

#[apply(test!)]
fn no_module_uses_a_later_group() {
    let (groups, uses) = (groups(), uses());
    assert!(uses["build"].contains("exec") && groups["build"] > groups["exec"]);
    let edges = uses.iter().flat_map(|(module, used)| used.iter().map(move |other| (module, other)));
    let upward: Vec<_> = edges.filter(|(module, other)| groups[*other] > groups[*module]).collect();
    assert!(upward.is_empty(), "{upward:?}");
    assert!(!uses["build"].contains("resolve"), "a build must never ask for the latest of anything");
}

#[apply(test!)]
fn no_modules_form_a_cycle() {
    let mut left = uses();
    while let Some(free) = left.keys().find(|name| left[*name].iter().all(|used| !left.contains_key(used))) {
        left.remove(&free.clone());
    }
    assert!(left.is_empty(), "these are in a cycle, or use one: {left:#?}");
}
