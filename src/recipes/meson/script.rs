//! Reading a Meson project's scripts in the order in which Meson would, without running anything.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::base::{Error, Result};
use crate::recipes::checkout::{Checkout, Script, join, pattern};
use crate::recipes::conditions::{Branches, Truth, evaluate};
use crate::recipes::description::Description;
use crate::recipes::packages::Name;
use crate::recipes::switches::{self, Switches};

pub const FILE: &str = "meson.build";
/// Folders that lie deeper are not read.
const MAX_DEPTH: usize = 32;

static WORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"'''(?s:.*?)'''|'(?:[^'\\\n]|\\.)*'|#.*|\\\n|\n|\w+|[=!+]=|\S"));
static OPTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"get_option \( '([^']*)' \)(?: \. (enabled|disabled|allowed|auto) \( \))?"));
static SYSTEM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:\w+_machine \. system \( \)|(?:host_)?(?:system|os)) ([=!])= '([^']*)'"));

/// The words of one statement, and its offset.
type Statement<'a> = (Vec<&'a str>, usize);

/// Fails with the offset of a statement whose bracket is never closed.
fn statements(text: &str) -> Result<Vec<Statement<'_>>, usize> {
    let (mut all, mut words, mut start, mut depth) = (Vec::new(), Vec::new(), 0, 0_usize);
    for word in WORD.find_iter(text) {
        match word.as_str() {
            "\n" if depth == 0 && !words.is_empty() => all.push((std::mem::take(&mut words), start)),
            text if text.ends_with('\n') || text.starts_with('#') => {}
            text => {
                start = if words.is_empty() { word.start() } else { start };
                depth = (depth + usize::from(opens(text))).saturating_sub(usize::from(closes(text)));
                words.push(text);
            }
        }
    }
    all.push((words, start));
    if depth == 0 { Ok(all) } else { Err(start) }
}

fn opens(word: &str) -> bool {
    ["(", "[", "{"].contains(&word)
}

fn closes(word: &str) -> bool {
    [")", "]", "}"].contains(&word)
}

struct Call<'a> {
    name: &'a str,
    /// The words of each argument.
    arguments: Vec<&'a [&'a str]>,
}

impl<'a> Call<'a> {
    /// Every call in a statement, inner ones too.
    fn all(words: &'a [&'a str]) -> Vec<Self> {
        // For each open bracket: the call that it belongs to, and where its current argument starts.
        let (mut calls, mut open) = (Vec::<Self>::new(), Vec::<(Option<usize>, usize)>::new());
        for (index, &word) in words.iter().enumerate() {
            if opens(word) {
                let is_call = word == "(" && index > 0;
                open.push((is_call.then_some(calls.len()), index + 1));
                calls.extend(is_call.then(|| Self { name: words[index - 1], arguments: Vec::new() }));
            } else if (word == "," || closes(word))
                && let Some((call, start)) = open.pop()
            {
                if let Some(call) = call {
                    calls[call].arguments.push(&words[start..index]);
                }
                open.extend((word == ",").then_some((call, index + 1)));
            }
        }
        calls
    }

    /// The plain strings among the arguments that have no name.
    fn strings(&self) -> impl Iterator<Item = &'a str> {
        let unnamed =
            self.arguments.iter().filter(|words| words.get(1) != Some(&":") && !words.contains(&"("));
        unnamed.flat_map(|words| words.iter()).filter_map(|word| word.strip_prefix('\'')?.strip_suffix('\''))
    }

    fn keyword(&self, name: &'a str) -> Option<&'a [&'a str]> {
        self.arguments.iter().find_map(|words| words.strip_prefix(&[name, ":"]))
    }
}

/// The project's options that are on or off, by name.
pub struct Options(BTreeMap<String, Choice>);

#[derive(Clone, Copy)]
struct Choice {
    is_feature: bool,
    /// `Maybe` is `auto`.
    value: Truth,
}

