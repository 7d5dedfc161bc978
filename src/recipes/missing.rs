//! What a failed step's log says that the toolchain lacks, and the line that adds it.

use std::sync::LazyLock;

use regex::Regex;

use super::checkout::file_name;
use super::packages::{Added, Name, python_project, spec_name};
use crate::model::definition::pypi_name;
use crate::model::lock::Content;
use crate::model::wheels;

const MOST_HINTS: usize = 3;

type Kind = fn(String) -> Name;

/// How tools say that they stop for lack of something. `NAME` stands for its name, with or without quotes.
const COMPLAINTS: [(Kind, &[&str]); 8] = [
    (
        Name::Header,
        &[
            "fatal error: NAME(?:: No such file| file not found)",
            "ERROR: .* header NAME not (?:found|usable)",
        ],
    ),
    (
        Name::Library,
        &[
            "(?:cannot find|unable to find library) -lNAME",
            r"error while loading shared libraries: libNAME\.so",
            "ERROR: .* library NAME not found",
        ],
    ),
    (
        Name::PkgConfig,
        &[
            "^No package NAME found",
            "^Package NAME(?:, required by .*,)? not found",
            "^Package NAME was not found in the pkg-config search path",
            "ERROR: Dependency (?:lookup for )?NAME (?:not found|with method)",
            "The system library NAME required by crate",
            r"required packages were not found:\s+- NAME",
        ],
    ),
    (
        Name::CMake,
        &["^ +Could NOT find NAME", r"Could not find a package configuration file provided by\s+NAME"],
    ),
    (
        Name::Program,
        &[
            "NAME: (?:command )?not found$",
            r"^(?:g?make(?:\[\d+\])?|(?:/usr/bin/)?env|xargs): NAME: (?:No such file or directory|Command not found)",
            "NAME: bad interpreter",
            "(?:Can't exec|exec:|linker|cannot execute|failed to execute command) NAME(?::| not found)",
            r"ERROR: Program(?:\(s\))? \[?NAME",
            "WARNING: NAME is missing on your system",
            "No such file or directory: NAME$",
            "Could not find \\w+ using the following names: NAME",
            "unable to find a build program corresponding to NAME",
            "No CMAKE_NAME_COMPILER could be found",
            "(?:Failed to find|Could not find) NAME(?:\\.| executable)",
        ],
    ),
    (
        Name::Macro,
        &["possibly undefined macro: NAME", "syntax error near unexpected token .*\n.*`\\s*NAME\\("],
    ),
    (Name::PerlModule, &[r"Can't locate NAME\.pm in @INC"]),
    (Name::PythonModule, &["No module named NAME", "BackendUnavailable: Cannot import NAME"]),
];

static PATTERNS: LazyLock<Vec<(Kind, Regex)>> = LazyLock::new(|| {
    let name = r#"['"`‘]?([\w+/-]+(?:\.[\w+/-]+)*)['"`’]?"#;
    // pip indents what a build prints.
    let compile = |text: &str| {
        Regex::new(&format!("(?m){}", text.replace('^', "^ *").replace("NAME", name))).expect("it is valid")
    };
    COMPLAINTS.iter().flat_map(|(kind, texts)| texts.iter().map(|text| (*kind, compile(text)))).collect()
});

/// What the log complains of, the last complaint first.
fn complaints(log: &str) -> Vec<Name> {
    let mut found = Vec::new();
    for (kind, pattern) in PATTERNS.iter() {
        found.extend(
            pattern
                .captures_iter(log)
                .filter_map(|all| all.get(1))
                .map(|name| (name.start(), kind(name.as_str().to_owned()))),
        );
    }
    // A configure script says it in its own words.
    if let Some(start) = log.rfind("configure: error:") {
        let words = log[start..]
            .lines()
            .next()
            .unwrap_or_default()
            .split(|c: char| !c.is_alphanumeric() && !"./_+-".contains(c));
        let kinds: [Kind; 3] = [Name::Header, Name::PkgConfig, Name::Program];
        let is_plain_word = |word: &&str| {
            ["check", "file", "make", "which", "find", "patch", "form", "menu", "config", "history"]
                .contains(word)
        };
        let words = words.map(|word| word.trim_end_matches('.')).filter(|word| !is_plain_word(word));
        let names = words.filter_map(|word| {
            kinds.iter().map(|kind| kind(word.to_owned())).find(|name| name.package().is_some())
        });
        found.extend(names.take(1).map(|name| (start, name)));
    }
    found.sort_by(|a, b| b.cmp(a));
    found.into_iter().filter_map(|(_, name)| plain(name)).collect()
}

/// The name as the table of packages has it; `None` for a path of the project's own.
fn plain(name: Name) -> Option<Name> {
    Some(match name {
        Name::Program(path)
            if path.contains('/') && !path.starts_with("/usr/") && !path.starts_with("/bin/") =>
        {
            return None;
        }
        Name::Program(path) => Name::Program(match file_name(&path) {
            "CUDA" => "nvcc".to_owned(),
            "Fortran" => "gfortran".to_owned(),
            "CXX" => "g++".to_owned(),
            "C" => "gcc".to_owned(),
            name => name.to_ascii_lowercase(),
        }),
        Name::PerlModule(path) => Name::PerlModule(path.replace('/', "::")),
        Name::PythonModule(path) => Name::PythonModule(path.split('.').next()?.to_owned()),
        other => other,
    })
}

