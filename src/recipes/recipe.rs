//! What a detector finds: a step that builds the project, what that asks of a toolchain, and what was guessed.

use std::collections::BTreeMap;

use rattler_conda_types::{ParseStrictness, VersionSpec};

use super::checkout::Checkout;
use super::packages::Name;
use crate::base::printable;

#[derive(Default)]
pub struct Recipe {
    /// The kind of project, for messages.
    pub what: String,
    /// The shipped lock whose definition the toolchain starts from.
    pub lock: &'static str,
    pub run: Vec<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub git: bool,
    /// For the manifest's `dependencies`.
    pub dependencies: Vec<String>,
    pub cuda: bool,
    pub requests: Vec<Request>,
    /// conda specs with a version that the project needs, each with the reason.
    pub versions: Vec<(String, String)>,
    pub pypi: Vec<String>,
    /// Symlinks that the toolchain needs, from a path to a target.
    pub links: Vec<(&'static str, &'static str)>,
    /// Each is a choice that the project's files did not settle.
    pub guesses: Vec<String>,
    /// Set for a Python package.
    pub package: Option<Package>,
}

/// What `[wheels]` needs to know of a Python package.
#[derive(Default)]
pub struct Package {
    /// From the project's root.
    pub folder: String,
    /// The Python that suits it best.
    pub python: &'static str,
    /// Its `requires-python`.
    pub pythons: Option<String>,
    /// Its own settings make an abi3 wheel.
    pub is_abi3: bool,
    /// It has kernels, and neither torch nor CMake compiles them.
    pub calls_nvcc: bool,
    /// It takes its version from git, and there is no commit.
    pub awaits_commit: bool,
    pub cmake_options: Vec<String>,
    /// For the back end, each as `NAME=VALUE`.
    pub settings: Vec<String>,
}

impl Package {
    /// Whether `requires-python` allows the late releases of a Python such as `3.12`.
    pub fn allows(&self, series: &str) -> bool {
        let parse =
            |range: &String| VersionSpec::from_str(&range.replace(' ', ""), ParseStrictness::Lenient).ok();
        let late = format!("{series}.99").parse().expect("it is a version");
        self.pythons.as_ref().and_then(parse).is_none_or(|spec| spec.matches(&late))
    }
}

pub struct Request {
    pub name: Name,
    /// The default build fails without it.
    pub required: bool,
    /// Where the project asks for it; empty if the step itself does.
    pub origin: String,
}

impl Recipe {
    /// `programs` are those that its commands call.
    pub fn new(what: &str, lock: &'static str, programs: &[&str]) -> Self {
        let mut recipe = Self { what: what.to_owned(), lock, ..Self::default() };
        programs.iter().for_each(|program| recipe.needs_program(program, ""));
        recipe
    }

    /// For a project that no detector recognises.
    pub fn placeholder() -> Self {
        let mut recipe = Self::new("a new project", "shell", &[]);
        recipe.line("# Put the build's commands here, and name what they make in `outputs`.");
        recipe.line("echo hello >hello.txt");
        recipe.outputs.push("hello.txt".to_owned());
        recipe.guess("no build system was found, so the step builds nothing until you edit it");
        recipe
    }

    pub fn line(&mut self, line: impl Into<String>) {
        self.run.push(line.into());
    }

    /// A toolchain's programs are in `/usr/bin` too, and a script that is installed must name them by a path that users have.
    /// nvcc does not run from there.
    pub fn prefer_usual_paths(&mut self) {
        if !self.cuda {
            self.line("PATH=/usr/bin:$PATH");
        }
    }

    pub fn guess(&mut self, guess: impl AsRef<str>) {
        self.guesses.push(printable(guess.as_ref()));
    }

    pub fn ask(&mut self, name: Name, required: bool, origin: impl Into<String>) {
        self.requests.push(Request { name, required, origin: origin.into() });
    }

    pub fn needs_program(&mut self, program: &str, origin: &str) {
        self.ask(Name::Program(program.to_owned()), true, origin);
    }

    pub fn needs(&self, program: &str) -> bool {
        self.requests
            .iter()
            .any(|request| request.required && request.name == Name::Program(program.to_owned()))
    }

    /// Publishes a new folder, and gives its path in the sandbox.
    pub fn output_folder(&mut self, checkout: &Checkout, name: &str) -> String {
        let name = checkout.free_folder(name);
        self.outputs.push(name.clone());
        format!("/src/{name}")
    }

    /// An installed symlink with an absolute target would lead outside the output folder.
    pub fn make_links_relative(&mut self, root: &str) {
        self.line("# An output may not link to an absolute path.");
        self.line(format!(
            r#"find {root} -lname '/*' | while read -r link; do to=$(readlink "$link"); ln -sfnr "{root}${{to#{root}}}" "$link"; done"#
        ));
    }

    /// Gives the step the repository, if the build asks git for its version.
    pub fn read_version_from_git(&mut self, checkout: &Checkout, origin: &str) {
        if checkout.has_commit && !self.git {
            self.git = true;
            self.needs_program("git", origin);
            self.guess(format!("{origin} takes the version from git, so the step has `git = true`, and each commit runs it again"));
        }
    }

    pub fn manifest(&self, lock: &str, epoch: impl std::fmt::Display) -> String {
        let list = |key: &str, values: &[String]| match values {
            [] => String::new(),
            _ => format!("{key} = {}\n", toml::Value::from(values.to_vec())),
        };
        let mut text = format!("lock = \"{lock}.lock\"\nepoch = \"{epoch}\"\n");
        text += &list("dependencies", &self.dependencies);
        let run = (self.run.join("\n") + "\n").replace("{{", "{{'{{'}}");
        text += &format!("\n[step.build]\nrun = {}\n", toml::Value::from(run));
        text += &list("inputs", &self.inputs);
        text += &list("outputs", &self.outputs);
        for (name, value) in &self.env {
            text += &format!("env.{name} = {}\n", toml::Value::from(value.as_str()));
        }
        text + if self.git { "git = true\n" } else { "" }
    }
}

/// The project's own text as one word of a shell command.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=+,:@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Each word after a space.
pub fn arguments<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    words.into_iter().map(|word| format!(" {}", quoted(word.as_ref()))).collect()
}
