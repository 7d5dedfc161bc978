//! Rust's crates, from Cargo.lock, or from Cargo.toml where a project has no lock.
//!
//! A step has them as folders of unpacked crates, and `/.cargo/config.toml` puts those in each source's place.
//! Cargo reads that file from every folder, whatever `CARGO_HOME` is, and a project's own settings outrank it.

mod config;
mod lock_file;
mod manifest;
mod origin;
mod registry;
mod vendor;

use std::collections::BTreeMap;
use std::sync::Arc;

use toml::Table;

use self::config::{Config, Replacement};
use self::origin::{DEFAULT_NAME, Origin};
use crate::base::{Document, Error, Result, secret};
use crate::dependencies::files::{file_name, join, parent};
use crate::dependencies::kind::{Kind, Locking, Request, Setup, Trial, bin_folder, stand_in};
use crate::dependencies::scope::Scope;
use crate::model::dependencies::{DependencyPins, Details, Package};
use crate::model::{Env, Tree, contract};
use crate::store::Context;

const LOCK_FILE: &str = "Cargo.lock";
/// The settings, each followed by a space and its subject. For a source that the project's configuration names
/// or replaces: the source that stands in for it, a space, and that one's name.
const REPLACED: &str = "source";
/// For a registry's name: its index, which the user's configuration gave.
const INDEX: &str = "registry";
/// For a folder: the Cargo.lock that cargo made there. It needs one before it takes a git crate from a folder.
const MADE_LOCK: &str = "lock";

/// Resolves the manifest in `$HERMETIC_FOLDER`. `SEED` prints the versions to prefer.
const RESOLVE: &str = r#"
export CARGO_HOME=/tmp/cargo CARGO_NET_OFFLINE=false
mkdir "$CARGO_HOME"
printf %s "$HERMETIC_CARGO_CONFIG" >"$CARGO_HOME/config.toml"
cd "./$HERMETIC_FOLDER"
top=$(cargo locate-project --workspace --message-format plain)
cd "${top%/*}"
[ -e Cargo.lock ] || { SEED; } >Cargo.lock
cargo update --workspace
{ pwd; cat Cargo.lock; } >"/src/$HERMETIC_REPORT"
"#;

pub struct Cargo;

