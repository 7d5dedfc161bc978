//! Reading makefiles: their variables, their rules, and the libraries and programs that they name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::recipes::checkout::{Checkout, Script, file_name, pattern};
use crate::recipes::packages::Name;
use crate::recipes::recipe::Recipe;

/// Further makefiles are not read.
const MAX_FILES: usize = 2_000;
/// A longer shell script, such as a `configure`, names many programs that it can do without.
const MAX_HELPER_BYTES: usize = 4 << 10;
/// Rules that are no part of a build or an installation.
const CHORES: [&str; 14] = [
    "clean",
    "dist",
    "test",
    "check",
    "lint",
    "format",
    "tags",
    "release",
    "upload",
    "cover",
    "bench",
    "fuzz",
    "uninstall",
    "tarball",
];

static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^ *(?:export +|override +)?([\w.-]+)\s*([:?+!]*)=\s*([^#]*)"));
static RULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([^\s:=#][^:=#]*)::?([^=].*)?$"));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$[({]([\w.-]+)[)}]"));
static LIBRARY: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:^|[\s="',])-l([\w+.-]+)"#));
static PKG_CONFIG: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)pkg[-_]?conf(?:ig)?[)}]? ([^)`|;>&]*)"));
/// A word in a place where the shell takes it as a program.
static COMMAND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|[|;&`]|\$\(shell|\$\$\()[\s@+-]*(?:/usr/bin/)?([a-z][\w+.-]*)(?:\s|$)"));

#[derive(Default)]
pub struct Rule {
    pub prerequisites: Vec<String>,
    pub commands: Vec<String>,
    /// The first file, or one that it includes, gives it more to do than to print a message.
    pub works: bool,
}

/// All of a project's makefiles, as though they were one.
#[derive(Default)]
pub struct Makefiles {
    /// The first value that each is given.
    pub variables: BTreeMap<String, String>,
    pub rules: BTreeMap<String, Rule>,
    /// The targets of the first file and of those that it may include, in order.
    pub goals: Vec<String>,
    /// Every line but the comments.
    pub text: String,
    named: Vec<(Name, bool, String)>,
    /// The names of the files that commands may run by a path.
    called: BTreeSet<String>,
    asks_git: Option<String>,
}

impl Makefiles {
    /// Reads `first`, and the other files whose names pass `is_makefile`.
    pub fn read(checkout: &Checkout, first: &str, is_makefile: impl Fn(&str) -> bool) -> Self {
        let mut all = Self::default();
        let others = checkout.own_files().filter(|path| *path != first && is_makefile(file_name(path)));
        let top = checkout.text(first);
        for path in std::iter::once(first).chain(others).take(MAX_FILES) {
            let is_included = top.lines().any(|line| line.contains("include ") && line.contains(path));
            if let Some(script) = checkout.read(path) {
                all.add(&script, path == first || is_included);
            }
        }
        let called = std::mem::take(&mut all.called);
        let scripts = checkout
            .own_files()
            .filter(|path| called.contains(file_name(path)) && checkout.is_executable(path));
        scripts
            .take(MAX_FILES)
            .filter_map(|path| checkout.read(path))
            .for_each(|script| all.add_called(&script));
        all
    }

    /// Notes what a script of the project's own needs in order to run.
    fn add_called(&mut self, script: &Script) {
        match script.interpreter().filter(|name| name.text() != "bash") {
            Some(name) => self.named.push((name, false, script.origin(0))),
            None if script.text.len() < MAX_HELPER_BYTES => {
                for (offset, line) in script.lines() {
                    let programs =
                        COMMAND.captures_iter(&line).map(|found| Name::Program(found[1].to_owned()));
                    self.named.extend(programs.map(|name| (name, false, script.origin(offset))));
                }
            }
            None => {}
        }
    }

    fn add(&mut self, script: &Script, is_top: bool) {
        let (mut targets, mut depth) = (Vec::<String>::new(), 0_usize);
        for (offset, line) in script.lines() {
            self.text.extend([&line, "\n"]);
            let mut value = "";
            if let Some(command) = line.strip_prefix('\t').filter(|_| !targets.is_empty()) {
                for target in &targets {
                    let rule = self.rules.entry(target.clone()).or_default();
                    rule.commands.push(command.to_owned());
                    rule.works |= is_top && !prints_only(command);
                }
                if targets.iter().all(|target| CHORES.iter().any(|chore| target.contains(chore))) {
                    continue;
                }
                value = command;
            } else if let Some(found) = ASSIGNMENT.captures(line.trim_start()) {
                value = found.get(3).map_or("", |value| value.as_str().trim());
                self.variables.entry(found[1].to_owned()).or_insert_with(|| value.to_owned());
                targets.clear();
            } else if line.trim_start().starts_with("if") {
                depth += 1;
            } else if line.trim_start().starts_with("endif") {
                depth = depth.saturating_sub(1);
            } else if let Some(found) = RULE.captures(&line) {
                // A rule for thousands of targets is none that matters here.
                targets = self.expand(&found[1]).split_whitespace().take(64).map(str::to_owned).collect();
                let rest = found.get(2).map_or("", |rest| rest.as_str());
                let (prerequisites, command) = rest.split_once(';').unwrap_or((rest, ""));
                for target in &targets {
                    let rule = self.rules.entry(target.clone()).or_default();
                    rule.prerequisites.extend(prerequisites.split_whitespace().map(str::to_owned));
                    rule.commands.extend((!command.is_empty()).then(|| command.to_owned()));
                    rule.works |= is_top && !rest.trim().is_empty();
                }
                self.goals.extend(
                    targets.iter().filter(|target| is_top && !target.starts_with(['.', '%'])).cloned(),
                );
            }
            self.note(value, is_top && depth == 0, || script.origin(offset));
        }
    }

    /// Puts in the values of variables, and not those of the variables in them.
    fn expand(&self, text: &str) -> String {
        let value = |found: &regex::Captures<'_>| self.variables.get(&found[1]).cloned().unwrap_or_default();
        REFERENCE.replace_all(text, value).into_owned()
    }

    fn note(&mut self, text: &str, is_plain: bool, origin: impl Fn() -> String) {
        for found in LIBRARY.captures_iter(text) {
            self.named.push((Name::Library(found[1].to_owned()), is_plain, origin()));
        }
        for found in PKG_CONFIG.captures_iter(text) {
            let modules = self.expand(&found[1]);
            let modules = modules.split_whitespace().filter(|word| word.starts_with(char::is_alphabetic));
            let required = is_plain && !text.contains("--exists") && !text.contains("/dev/null");
            self.named.extend(modules.map(|name| (Name::PkgConfig(name.to_owned()), required, origin())));
        }
        for found in COMMAND.captures_iter(text) {
            self.named.push((Name::Program(found[1].to_owned()), false, origin()));
        }
        let paths = text.split_whitespace().filter(|word| word.contains('/'));
        self.called.extend(paths.map(|path| file_name(path).to_owned()));
        if text.contains("git describe") {
            self.asks_git.get_or_insert_with(origin);
        }
    }

    /// Asks for the libraries and programs that they name, but for those that they make.
    pub fn ask_in(&self, recipe: &mut Recipe, checkout: &Checkout) {
        let names = self.text.split(|c: char| c.is_whitespace() || "/:=".contains(c));
        let made = BTreeSet::from_iter(
            names.filter_map(|name| name.strip_prefix("lib")?.split_once('.')).map(|(name, _)| name),
        );
        let lists = self.variables.iter().filter(|(name, _)| name.ends_with("_PROGRAMS"));
        let programs = BTreeSet::from_iter(lists.flat_map(|(_, list)| list.split_whitespace()));
        for (name, required, origin) in &self.named {
            let is_own = match name {
                Name::Library(name) => made.contains(&name[..]),
                Name::Program(name) => self.rules.contains_key(name) || programs.contains(&name[..]),
                _ => false,
            };
            if !is_own {
                recipe.ask(name.clone(), *required, origin);
            }
        }
        if let Some(origin) = &self.asks_git {
            recipe.read_version_from_git(checkout, origin);
        }
    }

    /// The commands of `install` and of the rules like it.
    pub fn install_commands(&self) -> Vec<&str> {
        let mut targets = BTreeSet::from(["install"]);
        let mut waiting = vec!["install"];
        while let Some(rule) = waiting.pop().and_then(|target| self.rules.get(target)) {
            let words = rule
                .prerequisites
                .iter()
                .map(String::as_str)
                .chain(rule.commands.iter().flat_map(|line| line.split(' ')));
            let inner = words.filter(|word| word.contains("install") && self.rules.contains_key(*word));
            waiting.extend(inner.filter(|target| targets.insert(target)));
        }
        let rules = targets.into_iter().filter_map(|target| self.rules.get(target));
        rules.flat_map(|rule| &rule.commands).map(String::as_str).collect()
    }

    /// The variables that `commands` use, directly or through others.
    pub fn used_by<'a>(&'a self, commands: &[&'a str]) -> BTreeSet<&'a str> {
        let (mut used, mut waiting) = (BTreeSet::new(), commands.to_vec());
        while let Some(text) = waiting.pop() {
            let names = REFERENCE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()));
            waiting.extend(
                names
                    .filter(|name| used.insert(*name))
                    .filter_map(|name| Some(&self.variables.get(name)?[..])),
            );
        }
        used
    }
}

pub fn prints_only(command: &str) -> bool {
    command.trim_start_matches(['@', ' ', '\t']).starts_with("echo") && !command.contains('>')
}

/// Whether a command may make a symlink whose target starts with a variable, and so may be absolute.
pub fn may_link_to_absolute_path(text: &str) -> bool {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?:\bln|\$[({]LN\w*[)}])(?: +-\w+)* +["']?[$/]"#));
    LINK.is_match(text)
}