impl Options {
    pub fn read(checkout: &Checkout) -> Self {
        let text = checkout.text("meson.options") + "\n" + &checkout.text("meson_options.txt");
        let mut options = BTreeMap::new();
        for (words, _) in statements(&text).unwrap_or_default() {
            for call in Call::all(&words).iter().filter(|call| call.name == "option") {
                let is_feature = match call.keyword("type") {
                    Some(["'feature'"]) => true,
                    Some(["'boolean'"]) => false,
                    _ => continue,
                };
                let value =
                    match call.keyword("value").map(|words| words.concat().replace('\'', "")).as_deref() {
                        Some("false" | "disabled") => Truth::No,
                        Some("auto") | None if is_feature => Truth::Maybe,
                        _ => Truth::Yes,
                    };
                options.extend(
                    call.strings().next().map(|name| (name.to_owned(), Choice { is_feature, value })),
                );
            }
        }
        Self(options)
    }

    /// The argument of `meson setup` that sets a switch.
    pub fn argument(&self, name: &str, on: bool) -> String {
        let values = if self.0[name].is_feature { ["disabled", "enabled"] } else { ["false", "true"] };
        format!("-D{name}={}", values[usize::from(on)])
    }
}

struct Reader<'a> {
    checkout: &'a Checkout,
    options: Options,
    values: HashMap<String, Truth>,
    visited: HashSet<String>,
    found: Description,
}

/// What the project says once the `chosen` switches are set.
pub fn describe(checkout: &Checkout, chosen: &Switches) -> Result<Description> {
    let mut options = Options::read(checkout);
    let mut found = Description::default();
    for (name, choice) in &mut options.0 {
        choice.value = chosen.get(name).map_or(choice.value, |&on| on.into());
        found.switches.insert(name.clone(), choice.value != Truth::No);
    }
    let values = HashMap::from([("true".to_owned(), Truth::Yes), ("false".to_owned(), Truth::No)]);
    let mut reader = Reader { checkout, options, values, visited: HashSet::new(), found };
    reader.folder("", Truth::Yes, 0).map(|()| reader.found)
}