impl Kind for Cargo {
    fn name(&self) -> &'static str {
        "cargo"
    }

    fn examples(&self) -> &'static str {
        "Cargo.lock, Cargo.toml"
    }

    fn takes(&self, file_name: &str) -> bool {
        [LOCK_FILE, manifest::FILE].contains(&file_name)
    }

    fn request(&self, scope: &Scope<'_>) -> Result<Request> {
        let mut request = Request::default();
        for (path, document) in scope.documents()? {
            let config = Config::of_project(scope.files, parent(path.as_str()))?;
            if file_name(path.as_str()) == LOCK_FILE {
                request.packages.extend(wanted(&document, &config, &mut request.settings)?);
            } else {
                request.other.push(config.for_sandbox());
                request.other.extend(manifest::requests(scope.files, path.as_str())?);
            }
        }
        Ok(request)
    }

    fn resolve(&self, scope: &Scope<'_>, locking: &Locking<'_>) -> Result<Vec<Package>> {
        let mut asked = locking.request.packages.clone();
        for (path, _) in
            scope.documents()?.iter().filter(|(path, _)| file_name(path.as_str()) == manifest::FILE)
        {
            if locking.is_unchanged && !has_lock_with_more(scope, path.as_str(), locking.previous)? {
                let is_locked =
                    |pin: &&Package| locking.request.packages.iter().any(|asked| is_same_crate(pin, asked));
                asked.extend(locking.previous.iter().filter(|pin| !is_locked(pin)).cloned());
            } else {
                asked.extend(resolve_manifest(scope, locking, path.as_str())?);
            }
        }
        if let Some(package) =
            asked.iter().find(|package| package.url.as_deref().is_some_and(secret::has_login))
        {
            let message =
                format!("the address of `{}` holds a login, which locks would publish", package.label());
            return Err(Error::input(message));
        }
        let (commits, crates): (Vec<_>, Vec<_>) = asked.iter().partition(|package| package.commit.is_some());
        let mut pins = pin_commits(scope, commits, locking.previous)?;
        for (package, file) in crates.iter().zip(registry::download(scope, &crates)?) {
            let mut pin = Package::clone(package).with_file(file);
            pin.details
                .extend(vendor::license(scope.cx, package, file)?.map(|text| ("license".to_owned(), text)));
            pins.push(pin);
        }
        for (name, index) in registry::config(scope)?.indexes() {
            let origin = Origin::Registry(index.to_owned()).canonical();
            if !secret::has_login(index) && pins.iter().any(|pin| Origin::of(pin).canonical() == origin) {
                locking.settings.lock().insert(format!("{INDEX} {name}"), index.to_owned());
            }
        }
        Ok(pins)
    }

    fn fetch(&self, scope: &Scope<'_>, missing: &[&Package]) -> Result<()> {
        registry::download(scope, missing).map(drop)
    }

    fn lay_out(&self, cx: &Context, pins: &DependencyPins) -> Result<Arc<Tree>> {
        vendor::lay_out(cx, pins)
    }

    fn set_up(&self, pins: &DependencyPins) -> Setup {
        let mut setup = Setup::default();
        setup.files.insert("/.cargo/config.toml".to_owned(), step_config(&self.folder(), pins));
        let mut copies = String::new();
        for (index, (folder, text)) in settings(pins, MADE_LOCK).enumerate() {
            let kept = format!("{}/cargo-locks/{index}", contract::DEPENDENCIES_DIR);
            let lock = format!("'{}/{LOCK_FILE}'", folder.replace('\'', r"'\''"));
            copies += &format!("[ -e {lock} ] || cat {kept} 2>/dev/null >{lock}\n");
            setup.files.insert(kept, text.to_owned());
        }
        if !copies.is_empty() {
            setup.files.insert(format!("{}/cargo", bin_folder()), stand_in("cargo", &copies));
        }
        setup
    }

    fn purl<'a>(&self, package: &'a Package) -> (String, &'a str) {
        ("cargo".to_owned(), &package.name)
    }

    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        const HINT: &str = "cargo wants a crate that is not pinned: bring Cargo.lock up to date if there is one, and run `hermetic lock`";
        &[
            ("no matching package named", HINT),
            ("failed to select a version for", HINT),
            ("you are in the offline mode", HINT),
            ("requires a lock file to be present", HINT),
            ("because --locked was passed", HINT),
            ("but --locked was passed", HINT),
            ("changed between lock files", HINT),
        ]
    }
}

fn is_same_crate(a: &Package, b: &Package) -> bool {
    (&a.name, &a.version, &a.url) == (&b.name, &b.version, &b.url)
}

/// Whether a Cargo.lock beside the manifest at `path` has a crate that `pins` lack. It is no part of the request,
/// since git may ignore it, but cargo follows it in a step that has it.
fn has_lock_with_more(scope: &Scope<'_>, path: &str, pins: &[Package]) -> Result<bool> {
    let lock = scope.files.read(&join(parent(path), LOCK_FILE).unwrap_or_default())?;
    let Some(lock) = lock.filter(|_| !scope.cx.offline) else { return Ok(false) };
    let asked = wanted(&lock, &Config::of_project(scope.files, parent(path))?, &mut Details::new())?;
    Ok(asked.iter().any(|asked| !pins.iter().any(|pin| pin.answers(asked))))
}

/// The crates of a Cargo.lock that the project does not vendor itself.
fn wanted(lock: &Document, config: &Config, settings: &mut Details) -> Result<Vec<Package>> {
    let mut wanted = Vec::new();
    for package in lock_file::packages(lock)? {
        let own = Origin::of(&package);
        match config.replacement(&own)? {
            Replacement::Vendored | Replacement::LocalRegistry(_) => continue,
            Replacement::Remote { name, origin } if secret::has_login(&origin.id()) => {
                let message = format!(
                    "the address of cargo's source `{name}` holds a login, which locks would publish"
                );
                return Err(Error::input(message));
            }
            Replacement::Remote { name, origin } => {
                settings.insert(
                    format!("{REPLACED} {}", own.canonical().id()),
                    format!("{} {name}", origin.id()),
                );
            }
            Replacement::None => {}
        }
        wanted.push(package);
    }
    Ok(wanted)
}

