//! What the scripts of a CMake or Meson project say, and what follows from it for a recipe.

use super::checkout::Checkout;
use super::conditions::Truth;
use super::packages::Name;
use super::recipe::{Recipe, Request};
use super::sources::Sources;
use super::switches::{self, Facts, Switches};
use crate::base::Result;

/// Reads a project's scripts as they run once these switches are set.
pub type Describe = fn(&Checkout, &Switches) -> Result<Description>;

#[derive(Default)]
pub struct Description {
    pub requests: Vec<Request>,
    versions: Vec<(String, String)>,
    pub switches: Switches,
    /// Whether the build cannot do without CUDA.
    pub cuda: Truth,
    /// It would compile for the GPU of the machine that builds it.
    pub asks_for_own_gpu: bool,
    pub generates_documents: bool,
    pub installs: bool,
    /// It installs programs or libraries.
    pub installs_targets: bool,
    pub has_programs: bool,
    /// It installs symlinks.
    pub makes_links: bool,
    /// It downloads other projects.
    pub fetches: bool,
    /// Where it takes its version from git.
    pub asks_git: Option<String>,
}

impl Description {
    /// Reads the project, chooses switches for a first build, and reads it again with those.
    pub fn with_switches(
        checkout: &Checkout,
        sources: &Sources,
        describe: Describe,
    ) -> Result<(Self, Switches)> {
        let plain = describe(checkout, &Switches::new())?;
        let facts = Facts {
            has_cuda_sources: sources.use_cuda(),
            generates_documents: plain.generates_documents,
            installs: plain.installs_targets,
        };
        let chosen = switches::choose(&plain.switches, &facts);
        Ok((if chosen.is_empty() { plain } else { describe(checkout, &chosen)? }, chosen))
    }

    pub fn ask(&mut self, name: Name, required: bool, origin: &str) {
        self.requests.push(Request { name, required, origin: origin.to_owned() });
    }

    /// Asks for the first that a package is known for.
    pub fn ask_for_one_of(&mut self, mut names: Vec<Name>, required: bool, origin: &str) {
        let index = names.iter().position(|name| name.is_built_in() || name.package().is_some()).unwrap_or(0);
        if index < names.len() {
            self.ask(names.swap_remove(index), required, origin);
        }
    }

    pub fn needs_version(&mut self, spec: &str, origin: &str) {
        self.versions.push((spec.to_owned(), origin.to_owned()));
    }

    pub fn language(&mut self, language: &str, reach: Truth, origin: &str) {
        let compiler = match &language.to_ascii_lowercase()[..] {
            "cuda" => return self.cuda = self.cuda.max(reach),
            "fortran" => "gfortran",
            "asm_nasm" | "nasm" => "nasm",
            "rust" => "rustc",
            "vala" => "valac",
            _ => return,
        };
        self.ask(Name::Program(compiler.to_owned()), reach == Truth::Yes, origin);
    }

    /// Whether what it links must be gathered from the build folder.
    pub fn leaves_product_uninstalled(&self) -> bool {
        !self.installs_targets && (self.has_programs || !self.installs)
    }

    pub fn uses_cuda(&self, sources: &Sources) -> bool {
        sources.has_kernels || self.cuda == Truth::Yes || self.cuda == Truth::Maybe && sources.use_cuda()
    }

    /// Moves what the project asks for into `recipe`.
    pub fn ask_in(&mut self, recipe: &mut Recipe, checkout: &Checkout) {
        recipe.requests.append(&mut self.requests);
        recipe.versions.append(&mut self.versions);
        if let Some(origin) = &self.asks_git {
            recipe.read_version_from_git(checkout, origin);
        }
    }
}

/// Says which switches were changed, and which one for CUDA was not.
pub fn tell_switches(recipe: &mut Recipe, described: &Description, chosen: &Switches) {
    for (on, word) in [(true, "on"), (false, "off")] {
        let names =
            Vec::from_iter(chosen.iter().filter(|(_, value)| **value == on).map(|(name, _)| &name[..]));
        if !names.is_empty() {
            recipe.guess(format!(
                "these options are turned {word}, against their defaults: {}",
                names.join(", ")
            ));
        }
    }
    if let Some(name) = switches::for_cuda(&described.switches).keys().next().filter(|_| !recipe.cuda) {
        recipe.guess(format!("the option {name} keeps its default, since no source uses CUDA"));
    }
}

/// For a project that installs none of what it links: publishes the programs and libraries from Ninja's `folder`.
pub fn publish_linked(recipe: &mut Recipe, checkout: &Checkout, folder: &str) {
    let made = recipe.output_folder(checkout, "made");
    recipe.line("# The project installs no program or library, so this gathers what it links.");
    recipe.line(format!("mkdir {made} && cd {folder}"));
    recipe.line(format!(
        r#"ninja -t targets all | sed -En 's/: \S*(_LINKER|SYMLINK_LIBRARY)\S*$//p' | while read -r file; do [ ! -e "$file" ] || cp -P --parents "$file" {made}; done"#
    ));
    recipe.guess("the project installs no program or library, so all that it links is published");
}
