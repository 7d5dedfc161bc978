//! Python's packages, from requirements files, `uv.lock` and `pylock.toml`. A step has their files in one folder.

mod asked;
mod choose;
mod distribution;

use std::sync::Arc;

use crate::base::{RelPath, Result};
use crate::dependencies::files::file_name;
use crate::dependencies::kind::{Kind, Locking, Request, Setup, bin_folder, stand_in};
use crate::dependencies::packages::wrong_pin;
use crate::dependencies::scope::Scope;
use crate::model::dependencies::{DependencyPins, Details, Package};
use crate::model::{Env, Leaf, Listing, Tree, contract};
use crate::source::requirements::{Requirements, Sources, UV_LOCK, is_pylock};
use crate::store::Context;
use crate::toolchain::resolve::pip::Pip;

/// The setting that lists the programs which must be led past the addresses in a lock.
const REDIRECTED: &str = "redirected";

pub struct Python;

impl Kind for Python {
    fn name(&self) -> &'static str {
        "python"
    }

    fn examples(&self) -> &'static str {
        "requirements.txt, uv.lock, pylock.toml"
    }

    fn takes(&self, name: &str) -> bool {
        (name.ends_with(".txt") && name != "CMakeLists.txt") || name == UV_LOCK || is_pylock(name)
    }

    fn request(&self, scope: &Scope<'_>) -> Result<Request> {
        let all = asked::read(scope)?;
        let has = |test: fn(&str) -> bool| all.iter().any(|asked| test(file_name(asked.path.as_str())));
        let programs =
            if has(is_pylock) { Some("pip pip3 uv") } else { has(|name| name == UV_LOCK).then_some("uv") };
        Ok(Request {
            packages: Vec::new(),
            settings: Details::from_iter(programs.map(|names| (REDIRECTED.to_owned(), names.to_owned()))),
            other: all.iter().map(|asked| asked.digest().to_string()).collect(),
        })
    }

    fn resolve(&self, scope: &Scope<'_>, locking: &Locking<'_>) -> Result<Vec<Package>> {
        choose::all(scope, locking, &asked::read(scope)?)
    }

    fn fetch(&self, scope: &Scope<'_>, missing: &[&Package]) -> Result<()> {
        let mut named = Requirements::default();
        for Requirements { graphs, index, extra_indexes, find_links, .. } in
            asked::read(scope)?.into_iter().map(|asked| asked.named)
        {
            named.graphs.extend(graphs);
            named.extra_indexes.extend(index.into_iter().chain(extra_indexes));
            named.find_links.extend(find_links);
        }
        let from = |sources: Sources<'_>| {
            let get = |pin: &&Package| {
                let (name, blob) = distribution::file(pin)?;
                sources.get(&pin.name, name, blob)
            };
            scope.each(missing, get).map(drop)
        };
        let fetched = from(Sources::new(scope.cx, &named, None));
        if fetched.is_ok() || scope.cx.offline || !scope.cx.config.pypi_mirrors().is_empty() {
            return fetched;
        }
        // Only a toolchain's pip knows the default index.
        for job in scope.jobs() {
            if let Some(pip) = Pip::find(&scope.runner(job)?, &named)? {
                return from(pip.sources());
            }
        }
        fetched
    }

    fn lay_out(&self, _: &Context, pins: &DependencyPins) -> Result<Arc<Tree>> {
        let mut listing = Listing::new();
        for pin in &pins.packages {
            let (name, blob) = distribution::file(pin)?;
            let path = RelPath::new(name).map_err(|cause| wrong_pin(pin, cause))?;
            if listing.insert(path, Leaf::file(blob, false)).is_some() {
                return Err(wrong_pin(pin, format_args!("it has {name} twice")));
            }
        }
        Tree::from_listing(&listing)
    }

    fn set_up(&self, pins: &DependencyPins) -> Setup {
        let folder = self.folder();
        let env = [
            ("PIP_FIND_LINKS", &folder[..]),
            ("PIP_NO_INDEX", "1"),
            // pip still tries the pages that a requirements file names.
            ("PIP_RETRIES", "0"),
            ("UV_FIND_LINKS", &folder),
            ("UV_OFFLINE", "1"),
        ];
        let env = Env::from(env.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let mut setup = Setup { env, ..Setup::default() };
        let script = format!("{}/python-tools/redirect.py", contract::DEPENDENCIES_DIR);
        let before = format!(
            r#"case "${{0##*/}} $* " in *pylock.*|uv*" sync "*|uv*" run "*)
    exec "$(command -v python3 || echo python)" -I {script} {folder} "$real" "$@"
esac
"#
        );
        for program in pins.settings.get(REDIRECTED).into_iter().flat_map(|names| names.split(' ')) {
            if ["pip", "pip3", "uv"].contains(&program) {
                setup.files.insert(format!("{}/{program}", bin_folder()), stand_in(program, &before));
                setup.files.insert(script.clone(), include_str!("redirect.py").to_owned());
            }
        }
        setup
    }

    fn purl<'a>(&self, package: &'a Package) -> (String, &'a str) {
        ("pypi".to_owned(), &package.name)
    }

    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        const HINT: &str = "a Python package is not pinned for this toolchain: list it in a requirements file \
                            of `dependencies` if none has it, and run `hermetic lock`";
        &[
            ("No matching distribution found for", HINT),
            ("because the network was disabled", HINT),
            ("Network connectivity is disabled", HINT),
        ]
    }
}