/// Where a package is added.
pub struct Target<'a> {
    pub lock: &'a Content,
    /// The definition's file; or the lock's, if `is_lock`.
    pub file: &'a str,
    pub is_lock: bool,
    /// The step's name, if `[wheels]` made the lock.
    pub wheel_step: Option<&'a str>,
}

/// A hint for each of the last things that the log complains of. `is_own` says whether the project has a file of that name.
pub fn hints(log: &str, target: &Target<'_>, is_own: impl Fn(&str) -> bool) -> Vec<String> {
    let (mut hints, mut lines, mut unknown) = (Vec::new(), Vec::new(), None);
    for name in complaints(log).into_iter().filter(|name| !name.is_built_in()) {
        let is_own = match &name {
            Name::PythonModule(module) => {
                is_own(&format!("{module}.py")) || is_own(&format!("{module}/__init__.py"))
            }
            _ => is_own(name.text()),
        };
        match target.addition(&name).filter(|_| !is_own) {
            Some(Addition::Line(package, line)) if !lines.contains(&line) => {
                hints.push(format!("{name} is in the package {package}: {line}, and run `hermetic lock`"));
                lines.push(line);
            }
            Some(Addition::Elsewhere(advice)) => {
                unknown.get_or_insert(format!("the toolchain lacks {name}; {advice}"));
            }
            _ => {}
        }
        if hints.len() == MOST_HINTS {
            break;
        }
    }
    if hints.is_empty() { unknown.into_iter().collect() } else { hints }
}

enum Addition {
    /// The package, and what to write where.
    Line(String, String),
    Elsewhere(String),
}

