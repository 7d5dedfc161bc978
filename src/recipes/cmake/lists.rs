//! Reading a CMake project's lists in the order in which CMake would, without running anything.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::base::{Error, Result};
use crate::model::cmake_syntax::{self, Command};
use crate::recipes::checkout::{Checkout, Script, file_name, join, parent};
use crate::recipes::conditions::{Branches, Truth, evaluate};
use crate::recipes::description::Description;
use crate::recipes::packages::Name;
use crate::recipes::switches::{self, Switches};

pub const FILE: &str = "CMakeLists.txt";
/// Lists that are included more deeply are not read.
const MAX_DEPTH: usize = 32;
/// A longer value counts as unknown.
const MAX_VALUE: usize = 4096;
/// Stands for what cannot be known without running CMake.
const UNKNOWN: &str = "\0";

const ON_LINUX: [(&str, &str); 12] = [
    ("UNIX", "1"),
    ("LINUX", "1"),
    ("CMAKE_HOST_UNIX", "1"),
    ("CMAKE_SYSTEM_NAME", "Linux"),
    ("CMAKE_SYSTEM_PROCESSOR", "x86_64"),
    ("CMAKE_C_COMPILER_ID", "GNU"),
    ("CMAKE_CXX_COMPILER_ID", "GNU"),
    ("CMAKE_BUILD_TYPE", "Release"),
    ("CMAKE_SOURCE_DIR", "/src"),
    ("PROJECT_SOURCE_DIR", "/src"),
    ("PROJECT_IS_TOP_LEVEL", "1"),
    ("SKBUILD", "0"),
];
const ELSEWHERE: [&str; 12] = [
    "WIN32",
    "MSVC",
    "MINGW",
    "MSYS",
    "CYGWIN",
    "APPLE",
    "IOS",
    "ANDROID",
    "EMSCRIPTEN",
    "BSD",
    "XCODE",
    "CMAKE_CROSSCOMPILING",
];
const FALSE: [&str; 7] = ["", "0", "OFF", "NO", "FALSE", "N", "IGNORE"];
const TRUE: [&str; 5] = ["1", "ON", "YES", "TRUE", "Y"];

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(\w*)\{([^${}]*)\}").expect("it is valid"));

struct Reader<'a> {
    checkout: &'a Checkout,
    chosen: &'a Switches,
    values: HashMap<String, String>,
    visited: HashSet<String>,
    /// The project's `.cmake` files, by name.
    modules: HashMap<&'a str, &'a str>,
    libraries: HashSet<String>,
    found: Description,
}

/// What the project says once the `chosen` switches are set.
pub fn describe(checkout: &Checkout, chosen: &Switches) -> Result<Description> {
    let known = ON_LINUX.into_iter().chain(ELSEWHERE.map(|name| (name, "0")));
    let known = known.chain(chosen.iter().map(|(name, &on)| (&name[..], if on { "1" } else { "0" })));
    let modules = checkout.files().filter_map(|path| Some((file_name(path).strip_suffix(".cmake")?, path)));
    let mut reader = Reader {
        checkout,
        chosen,
        values: known.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        visited: HashSet::new(),
        modules: modules.collect(),
        libraries: HashSet::new(),
        found: Description::default(),
    };
    reader.file(FILE, "", Truth::Yes, 0)?;
    let Reader { mut found, libraries, .. } = reader;
    found
        .requests
        .retain(|request| !matches!(&request.name, Name::Library(name) if libraries.contains(name)));
    Ok(found)
}

