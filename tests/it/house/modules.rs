//! The layers of `src`: modules depend one way, and each kind of code stays in its own layer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::files;
use crate::fixture::repository;

/// A module's path from the crate's root.
type Module = Vec<String>;

/// The code of each module, without its comments, its strings and its tests.
static CODE: LazyLock<BTreeMap<Module, String>> = LazyLock::new(|| {
    let noise = Regex::new(r#"(?s)//[^\n]*|r\#".*?"\#|'\\?"'|"(?:\\.|[^"\\])*""#).unwrap();
    let modules = files("src", "rs").into_iter().map(|(file, text)| {
        let path = file.strip_prefix(repository("src")).unwrap().with_extension("");
        let module = path.iter().map(|name| name.to_str().unwrap().to_owned()).filter(|name| name != "mod");
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        (Module::from_iter(module), noise.replace_all(code, "").into_owned())
    });
    modules
        .filter(|(module, _)| {
            !module.iter().any(|name| name == "tests") && *module != ["lib"] && *module != ["main"]
        })
        .collect()
});

/// Every path in a `use` tree, such as `a::b` and `a::c` for `a::{b, c}`.
fn flatten(tree: &str) -> Vec<Module> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![Module::new()], Module::new());
    for token in tree.replace("::", " ").split_inclusive(['{', '}', ',']) {
        let names =
            token.trim_end_matches(['{', '}', ',']).split_whitespace().take_while(|name| *name != "as");
        let length = path.len();
        path.extend(names.map(str::to_owned));
        if token.ends_with('{') {
            prefixes.push(path.clone());
            continue;
        }
        paths.extend((path.len() > length).then_some(path));
        if token.ends_with('}') {
            prefixes.pop();
        }
        path = prefixes.last().unwrap().clone();
    }
    paths
}

fn imports(code: &str) -> impl Iterator<Item = Module> {
    static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\buse ([^;]*);").unwrap());
    USE.captures_iter(code).flat_map(|found| flatten(&found[1]))
}

/// The module that defines what `path` names inside `from`, through any re-exports. `None` for another crate's.
fn definer(from: &[String], path: &[String]) -> Option<Module> {
    let ups = path.iter().take_while(|name| *name == "super").count();
    let full = match path[0].as_str() {
        "crate" => path[1..].to_vec(),
        "self" => [from, &path[1..]].concat(),
        _ if ups > 0 || CODE.contains_key(&[from, &path[..1]].concat()) => {
            [&from[..from.len() - ups], &path[ups..]].concat()
        }
        _ => return None,
    };
    let (module, rest) =
        (1..=full.len()).rev().map(|end| full.split_at(end)).find(|(start, _)| CODE.contains_key(*start))?;
    let passed_on = imports(&CODE[module]).find(|import| import.last() == rest.first() && module != from);
    passed_on.and_then(|import| definer(module, &import)).or(Some(module.to_vec()))
}

/// Each module, with another whose items it names. A `pub use` only passes an item on, and does not count.
fn uses() -> BTreeSet<(&'static Module, Module)> {
    let (reexport, inline) =
        (Regex::new(r"pub use [^;]*;").unwrap(), Regex::new(r"\buse [^;]*;|\w+(?:::\w+)+").unwrap());
    let mut uses = BTreeSet::new();
    for (module, code) in &*CODE {
        let code = reexport.replace_all(code, "");
        let written =
            inline.find_iter(&code).map(|found| found.as_str()).filter(|text| !text.starts_with("use "));
        for path in imports(&code).chain(written.flat_map(flatten)) {
            uses.extend(definer(module, &path).filter(|other| other != module).map(|other| (module, other)));
        }
    }
    uses
}

#[apply(test!)]
fn each_layer_uses_only_those_listed_before_it() {
    let lib = std::fs::read_to_string(repository("src/lib.rs")).unwrap();
    let rank = |module: &Module| lib.find(&format!("\nmod {};", module[0])).unwrap();
    let uses = uses();
    let upward = Vec::from_iter(uses.iter().filter(|(module, other)| rank(other) > rank(module)));
    assert!(upward.is_empty(), "{upward:?}");
    let build_uses = |start: [&str; 2]| {
        uses.iter().any(|(module, other)| module[0] == "build" && other.iter().take(2).eq(start))
    };
    assert!(build_uses(["toolchain", "assemble"]));
    assert!(!build_uses(["toolchain", "resolve"]), "a build must never ask for the latest of anything");
}

#[apply(test!)]
fn no_folder_holds_a_cycle() {
    // Where two modules' paths part, one entry of a folder uses another. Its `mod.rs` is an entry too.
    let mut left = BTreeSet::from_iter(uses().into_iter().map(|(module, other)| {
        let shared = module.iter().zip(&other).take_while(|(a, b)| a == b).count();
        [module, &other].map(|path| {
            format!("{}/{}", path[..shared].join("/"), path.get(shared).map_or("mod", |name| name))
        })
    }));
    assert!(left.contains(&["build/run".into(), "build/stage".into()]));
    let is_at_an_end = |[from, to]: &[String; 2], left: &BTreeSet<[String; 2]>| {
        left.iter().all(|edge| edge[1] != *from) || left.iter().all(|edge| edge[0] != *to)
    };
    while let Some(edge) = left.iter().find(|edge| is_at_an_end(edge, &left)).cloned() {
        left.remove(&edge);
    }
    assert!(left.is_empty(), "these uses form a cycle: {left:?}");
}

#[apply(test!)]
fn each_kind_of_code_stays_in_its_layer() {
    let layers_with = |pattern: &str| {
        let pattern = Regex::new(pattern).unwrap();
        BTreeSet::from_iter(
            CODE.iter().filter(|(_, code)| pattern.is_match(code)).map(|(module, _)| module[0].as_str()),
        )
    };
    assert_eq!(layers_with(r"\bunsafe"), ["sandbox"].into());
    assert!(files("src", "c").iter().all(|(file, _)| file.starts_with(repository("src/sandbox"))));
    assert_eq!(layers_with(r"\.exit_code\(\)|Error::exit_code"), ["cli"].into());
    assert_eq!(layers_with(r"Config::load"), ["cli"].into());
    let with_io =
        layers_with(r"\bfs::|\bFile::|Document::read|read_at_most|\.(exists|is_file|is_dir|canonicalize)\(");
    assert!(with_io.contains("store") && !with_io.contains("model"), "{with_io:?}");
}
