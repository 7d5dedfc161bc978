//! Which of a project's on-or-off options a first build changes.

use std::collections::BTreeMap;

/// By name, whether each is on.
pub type Switches = BTreeMap<String, bool>;

const TESTS: [&str; 9] =
    ["test", "tests", "testing", "unittest", "unittests", "testsuite", "bench", "benchmark", "benchmarks"];
const DOCUMENTS: [&str; 7] = ["doc", "docs", "documentation", "doxygen", "gtkdoc", "man", "manpages"];
const BINDINGS: [&str; 3] = ["introspection", "gir", "vapi"];
const FILLERS: [&str; 8] = ["use", "with", "enable", "build", "support", "backend", "unit", "generate"];
const NEGATIONS: [&str; 4] = ["no", "disable", "skip", "without"];

/// Programs that make documents, and that would be the larger part of a toolchain.
const GENERATORS: [&str; 12] = [
    "doxygen",
    "sphinx",
    "gtkdoc",
    "gtk-doc",
    "gi-docgen",
    "asciidoc",
    "a2x",
    "xmlto",
    "xsltproc",
    "pandoc",
    "scdoc",
    "ronn",
];

pub fn names_generator(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    GENERATORS.iter().any(|name| text.contains(name))
}

/// What is known of a project before any switch is changed.
pub struct Facts {
    pub has_cuda_sources: bool,
    pub generates_documents: bool,
    pub installs: bool,
}

/// Those of `defaults` to change, with their new values.
pub fn choose(defaults: &Switches, facts: &Facts) -> Switches {
    let mut chosen = if facts.has_cuda_sources { for_cuda(defaults) } else { Switches::new() };
    chosen.extend(set(defaults, &TESTS, false, true));
    chosen.extend(set(defaults, &BINDINGS, false, true));
    if facts.generates_documents {
        chosen.extend(set(defaults, &DOCUMENTS, false, true));
    }
    if !facts.installs {
        chosen.extend(set(defaults, &["install"], true, true));
    }
    chosen
}

/// The switches that keep CUDA out of the build, with the values that bring it in.
pub fn for_cuda(defaults: &Switches) -> Switches {
    let names_cuda = defaults.keys().any(|name| is_about(name, &["cuda"], false));
    set(defaults, if names_cuda { &["cuda"] } else { &["gpu"] }, true, false)
}

fn set(defaults: &Switches, topics: &[&str], wanted: bool, loosely: bool) -> Switches {
    let value = |name: &str| wanted != words(name).iter().any(|word| NEGATIONS.contains(&&word[..]));
    let about = defaults.iter().filter(|(name, _)| is_about(name, topics, loosely));
    about.filter(|&(name, &on)| on != value(name)).map(|(name, on)| (name.clone(), !on)).collect()
}

/// Whether the switch is for one of `topics` as a whole: `LIB_USE_CUDA` is, and `LIB_CUDA_FAST_MATH` is not. Its first word
/// may be the project's name, and if `loosely`, any one word may.
fn is_about(name: &str, topics: &[&str], loosely: bool) -> bool {
    let words = words(name);
    let is_known = |word: &str| [topics, &FILLERS, &NEGATIONS].iter().any(|list| list.contains(&word));
    let others = Vec::from_iter((0..words.len()).filter(|&index| !is_known(&words[index])));
    words.iter().any(|word| topics.contains(&&word[..]))
        && (matches!(others[..], [] | [0]) || loosely && others.len() == 1)
}

fn words(name: &str) -> Vec<String> {
    name.split(['_', '-']).map(str::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_go_off_and_cuda_goes_on() {
        let switches =
            |pairs: &[(&str, bool)]| Switches::from_iter(pairs.iter().map(|&(name, on)| (name.into(), on)));
        let defaults = switches(&[
            ("LIB_BUILD_TESTS", true),
            ("ENABLE_LIB_TEST", true),
            ("LIB_DISABLE_BENCHMARKS", false),
            ("LIB_USE_CUDA", false),
            ("LIB_CUDA_FAST", false),
            ("LIB_CUDA_TEST", false),
            ("USE_GPU", false),
            ("docs", true),
        ]);
        let facts = Facts { has_cuda_sources: true, generates_documents: false, installs: true };
        let expected = [
            ("LIB_BUILD_TESTS", false),
            ("ENABLE_LIB_TEST", false),
            ("LIB_DISABLE_BENCHMARKS", true),
            ("LIB_USE_CUDA", true),
        ];
        assert_eq!(choose(&defaults, &facts), switches(&expected));
    }
}
