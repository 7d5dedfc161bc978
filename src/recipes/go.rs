//! Go modules.

use std::collections::BTreeSet;

use super::checkout::{Checkout, parent};
use super::packages::Name;
use super::recipe::{Recipe, arguments};
use crate::base::Result;

const FILE: &str = "go.mod";

pub fn detect(checkout: &Checkout) -> Result<Option<Recipe>> {
    if !checkout.has(FILE) {
        return Ok(None);
    }
    let mut recipe = Recipe::new("a Go module", "shell", &[]);
    let programs = add(&mut recipe, checkout);
    if programs.is_empty() {
        recipe.line(r#"go build -p "$JOBS" ./..."#);
        recipe.guess("the module has no program, so the step compiles it and publishes nothing");
    } else {
        let made = recipe.output_folder(checkout, "made");
        recipe.line(format!(r#"go build -p "$JOBS" -trimpath -o {made}/{}"#, arguments(programs)));
    }
    Ok(Some(recipe))
}

/// Adds Go to another build system's recipe, if that names it and the project is a module.
pub fn add_if_called(recipe: &mut Recipe, checkout: &Checkout) {
    if checkout.has(FILE)
        && recipe.requests.iter().any(|request| request.name == Name::Program("go".to_owned()))
    {
        add(recipe, checkout);
    }
}

/// Adds the toolchain and the dependencies, and gives the packages that are programs.
fn add(recipe: &mut Recipe, checkout: &Checkout) -> BTreeSet<String> {
    let inner_modules = Vec::from_iter(
        checkout.files().filter_map(|path| path.strip_suffix(FILE)).filter(|folder| folder.ends_with('/')),
    );
    let is_built = |path: &&str| {
        let is_hidden = path.split('/').any(|name| name.starts_with('_'))
            || inner_modules.iter().any(|folder| path.starts_with(folder));
        path.ends_with(".go") && !path.ends_with("_test.go") && !is_hidden
    };
    let (mut programs, mut uses_c) = (BTreeSet::new(), false);
    for (path, script) in
        checkout.own_files().filter(is_built).filter_map(|path| Some((path, checkout.read(path)?)))
    {
        let mut is_constrained = false;
        for (offset, line) in script
            .text
            .lines()
            .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len() + 1), line)))
        {
            match Vec::from_iter(line.split_whitespace())[..] {
                ["//go:build", ref tags @ ..] | ["//", "+build", ref tags @ ..] => {
                    is_constrained = !tags.iter().any(|tag| {
                        tag.starts_with('!')
                            || tag.contains("linux")
                            || tag.contains("unix")
                            || tag.starts_with("go1")
                    });
                }
                ["package", "main", ..]
                    if !is_constrained && !path.split('/').any(|name| name == "internal") =>
                {
                    programs.insert(format!("./{}", parent(path)));
                }
                ["import", "\"C\""] if !is_constrained => uses_c = true,
                ["#cgo", ref words @ ..] | ["//", "#cgo", ref words @ ..] if !is_constrained => {
                    let is_pkg_config = words.contains(&"pkg-config:");
                    for word in words.iter().skip_while(|word| !word.ends_with(':')).skip(1) {
                        let name = match word.strip_prefix("-l") {
                            _ if is_pkg_config => Name::PkgConfig((*word).to_owned()),
                            Some(library) => Name::Library(library.to_owned()),
                            None => continue,
                        };
                        recipe.ask(name, false, script.origin(offset));
                    }
                }
                _ => {}
            }
        }
    }

    let module = checkout.text(FILE);
    let least = module.lines().find_map(|line| line.strip_prefix("go ")?.split_whitespace().next());
    let least = least.filter(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'));
    recipe.versions.push((format!("go-nocgo>={}", least.unwrap_or("1.18")), checkout.path(FILE)));
    recipe.needs_program("go", "");
    if uses_c {
        ["gcc", "g++", "pkg-config"].iter().for_each(|program| recipe.needs_program(program, "cgo"));
        recipe.env.insert("CGO_ENABLED".to_owned(), "1".to_owned());
    }
    if checkout.has("go.sum") && !checkout.has("vendor/modules.txt") {
        recipe.dependencies.push(checkout.path("go.sum"));
    }
    programs
}