impl Reader<'_> {
    fn folder(&mut self, folder: &str, reach: Truth, depth: usize) -> Result<()> {
        let path = join(folder, FILE).filter(|path| depth < MAX_DEPTH && self.visited.insert(path.clone()));
        let Some(script) = path.and_then(|path| self.checkout.read(&path)) else { return Ok(()) };
        let unclosed = |offset| {
            Error::input("a bracket of this statement is never closed").within(script.origin(offset))
        };
        let mut branches = Branches::new(reach);
        let statements = statements(&script.text).map_err(unclosed)?;
        let insisted_on = insisted_on(&statements);
        for (words, offset) in &statements {
            let (mut reach, asked_before) = (branches.reach(), self.found.requests.len());
            match words[..] {
                ["if", ref rest @ ..] => branches.begin(self.truth(rest)),
                ["elif", ref rest @ ..] => {
                    branches.otherwise(self.truth(rest));
                    reach = branches.reach();
                }
                ["else"] => branches.otherwise(Truth::Yes),
                ["foreach", ..] => branches.begin(Truth::Maybe),
                ["endif" | "endforeach"] => branches.end(),
                ["subdir_done", ..] if reach == Truth::Yes => break,
                [name, "=", ref rest @ ..] if reach != Truth::No => {
                    let value = if reach == Truth::Yes { self.truth(rest) } else { Truth::Maybe };
                    self.values.insert(name.to_owned(), value);
                }
                _ => {}
            }
            for call in Call::all(words).iter().filter(|_| reach != Truth::No) {
                match call.strings().next().and_then(|inner| join(folder, inner)) {
                    Some(inner) if call.name == "subdir" => self.folder(&inner, reach, depth + 1)?,
                    // The name is in a variable, as in a loop.
                    None if call.name == "subdir" => {
                        for inner in self.checkout.folders_with(folder, FILE) {
                            self.folder(&inner, Truth::Maybe, depth + 1)?;
                        }
                    }
                    _ => self.note(call, reach, folder, &script, *offset),
                }
            }
            if matches!(words[..], [name, "=", ..] if insisted_on.contains(name)) {
                self.found.requests[asked_before..].iter_mut().for_each(|request| request.required = true);
            }
        }
        Ok(())
    }

    fn truth(&self, words: &[&str]) -> Truth {
        let word = |truth: Truth| ["false", "?", "true"][truth as usize];
        let option = |found: &Captures<'_>| {
            let value = self.options.0.get(&found[1]).map(|choice| choice.value);
            word(value.map_or(Truth::Maybe, |value| match found.get(2).map(|method| method.as_str()) {
                Some("enabled") => (value == Truth::Yes).into(),
                Some("disabled") => (value == Truth::No).into(),
                Some("allowed") => (value != Truth::No).into(),
                Some(_) => (value == Truth::Maybe).into(),
                None => value,
            }))
        };
        let system = |found: &Captures<'_>| word(((&found[2] == "linux") == (&found[1] == "=")).into());
        let text = words.join(" ");
        let text = SYSTEM.replace_all(&OPTION.replace_all(&text, option), system).into_owned();
        let test = |words: &[&str]| match *words {
            [name] => self.values.get(name).copied().unwrap_or(Truth::Maybe),
            _ => Truth::Maybe,
        };
        evaluate(&Vec::from_iter(text.split(' ')), &test)
    }

    fn note(&mut self, call: &Call<'_>, reach: Truth, folder: &str, script: &Script, offset: usize) {
        let origin = script.origin(offset);
        let wanted = call.keyword("required");
        let required = reach == Truth::Yes && wanted.is_none_or(|words| self.truth(words) == Truth::Yes);
        let is_disabled = |words: &[&str]| {
            let option = OPTION
                .captures(&words.join(" "))
                .filter(|found| found.get(2).is_none())
                .map(|found| found[1].to_owned());
            let choice = option.and_then(|name| self.options.0.get(&name).copied());
            choice.is_some_and(|choice| choice.is_feature && choice.value == Truth::No)
        };
        if wanted.is_some_and(is_disabled) {
            return;
        }
        let installs = call.keyword("install").is_some_and(|words| self.truth(words) != Truth::No);
        let names =
            |kind: fn(String) -> Name| Vec::from_iter(call.strings().map(|name| kind(name.to_owned())));
        let first = call.strings().next().unwrap_or_default();
        let found = &mut self.found;
        found.installs |= installs || call.name.starts_with("install_");
        match call.name {
            "project" | "add_languages" => {
                let reach = if required { Truth::Yes } else { Truth::Maybe };
                let languages = call.strings().skip(usize::from(call.name == "project"));
                languages.for_each(|language| found.language(language, reach, &origin));
            }
            "dependency" if first == "cuda" => {
                found.cuda = found.cuda.max(reach.min(required.into()).max(Truth::Maybe))
            }
            "dependency" if !first.is_empty() => {
                let has_fallback = call.keyword("fallback").is_some()
                    || self.checkout.has(&format!("subprojects/{first}.wrap"));
                found.generates_documents |= switches::names_generator(first);
                found.ask_for_one_of(names(Name::PkgConfig), required && !has_fallback, &origin);
            }
            "find_library" => found.ask_for_one_of(names(Name::Library), required, &origin),
            "has_header" | "check_header" => found.ask_for_one_of(names(Name::Header), false, &origin),
            "find_program" => match join(folder, first).and_then(|path| self.checkout.read(&path)) {
                Some(own) => found.ask_for_one_of(
                    own.interpreter().into_iter().collect(),
                    reach == Truth::Yes,
                    &origin,
                ),
                None => {
                    found.generates_documents |= switches::names_generator(first);
                    found.ask_for_one_of(names(Name::Program), required && !first.contains('/'), &origin);
                }
            },
            "gettext" | "merge_file" => found.ask(Name::Program("msgfmt".to_owned()), true, &origin),
            "gtkdoc" => found.generates_documents = true,
            "vcs_tag" => drop(found.asks_git.get_or_insert(origin)),
            "install_symlink" | "add_install_script" => found.makes_links = true,
            "executable" | "library" | "shared_library" | "static_library" | "both_libraries"
            | "shared_module" => {
                found.installs_targets |= installs;
                found.has_programs |= call.name == "executable" && reach == Truth::Yes;
            }
            _ => {}
        }
    }
}

/// Each NAME of an `if not NAME.found()` whose branch starts with an error.
fn insisted_on<'a>(statements: &[Statement<'a>]) -> HashSet<&'a str> {
    let tests = statements.windows(2).filter(|pair| pair[1].0.first() == Some(&"error"));
    let tests =
        tests.map(|pair| &pair[0].0).filter(|words| words.first() == Some(&"if") && !words.contains(&"and"));
    let parts = tests.flat_map(|words| words.windows(4));
    parts.filter(|part| matches!(part, ["not", _, ".", "found"])).map(|part| part[1]).collect()
}