impl Target<'_> {
    fn addition_to_wheels(&self, name: &Name, is_test: bool) -> Option<Addition> {
        let line = |spec: &str, key: &str| {
            Addition::Line(
                format!("`{}`", spec_name(spec)),
                format!("add `\"{spec}\"` to `{key}` under [wheels]"),
            )
        };
        if let Name::PythonModule(module) = name {
            let requirement = python_project(module);
            let is_pinned = self.lock.pypi.iter().any(|pin| pin.name == pypi_name(&requirement));
            return (!is_pinned).then(|| line(&requirement, if is_test { "test-requires" } else { "pypi" }));
        }
        let key = if matches!(name, Name::Program(_) | Name::Macro(_)) { "tools" } else { "libraries" };
        let has = |spec: &str| self.lock.conda.values().flatten().any(|pin| pin.name == spec_name(spec));
        match name.package().and_then(|package| package.conda.first().map(|spec| (package, spec))) {
            _ if is_test => None,
            Some((_, spec)) if has(spec) => None,
            Some((package, _)) if package.added == Added::WithCuda && !has("cuda-nvcc") => Some(
                Addition::Elsewhere("add a version to `cuda` under [wheels], such as \"12.8\"".to_owned()),
            ),
            Some((_, spec)) => Some(line(spec, key)),
            None => Some(Addition::Elsewhere(format!(
                "a search of conda-forge names its package, which goes into `{key}` under [wheels]"
            ))),
        }
    }

    /// `None` if the toolchain has the package already.
    fn addition(&self, name: &Name) -> Option<Addition> {
        if let Some(step) = self.wheel_step {
            return self.addition_to_wheels(name, step == wheels::TEST);
        }
        let definition = &self.lock.definition;
        let prefix = definition.conda.keys().next().map(|key| key.get_ref());
        let uses_apt = definition.image.is_some() && (prefix.is_none() || !definition.apt.is_empty());
        let (table, file) = (if self.is_lock { "definition." } else { "" }, self.file);
        let top =
            |key: &str| if self.is_lock { format!("`{key}` under [definition]") } else { format!("`{key}`") };
        let list = if uses_apt { top("apt") } else { format!("`{}` under [{table}conda]", prefix?) };
        let line = |specs: &[&str], list: &str, is_new: bool| {
            let entries = Vec::from_iter(specs.iter().map(|spec| format!("\"{spec}\""))).join(", ");
            let line = match list.split('`').nth(1).filter(|_| is_new) {
                Some(key) if self.is_lock => {
                    format!("add the line `{key} = [{entries}]` under [definition] in {file}")
                }
                Some(key) => format!("add the line `{key} = [{entries}]` at the top of {file}"),
                None => format!("add `{entries},` to {list} in {file}"),
            };
            Addition::Line(format!("`{}`", spec_name(specs[0])), line)
        };

        if let Name::PythonModule(module) = name {
            if module == "pip" {
                return Some(line(
                    &[if uses_apt { "python3-pip" } else { "pip" }],
                    &list,
                    uses_apt && definition.apt.is_empty(),
                ));
            }
            let requirement = python_project(module);
            let has_it = self.lock.pypi.iter().any(|pin| pin.name == pypi_name(&requirement))
                && !requirement.contains('<');
            return (!has_it).then(|| line(&[&requirement], &top("pypi"), definition.pypi.is_empty()));
        }
        let Some(package) = name.package() else {
            let search = match uses_apt {
                true => format!("`apt-file search {}`", name.text()),
                false => "a search of conda-forge".to_owned(),
            };
            let is_word = !matches!(name, Name::Program(name) if name.contains('.'));
            return is_word.then(|| {
                Addition::Elsewhere(format!("{search} names its package, which goes into {list} in {file}"))
            });
        };
        let specs = if uses_apt { &package.debian } else { &package.conda };
        let Some(first) = specs.first().map(|spec| spec_name(spec)) else {
            return Some(Addition::Elsewhere(match package.debian.first() {
                Some(debian) => format!(
                    "Debian has it in `{debian}`: start {file} from a Debian `image`, with `apt = [\"{debian}\"]`"
                ),
                None => format!(
                    "conda-forge has it: add `tools = [\"{}\"]` under [{table}conda] in {file}",
                    package.conda[0]
                ),
            }));
        };
        let is_asked_for = definition
            .conda
            .values()
            .flatten()
            .chain(&definition.apt)
            .any(|spec| spec_name(spec.get_ref()) == first);
        (!is_asked_for).then(|| line(specs, &list, uses_apt && definition.apt.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Document;
    use crate::model::Definition;

    fn hints_for(definition: &str, log: &str) -> Vec<String> {
        let lock = Content::new(Definition::parse(&Document::new("t.toml", definition)).unwrap());
        hints(log, &Target { lock: &lock, file: "t.toml", is_lock: false, wheel_step: None }, |name| {
            name == "own.h"
        })
    }

    #[test]
    fn each_tools_complaint_names_a_package() {
        for (log, package) in [
            ("a.c:1:10: fatal error: zlib.h: No such file or directory", "zlib"),
            ("a.c:1:10: fatal error: 'openssl/ssl.h' file not found", "openssl"),
            ("ld: cannot find -lbz2: No such file or directory", "bzip2"),
            ("./a: error while loading shared libraries: libgmp.so.10: cannot open", "gmp"),
            ("No package 'libpcre2-8' found", "pcre2"),
            ("Package 'expat', required by 'virtual:world', not found", "expat"),
            ("meson.build:2:0: ERROR: Dependency \"libffi\" not found, tried pkgconfig", "libffi"),
            ("meson.build:2:0: ERROR: Program 'gperf' not found or not executable", "gperf"),
            ("CMake Error at x (message):\n  Could NOT find BISON (missing: BISON_EXECUTABLE)", "bison"),
            ("  Could not find a package configuration file provided by \"fmt\" with any", "fmt"),
            ("  No CMAKE_Fortran_COMPILER could be found.", "gfortran_linux-64"),
            ("/bin/sh: line 1: flex: command not found", "flex"),
            ("make[1]: swig: No such file or directory", "swig"),
            ("/usr/bin/env: ‘perl’: No such file or directory", "perl"),
            ("./gen: /usr/bin/python3: bad interpreter: No such file or directory", "python"),
            ("configure.ac:3: error: possibly undefined macro: AC_PROG_LIBTOOL", "libtool"),
            ("configure: error: can not find required library libcurl", "libcurl"),
            ("Can't locate XML/Parser.pm in @INC", "perl-xml-parser"),
            ("      ModuleNotFoundError: No module named 'yaml.nodes'", "pyyaml"),
        ] {
            let hints = hints_for("[conda]\nbase = ['bash']", log);
            assert!(
                matches!(&hints[..], [hint] if hint.contains(&format!("package `{package}`"))),
                "{log}: {hints:?}"
            );
        }
    }

    #[test]
    fn the_line_fits_the_definition() {
        let log = "a.c:1:10: fatal error: zlib.h: No such file or directory";
        for (definition, line) in [
            ("[conda]\nmain = ['bash']", "add `\"zlib\",` to `main` under [conda] in t.toml"),
            ("image = 'x'", "add the line `apt = [\"zlib1g-dev\"]` at the top of t.toml"),
            ("image = 'x'\napt = ['gcc']", "add `\"zlib1g-dev\",` to `apt` in t.toml"),
        ] {
            assert!(hints_for(definition, log)[0].contains(line), "{definition}");
        }
    }

    #[test]
    fn what_no_package_would_cure_gets_no_hint() {
        for log in [
            "-- Could NOT find Doxygen (missing: DOXYGEN_EXECUTABLE)",
            "a.c:1:10: fatal error: own.h: No such file or directory",
            "a.c:1:10: fatal error: zlib.h: No such file or directory",
            "/bin/sh: line 1: ./tool: command not found",
        ] {
            assert_eq!(hints_for("[conda]\nbase = ['zlib']", log), [""; 0], "{log}");
        }
    }
}