impl Reader<'_> {
    /// `folder` is that of the nearest `CMakeLists.txt`.
    fn file(&mut self, path: &str, folder: &str, reach: Truth, depth: usize) -> Result<()> {
        let is_new = depth < MAX_DEPTH && self.visited.insert(path.to_owned());
        let Some(script) = is_new.then(|| self.checkout.read(path)).flatten() else { return Ok(()) };
        let commands = match cmake_syntax::commands(&script.text) {
            Ok(commands) => commands,
            Err(_) if reach < Truth::Yes => return Ok(()),
            Err(offset) => {
                return Err(Error::input("this command has no closing `)`").within(script.origin(offset)));
            }
        };
        let mut branches = Branches::new(reach);
        for (index, command) in commands.iter().enumerate() {
            for (name, value) in
                [("CMAKE_CURRENT_SOURCE_DIR", folder), ("CMAKE_CURRENT_LIST_DIR", parent(path))]
            {
                self.values.insert(name.to_owned(), format!("/src/{value}").trim_end_matches('/').to_owned());
            }
            match &command.name[..] {
                "if" => branches.begin(self.condition(command)),
                "elseif" => branches.otherwise(self.condition(command)),
                "else" => branches.otherwise(Truth::Yes),
                "function" | "macro" | "foreach" | "while" => branches.begin(Truth::Maybe),
                "endif" | "endfunction" | "endmacro" | "endforeach" | "endwhile" => branches.end(),
                "return" if branches.reach() == Truth::Yes => break,
                _ if branches.reach() == Truth::No => {}
                _ => {
                    let words = self.words(command);
                    let mut words = Vec::from_iter(words.iter().map(String::as_str));
                    if command.name.starts_with("find_") && fails_without(&commands[index + 1..]) {
                        words.push("REQUIRED");
                    }
                    self.assign(&command.name, &words, branches.reach());
                    self.note(command, &words, branches.reach(), &script);
                    // The name is in a variable, as in a loop.
                    if command.name == "add_subdirectory" && words.first() == Some(&UNKNOWN) {
                        for inner in self.checkout.folders_with(folder, FILE) {
                            self.file(&format!("{inner}/{FILE}"), &inner, Truth::Maybe, depth + 1)?;
                        }
                    } else if let Some((file, inner)) = self.entered(&command.name, &words, folder) {
                        self.file(&file, &inner, branches.reach(), depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn expand(&self, argument: &str) -> String {
        let mut text = argument.trim_matches('"').to_owned();
        // Twice, for a reference inside another.
        for _ in 0..2 {
            let value = |found: &regex::Captures<'_>| {
                self.values
                    .get(&found[2])
                    .filter(|_| found[1].is_empty())
                    .map_or(UNKNOWN, String::as_str)
                    .to_owned()
            };
            text = REFERENCE.replace_all(&text, value).into_owned();
            if text.len() > MAX_VALUE {
                return UNKNOWN.to_owned();
            }
        }
        text
    }

    fn words(&self, command: &Command<'_>) -> Vec<String> {
        let items = |argument: &&str| Vec::from_iter(self.expand(argument).split(';').map(str::to_owned));
        command.arguments.iter().flat_map(items).collect()
    }

    fn condition(&self, command: &Command<'_>) -> Truth {
        let value = |argument: &str| {
            let text = self.expand(argument);
            let is_name = !argument.starts_with('"') && text.contains('_');
            let value = self.values.get(&text).cloned().or((!is_name).then_some(text));
            value.filter(|value| !value.contains(UNKNOWN))
        };
        let test = |words: &[&str]| match *words {
            [word] => value(word).map_or(Truth::Maybe, |value| truth(&value)),
            [left, "STREQUAL", right] => {
                match (self.values.contains_key(left) || left.contains('$'), value(left), value(right)) {
                    (true, Some(left), Some(right)) => (left == right).into(),
                    _ => Truth::Maybe,
                }
            }
            [left, "MATCHES", pattern] if self.values.contains_key(left) || left.contains('$') => {
                let both = value(left).zip(Regex::new(&self.expand(pattern)).ok());
                both.map_or(Truth::Maybe, |(text, pattern)| pattern.is_match(&text).into())
            }
            _ => Truth::Maybe,
        };
        evaluate(&command.arguments, &test)
    }

    fn assign(&mut self, command: &str, words: &[&str], reach: Truth) {
        let (name, value) = match (command, words) {
            ("option", [name, _]) => (*name, "OFF".to_owned()),
            ("option", [name, .., default]) | ("cmake_dependent_option", [name, _, default, ..]) => {
                (*name, (*default).to_owned())
            }
            ("set", [name, default, "CACHE", "BOOL", ..]) => (*name, (*default).to_owned()),
            ("project", [name, ..]) => {
                self.values.insert("PROJECT_NAME".to_owned(), (*name).to_owned());
                self.values.entry("CMAKE_PROJECT_NAME".to_owned()).or_insert_with(|| (*name).to_owned());
                return;
            }
            ("include", ["CTest"]) => ("BUILD_TESTING", "ON".to_owned()),
            ("set", [name, rest @ ..]) | ("list", [_, name, rest @ ..])
                if !self.chosen.contains_key(*name) =>
            {
                let value =
                    Vec::from_iter(rest.iter().copied().take_while(|word| *word != "CACHE")).join(";");
                let is_sure =
                    reach == Truth::Yes && command == "set" || self.values.get(*name) == Some(&value);
                self.values.insert((*name).to_owned(), if is_sure { value } else { UNKNOWN.to_owned() });
                return;
            }
            _ => return,
        };
        let value = self.values.entry(name.to_owned()).or_insert(value);
        if !name.contains(UNKNOWN) {
            self.found.switches.insert(name.to_owned(), truth(value) != Truth::No);
        }
    }

    /// The file that the command reads, and the folder in which it runs.
    fn entered(&self, command: &str, words: &[&str], folder: &str) -> Option<(String, String)> {
        match (command, words) {
            ("add_subdirectory", [inner, rest @ ..]) if !rest.contains(&"EXCLUDE_FROM_ALL") => {
                let inner = join(folder, inner)?;
                Some((join(&inner, FILE)?, inner))
            }
            ("include", [name, ..]) => {
                let file = join(folder, name).filter(|file| self.checkout.has(file));
                let module = self.modules.get(file_name(name).trim_end_matches(".cmake"));
                // CPM's own script looks for much that the project does not ask for.
                let file = file
                    .or(module.map(|path| (*path).to_owned()))
                    .filter(|file| !file.ends_with("CPM.cmake"));
                Some((file?, folder.to_owned()))
            }
            _ => None,
        }
    }

    fn note(&mut self, command: &Command<'_>, words: &[&str], reach: Truth, script: &Script) {
        let (origin, found) = (script.origin(command.offset), &mut self.found);
        let required = reach == Truth::Yes && words.contains(&"REQUIRED");
        let known = || words.iter().copied().filter(|word| !word.contains(UNKNOWN));
        let is_keyword = |word: &str| word.len() > 3 && !word.contains(|c: char| c.is_ascii_lowercase());
        // The names that `find_library` and its kin try.
        let candidates =
            || known().skip(1).skip_while(|word| *word == "NAMES").take_while(|word| !is_keyword(word));
        match (&command.name[..], words) {
            ("cmake_minimum_required", [_, version, ..]) if version.starts_with('4') => {
                found.needs_version("cmake=4", &origin)
            }
            ("project", [_, languages @ ..]) | ("enable_language", languages) => {
                languages.iter().for_each(|language| found.language(language, reach, &origin));
            }
            ("find_package", [name, ..]) if !name.contains(UNKNOWN) => {
                if name.starts_with("CUDA") && words.contains(&"REQUIRED") {
                    found.cuda = found.cuda.max(reach);
                }
                found.generates_documents |= switches::names_generator(name);
                found.ask(Name::CMake((*name).to_owned()), required, &origin);
            }
            ("pkg_check_modules" | "pkg_search_module", _) => {
                let required = required && command.name == "pkg_check_modules";
                for module in known().skip(1).filter(|word| !is_keyword(word)) {
                    let name = module.split([' ', '<', '=', '>']).next().unwrap_or(module);
                    found.ask(Name::PkgConfig(name.to_owned()), required && !name.is_empty(), &origin);
                }
            }
            ("find_library" | "find_path" | "find_program", _) => {
                let kind = match &command.name[..] {
                    "find_library" => Name::Library,
                    "find_path" => Name::Header,
                    _ => Name::Program,
                };
                found.generates_documents |= candidates().any(switches::names_generator);
                let names = Vec::from_iter(candidates().map(|name| kind(name.to_owned())));
                found.ask_for_one_of(names, required, &origin);
            }
            ("add_library", [name, ..]) => drop(self.libraries.insert((*name).to_owned())),
            ("target_link_libraries" | "link_libraries", _) => {
                // The first word is the project's own target.
                let libraries = words.iter().skip(usize::from(command.name != "link_libraries"));
                for word in libraries.filter(|word| !word.contains(UNKNOWN)) {
                    let name = word
                        .trim_start_matches("-l")
                        .trim_start_matches("CUDA::")
                        .trim_end_matches("_static");
                    found.ask(Name::Library(name.to_owned()), false, &origin);
                }
            }
            ("execute_process" | "add_custom_command" | "add_custom_target", _) => {
                if words.contains(&"describe") {
                    found.asks_git.get_or_insert(origin.clone());
                }
                if command.name != "add_custom_target" || words.contains(&"ALL") {
                    for pair in words.windows(2).filter(|pair| pair[0] == "COMMAND") {
                        found.ask(Name::Program(pair[1].to_owned()), false, &origin);
                    }
                }
            }
            ("install", [kind, ..]) => {
                found.installs = true;
                found.installs_targets |= *kind == "TARGETS" || *kind == "PROGRAMS";
                found.makes_links |=
                    words.iter().any(|word| word.contains("ln -s") || word.contains("create_symlink"));
            }
            ("add_executable", _) => found.has_programs |= reach == Truth::Yes,
            ("set" | "set_target_properties" | "set_property", _) => {
                found.asks_for_own_gpu |=
                    words.contains(&"native") && words.iter().any(|word| word.contains("CUDA_ARCH"));
            }
            (name, _)
                if name.starts_with("fetchcontent_")
                    || name.starts_with("cpmadd")
                    || name == "cpmfindpackage" =>
            {
                found.fetches = true;
            }
            // A project's own wrapper, or a module's, such as `ecm_install_icons`.
            (name, _) => found.installs |= name.contains("install"),
        }
    }
}

/// Whether these commands, which follow a search, start with an error for the case that it found nothing.
fn fails_without(commands: &[Command<'_>]) -> bool {
    matches!(commands, [test, message, ..] if test.name == "if"
        && matches!(test.arguments[..], ["NOT", _])
        && matches!(message.arguments[..], ["FATAL_ERROR" | "SEND_ERROR", ..]))
}

fn truth(value: &str) -> Truth {
    let upper = value.to_ascii_uppercase();
    match &upper[..] {
        text if FALSE.contains(&text) || text.ends_with("NOTFOUND") => Truth::No,
        text if TRUE.contains(&text) => Truth::Yes,
        _ => Truth::Maybe,
    }
}
