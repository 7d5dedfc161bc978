//! The definition for a recipe: a shipped lock's, with what the project asks for added.

use std::collections::{BTreeMap, BTreeSet};

use toml::Spanned;

use super::packages::{Added, Name, spec_name};
use super::recipe::Recipe;
use crate::model::Definition;
use crate::model::definition::{Text, pypi_name};
use crate::model::lock::Content;

/// Newer builds of most packages and wheels need this glibc. It is also that of `manylinux_2_28`.
pub const NEWER_LIBC: &str = "sysroot_linux-64=2.28";
const WIDTH: usize = 110;

pub struct Toolchain {
    definition: Definition,
    /// For each conda spec that was added or changed: who asks for it.
    reasons: BTreeMap<String, String>,
    /// Whether the shipped lock is a lock of this definition.
    pub is_shipped: bool,
    pub guesses: Vec<String>,
}

impl Toolchain {
    /// If the user has `chosen` the lock, its versions stay, and it gets only what the build cannot do without.
    pub fn new(recipe: &Recipe, lock: &Content, chosen: bool) -> Self {
        let definition = lock.definition.clone();
        let mut toolchain =
            Self { definition, reasons: BTreeMap::new(), is_shipped: true, guesses: Vec::new() };
        if lock.image.is_some() {
            toolchain.guesses.push("the lock's image has all that the project needs".to_owned());
            return toolchain;
        }
        for (spec, reason) in recipe.versions.iter().filter(|_| !chosen) {
            if !is_pinned(lock, spec) {
                toolchain.put(spec, reason);
            }
        }
        toolchain.add_requests(recipe, lock, chosen);
        if !recipe.pypi.iter().all(|requirement| is_pinned(lock, &as_conda_spec(requirement))) {
            toolchain.definition.pypi.extend(recipe.pypi.iter().map(|requirement| text(requirement)));
            toolchain.is_shipped = false;
        }
        for (path, target) in recipe.links.iter().filter(|_| !chosen) {
            // A link to a whole folder gives way to links inside it.
            toolchain.definition.links.retain(|old, _| !path.starts_with(&format!("{old}/")));
            toolchain.definition.links.insert(text(path), text(target));
            toolchain.is_shipped = false;
        }
        if !toolchain.is_shipped {
            toolchain.definition.check = None;
            if !chosen && !toolchain.reasons.keys().any(|spec| spec_name(spec) == spec_name(NEWER_LIBC)) {
                toolchain.put(NEWER_LIBC, "");
            }
        }
        toolchain
    }

    fn add_requests(&mut self, recipe: &Recipe, lock: &Content, chosen: bool) {
        let (mut left_out, mut unknown) = (BTreeSet::new(), BTreeMap::new());
        for request in recipe.requests.iter().filter(|request| !request.name.is_built_in()) {
            let Some(package) = request.name.package().filter(|package| !package.conda.is_empty()) else {
                // A header or a library may be one that the build makes itself.
                if request.required && !matches!(request.name, Name::Header(_) | Name::Library(_)) {
                    unknown.entry(&request.name).or_insert(&request.origin);
                }
                continue;
            };
            let name = spec_name(package.conda[0]);
            let is_wanted = match package.added {
                Added::WhenNamed => request.required || !chosen,
                Added::WhenRequired => request.required,
                Added::WithCuda => recipe.cuda,
            };
            let is_from_pypi = recipe.pypi.iter().any(|requirement| pypi_name(requirement) == name);
            if is_from_pypi || self.has(name) || chosen && is_pinned(lock, name) {
                continue;
            }
            if is_wanted {
                for spec in package.conda.iter().filter(|spec| !self.has(spec_name(spec))).collect::<Vec<_>>()
                {
                    self.put(spec, &request.origin);
                }
            } else if package.added != Added::WithCuda {
                left_out.insert(name);
            }
        }
        let left_out = Vec::from_iter(left_out.into_iter().filter(|name| !self.has(name)));
        if !left_out.is_empty() {
            let names = left_out.join(", ");
            self.guesses.push(format!("the build can do without these packages, which it names: {names}"));
        }
        for (name, origin) in unknown {
            self.guesses
                .push(format!("the build can do without {name} ({origin}), for which no package is known"));
        }
    }

    fn has(&self, name: &str) -> bool {
        self.definition.conda.values().flatten().any(|spec| spec_name(spec.get_ref()) == name)
    }

    /// Replaces the spec of the same package, or adds one to the first prefix.
    fn put(&mut self, spec: &str, reason: &str) {
        let conda = &mut self.definition.conda;
        match conda.values_mut().flatten().find(|old| spec_name(old.get_ref()) == spec_name(spec)) {
            Some(old) => *old = text(spec),
            None => conda[0].push(text(spec)),
        }
        self.reasons.insert(spec.to_owned(), reason.to_owned());
        self.is_shipped = false;
    }

    pub fn into_definition(self) -> Definition {
        self.definition
    }

    /// The packages that the shipped lock lacks.
    pub fn added(&self) -> BTreeSet<String> {
        let conda = self.reasons.keys().filter(|spec| *spec != NEWER_LIBC).cloned();
        conda.chain(self.definition.pypi.iter().map(|requirement| pypi_name(requirement.get_ref()))).collect()
    }

    /// The definition's file. Each package that the project asks for has a line that says where.
    pub fn to_toml(&self) -> String {
        let mut rest = self.definition.clone();
        let conda = std::mem::take(&mut rest.conda);
        let mut file = "# The toolchain. After an edit, run `hermetic lock`.\n".to_owned();
        file += &toml::to_string(&rest).expect("a definition has string keys");
        file += if conda.is_empty() { "" } else { "\n[conda]\n" };
        for (key, specs) in &conda {
            let mut lines: Vec<String> = Vec::new();
            for spec in specs.iter().map(Text::get_ref) {
                let entry = format!("{},", toml::Value::from(spec.as_str()));
                match (self.reasons.get(spec).filter(|reason| !reason.is_empty()), lines.last_mut()) {
                    (Some(reason), _) => lines.push(format!("{entry}  # {reason}")),
                    (None, Some(line)) if !line.contains('#') && line.len() + entry.len() < WIDTH => {
                        *line += &format!(" {entry}");
                    }
                    (None, _) => lines.push(entry),
                }
            }
            file += &format!("{key} = [\n    {}\n]\n", lines.join("\n    "));
        }
        file
    }
}

pub fn text(text: &str) -> Text {
    Spanned::new(0..0, text.to_owned())
}

fn is_pinned(lock: &Content, spec: &str) -> bool {
    lock.conda.keys().any(|key| lock.satisfies(key, &text(spec)))
}

/// conda and pip compare plain versions alike. A requirement with extras or a marker gives a spec that nothing satisfies.
fn as_conda_spec(requirement: &str) -> String {
    if requirement.contains([';', '[']) { "/".to_owned() } else { requirement.replace(' ', "") }
}