/// Lets the step's own cargo choose the crates for the Cargo.toml at `path`.
fn resolve_manifest(scope: &Scope<'_>, locking: &Locking<'_>, path: &str) -> Result<Vec<Package>> {
    let to = format!("choose the crates for {path}");
    if scope.cx.offline {
        return Err(Error::machine(format!("cannot {to} under --offline")).hint("run it without --offline"));
    }
    let job =
        scope.job_with(scope.jobs().filter(|&id| scope.sees(id, path).unwrap_or(false)), "cargo", &to)?;
    let mut env = Env::from([
        ("HERMETIC_FOLDER".to_owned(), parent(path).to_owned()),
        ("HERMETIC_REPORT".to_owned(), Trial::REPORT.to_owned()),
        ("HERMETIC_CARGO_CONFIG".to_owned(), Config::of_user(&scope.project.root)?.for_sandbox()),
    ]);
    // One variable cannot hold a large lock.
    let mut seed = "echo 'version = 3'".to_owned();
    for (index, packages) in locking.previous.chunks(200).enumerate() {
        env.insert(format!("HERMETIC_SEED_{index}"), packages.iter().map(lock_file::entry).collect());
        seed += &format!("; printf %s \"$HERMETIC_SEED_{index}\"");
    }
    let script = RESOLVE.replace("SEED", &seed);
    let trial = Trial { job, pins: BTreeMap::new(), script: Some(&script), env, network: true };
    let result = locking.steps.try_out(&trial)?;
    let Some((top, text)) = result.report.split_once('\n').filter(|_| result.succeeded) else {
        let message = format!("the toolchain's cargo cannot {to}{}", result.log);
        return Err(if result.log.contains("network") {
            Error::machine(message)
        } else {
            Error::input(message)
        });
    };
    let (config, mut settings) = (Config::of_project(scope.files, parent(path))?, locking.settings.lock());
    let packages = wanted(&Document::new(LOCK_FILE, text), &config, &mut settings)?;
    if packages.iter().any(|package| package.commit.is_some()) {
        settings.insert(format!("{MADE_LOCK} {top}"), text.to_owned());
    }
    Ok(packages)
}

/// Fetches each commit once, however many crates it holds.
fn pin_commits(scope: &Scope<'_>, mut asked: Vec<&Package>, previous: &[Package]) -> Result<Vec<Package>> {
    asked.sort_by_key(|package| (&package.url, &package.commit));
    let commits = Vec::from_iter(asked.chunk_by(|a, b| (&a.url, &a.commit) == (&b.url, &b.commit)));
    let pins = scope.each(&commits, |crates| {
        let tree = scope.pin(crates[0], previous)?.tree;
        Ok(Vec::from_iter(crates.iter().map(|&package| Package { tree, ..package.clone() })))
    })?;
    Ok(pins.concat())
}

/// The subject and the value of each setting of one sort.
fn settings<'a>(pins: &'a DependencyPins, sort: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let own = move |key: &'a String| key.strip_prefix(sort)?.strip_prefix(' ');
    pins.settings.iter().filter_map(move |(key, value)| Some((own(key)?, value.as_str())))
}

fn step_config(folder: &str, pins: &DependencyPins) -> String {
    let origins = pins.given().map(Origin::of).chain([Origin::Default]);
    let mut source = Table::new();
    for (canonical, origin) in BTreeMap::from_iter(origins.map(|origin| (origin.canonical(), origin))) {
        let own = format!("hermetic-{}", origin.folder()).trim_end_matches(['-', '/']).to_owned();
        let directory = format!("{folder}/{}", origin.folder());
        source.insert(own.clone(), toml::toml! { directory = directory }.into());
        let replaced = settings(pins, REPLACED).find(|(id, _)| *id == canonical.id());
        let replaced = replaced.and_then(|(_, value)| value.split_once(' '));
        let replaced = replaced.and_then(|(id, name)| Some((name.to_owned(), Origin::parse(id)?)));
        // `cargo vendor` gives a source the same name, so a project's copy of its advice merges with this.
        let itself = match origin {
            Origin::Default => Some((DEFAULT_NAME.to_owned(), origin)),
            _ => replaced.is_none().then(|| (origin.id(), origin)),
        };
        for (name, origin) in replaced.into_iter().chain(itself) {
            let mut table = origin.to_table();
            table.insert("replace-with".to_owned(), own.clone().into());
            source.insert(name, table.into());
        }
    }
    let indexes =
        settings(pins, INDEX).map(|(name, index)| (name.to_owned(), toml::toml! { index = index }.into()));
    let mut config = toml::toml! { net.offline = true };
    config.insert("registries".to_owned(), Table::from_iter(indexes).into());
    config.insert("source".to_owned(), source.into());
    config.to_string()
}
