//! Go's modules, from go.sum. A step has them as a module proxy in a folder.
//!
//! go.sum hashes a module's files and not its zip, which proxies may pack differently. So each is pinned as a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rayon::prelude::*;
use url::Url;

use crate::base::{Blob, Cause, Digest, Document, Error, IoContext, RelPath, Result, env};
use crate::dependencies::kind::{Kind, Locking, Request, Setup};
use crate::dependencies::packages::{stored_tree, wrong_pin};
use crate::dependencies::scope::Scope;
use crate::model::dependencies::{DependencyPins, Package};
use crate::model::{Env, Leaf, Listing, Tree};
use crate::net::fetch::{self, redacted};
use crate::store::{Context, Store};

/// The detail that holds go.sum's hash.
const HASH: &str = "h1";
/// Ends the version of a line of go.sum that is about a module's go.mod alone.
const MOD_ONLY: &str = "/go.mod";
/// Go's own limit.
const MAX_UNPACKED_BYTES: u64 = 500 << 20;

pub struct Go;

impl Kind for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn examples(&self) -> &'static str {
        "go.sum"
    }

    fn takes(&self, file_name: &str) -> bool {
        ["go.sum", "go.work.sum"].contains(&file_name)
    }

    fn request(&self, scope: &Scope<'_>) -> Result<Request> {
        let files = scope.documents()?.into_iter().map(|(_, document)| parse(&document));
        let packages = BTreeSet::from_iter(files.collect::<Result<Vec<_>>>()?.concat());
        Ok(Request { packages: packages.into_iter().collect(), ..Request::default() })
    }

    fn resolve(&self, scope: &Scope<'_>, locking: &Locking<'_>) -> Result<Vec<Package>> {
        let (mut pins, mut missing) = (Vec::new(), Vec::new());
        for asked in &locking.request.packages {
            match locking.previous.iter().find(|pin| pin.answers(asked)) {
                Some(pin) => pins.push(pin.clone()),
                None => missing.push(asked),
            }
        }
        Ok([pins, download(scope, &missing)?].concat())
    }

    fn fetch(&self, scope: &Scope<'_>, missing: &[&Package]) -> Result<()> {
        download(scope, missing).map(drop)
    }

    fn lay_out(&self, cx: &Context, pins: &DependencyPins) -> Result<Arc<Tree>> {
        let store = &cx.store;
        let files = pins.packages.par_iter().map(|pin| {
            let tree = pin.tree.and_then(|tree| stored_tree(store, tree));
            let blob = match (pin.file(), tree) {
                (Some(file), _) if pin.detail(HASH) == Some(&hash_of_mod(file)) => file,
                (_, Some(tree)) if pin.detail(HASH) == Some(&hash_of_files(pin, &tree)) => {
                    pack(store, pin, &tree)?
                }
                _ => return Err(wrong_pin(pin, "its files do not have the hash that go.sum gives")),
            };
            Ok((proxy_path(pin), blob))
        });
        let mut files = files.collect::<Result<BTreeMap<_, _>>>()?;
        let mut lists = BTreeMap::<_, BTreeSet<_>>::new();
        for pin in &pins.packages {
            let (folder, version) =
                (format!("{}/@v", escape(&pin.name)), pin.version.trim_end_matches(MOD_ONLY));
            let info = serde_json::json!({ "Version": version }).to_string();
            files.insert(format!("{folder}/{}.info", escape(version)), store.put_bytes(info.as_bytes())?);
            lists.entry(folder).or_default().extend(pin.tree.map(|_| format!("{version}\n")));
        }
        for (folder, versions) in lists {
            files.insert(format!("{folder}/list"), store.put_bytes(String::from_iter(versions).as_bytes())?);
        }
        let leaves = files.into_iter().map(|(path, blob)| {
            Ok((
                RelPath::new(&path).map_err(|cause| Error::input(cause.to_string()))?,
                Leaf::file(blob, false),
            ))
        });
        Tree::from_listing(&leaves.collect::<Result<_>>()?)
    }

    fn set_up(&self, _: &DependencyPins) -> Setup {
        let proxy = format!("file://{}", self.folder());
        // With `GONOPROXY=none`, a module that `GOPRIVATE` names also comes from the folder.
        let env =
            [("GOPROXY", &proxy[..]), ("GONOPROXY", "none"), ("GOSUMDB", "off"), ("GOTOOLCHAIN", "local")];
        Setup {
            env: Env::from(env.map(|(name, value)| (name.to_owned(), value.to_owned()))),
            ..Setup::default()
        }
    }

    fn purl<'a>(&self, package: &'a Package) -> (String, &'a str) {
        match package.name.rsplit_once('/') {
            Some((space, name)) => (format!("golang/{space}"), name),
            None => ("golang".to_owned(), &package.name),
        }
    }

    fn is_listed(&self, package: &Package) -> bool {
        !package.version.ends_with(MOD_ONLY)
    }

    fn hints(&self) -> &'static [(&'static str, &'static str)] {
        const HINT: &str =
            "go wants a module that is not pinned: run `go mod tidy`, and then `hermetic lock`";
        &[
            ("missing go.sum entry", HINT),
            ("no required module provides", HINT),
            ("reading file:///.hermetic/", HINT),
            (
                "GOTOOLCHAIN=local",
                "a step downloads no Go: give its toolchain the version that go.mod asks for",
            ),
        ]
    }
}

fn parse(document: &Document) -> Result<Vec<Package>> {
    let (mut packages, mut start) = (Vec::new(), 0);
    let is_plain = |path: &str| {
        path.chars().all(|c| c.is_ascii_alphanumeric() || "-._~+/".contains(c))
            && path.split('/').all(|name| !name.is_empty() && !name.starts_with('.'))
    };
    for line in document.text().split_inclusive('\n') {
        let span = start..start + line.trim_end().len();
        start += line.len();
        match Vec::from_iter(line.split_whitespace())[..] {
            [] => {}
            [module, version, hash]
                if is_plain(module)
                    && is_plain(version)
                    && !version.trim_end_matches(MOD_ONLY).contains('/')
                    && hash
                        .strip_prefix("h1:")
                        .is_some_and(|hash| STANDARD.decode(hash).is_ok_and(|bytes| bytes.len() == 32)) =>
            {
                packages.push(Package::new(module, version).with(HASH, hash));
            }
            _ => return Err(document.error(span, "a line of go.sum is `MODULE VERSION h1:HASH`")),
        }
    }
    Ok(packages)
}

/// A proxy has `!a` for `A`.
fn escape(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii_uppercase() { format!("!{}", c.to_ascii_lowercase()) } else { c.into() })
        .collect()
}

fn proxy_path(package: &Package) -> String {
    let (version, ending) = package
        .version
        .strip_suffix(MOD_ONLY)
        .map_or((&package.version[..], "zip"), |version| (version, "mod"));
    format!("{}/@v/{}.{ending}", escape(&package.name), escape(version))
}

/// The folder that a module's zip has its files in.
fn top(package: &Package) -> String {
    format!("{}@{}/", package.name, package.version)
}

/// Go's `h1`, of files that are sorted by name.
fn hash(files: impl Iterator<Item = (String, Digest)>) -> String {
    let lines: String = files.map(|(name, digest)| format!("{}  {name}\n", digest.hex())).collect();
    format!("h1:{}", STANDARD.encode(hex::decode(Digest::of(lines).hex()).expect("it is hex")))
}

fn hash_of_mod(file: Blob) -> String {
    hash([("go.mod".to_owned(), file.digest)].into_iter())
}

fn hash_of_files(package: &Package, tree: &Tree) -> String {
    let files = tree.listing().into_iter();
    hash(files.filter_map(|(path, leaf)| Some((format!("{}{path}", top(package)), leaf.blob()?.digest))))
}

fn unpack(store: &Store, package: &Package, file: Blob) -> Result<Arc<Tree>> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::mismatch(format!("it is no module's zip: {cause}")).because(Cause::WrongHash)
    };
    let mut zip =
        zip::ZipArchive::new(Cursor::new(store.read_blob(file.digest)?)).map_err(|cause| damaged(&cause))?;
    let (mut listing, mut room) = (Listing::new(), MAX_UNPACKED_BYTES);
    for index in 0..zip.len() {
        let entry = zip.by_index(index).map_err(|cause| damaged(&cause))?;
        let name = entry.name().map_err(|cause| damaged(&cause))?.into_owned();
        let path = name
            .strip_prefix(&top(package))
            .and_then(|path| RelPath::new(path).ok())
            .filter(|_| !name.ends_with('/'));
        let (path, mut bytes) = (path.ok_or_else(|| damaged(&format_args!("it has {name:?}")))?, Vec::new());
        entry.take(room + 1).read_to_end(&mut bytes).map_err(|cause| damaged(&cause))?;
        room = room
            .checked_sub(bytes.len() as u64)
            .ok_or_else(|| damaged(&"it is past the limit of 500 MiB"))?;
        listing.insert(path, Leaf::file(store.put_bytes(&bytes)?, false));
    }
    let tree = Tree::from_listing(&listing)?;
    store.put_tree(&tree).map(|()| tree)
}

/// Nothing is compressed, so that no library's choices are in the bytes.
fn pack(store: &Store, package: &Package, tree: &Tree) -> Result<Blob> {
    let options = zip::write::SimpleFileOptions::DEFAULT.compression_method(zip::CompressionMethod::Stored);
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, blob) in tree.listing().into_iter().filter_map(|(path, leaf)| Some((path, leaf.blob()?))) {
        zip.start_file(format!("{}{path}", top(package)), options).cannot("pack", &path)?;
        zip.write_all(&store.read_blob(blob.digest)?).cannot("pack", &path)?;
    }
    store.put_bytes(&zip.finish().cannot("pack", &package.name)?.into_inner())
}

/// The user's value of one of go's settings: from the environment, or as `go env -w` wrote it.
fn setting(name: &str) -> Option<String> {
    env::text(name).or_else(|| {
        let file = env::path("GOENV")
            .or_else(|| Some(env::xdg_folder("XDG_CONFIG_HOME", ".config")?.join("go/env")))?;
        let text = std::fs::read_to_string(file).ok()?;
        let value = text.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?.trim();
        (!value.is_empty()).then(|| value.to_owned())
    })
}

/// The user's `GOPROXY`, or else the default of the toolchain's go.
fn proxies(scope: &Scope<'_>, wanted: &Package) -> Result<String> {
    if let Some(list) = setting("GOPROXY") {
        return Ok(list);
    }
    scope.need_network(&wanted.label())?;
    let runner = scope.runner(scope.job_with(scope.jobs(), "go", "find its default proxy")?)?;
    let output = runner.script("GOTOOLCHAIN=local go env GOPROXY >proxy")?.run()?;
    output
        .success_or(|_| Error::machine("the toolchain's go does not name its proxy").hint("set GOPROXY"))?
        .read("proxy")
}

/// Whether one of the patterns of `GOPRIVATE` matches the start of `module`.
fn is_private(patterns: &str, module: &str) -> bool {
    patterns.split(',').map(|pattern| pattern.trim().trim_end_matches('/')).any(|pattern| {
        let start = Vec::from_iter(module.split('/').take(pattern.split('/').count())).join("/");
        globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(start))
    })
}

/// The pins of `wanted`, whose files are then in the store.
fn download(scope: &Scope<'_>, wanted: &[&Package]) -> Result<Vec<Package>> {
    let Some(first) = wanted.first() else { return Ok(Vec::new()) };
    let (list, private) = (proxies(scope, first)?, setting("GONOPROXY").or_else(|| setting("GOPRIVATE")));
    scope.each(wanted, |package| {
        let is_private = private.as_ref().is_some_and(|patterns| is_private(patterns, &package.name));
        download_one(scope, package, if is_private { "direct" } else { &list })
    })
}

/// After a comma in `list`, the next proxy is asked only if this one lacks the module. After `|`, on any failure.
fn download_one(scope: &Scope<'_>, package: &Package, list: &str) -> Result<Package> {
    let mut failures = Vec::new();
    for item in list.split_inclusive([',', '|']) {
        let address = match item.trim_end_matches([',', '|']).trim() {
            "" => continue,
            "off" => {
                failures.push(Error::machine("GOPROXY is `off`"));
                break;
            }
            "direct" => {
                let hint = "name a proxy that has it in GOPROXY, such as file://$(go env GOMODCACHE)/cache/download \
                            after `go mod download`; for a module of GOPRIVATE, also set GONOPROXY=none";
                failures.push(Error::machine("direct: hermetic takes modules only from proxies").hint(hint));
                break;
            }
            address if address.contains("://") => address.to_owned(),
            address => format!("https://{address}"),
        };
        let url = Url::parse(&format!("{}/{}", address.trim_end_matches('/'), proxy_path(package)))
            .map_err(|cause| Error::input(format!("GOPROXY has a bad address: {cause}")))?;
        let checked =
            |file| check(&scope.cx.store, package, file).map_err(|error| error.within(redacted(&url)));
        match scope
            .get(scope.fetcher(), &package.label(), &url)
            .and_then(|file| file.map(checked).transpose())
        {
            Ok(Some(pin)) => return Ok(pin),
            Ok(None) => failures.push(Error::machine(format!("{}: it is not there", redacted(&url)))),
            Err(error) if error.cause == Cause::Cancelled => return Err(error),
            Err(error) => {
                failures.push(error);
                if !item.ends_with('|') {
                    break;
                }
            }
        }
    }
    Err(fetch::none_served(format_args!("`{}`", package.label()), failures))
}

/// The pin of what a proxy sent, if that has go.sum's hash.
fn check(store: &Store, asked: &Package, file: Blob) -> Result<Package> {
    let (found, pin) = if asked.version.ends_with(MOD_ONLY) {
        (hash_of_mod(file), asked.clone().with_file(file))
    } else {
        let tree = unpack(store, asked, file)?;
        (hash_of_files(asked, &tree), Package { tree: Some(tree.id()), ..asked.clone() })
    };
    match asked.detail(HASH).unwrap_or_default() {
        expected if expected == found => Ok(pin),
        expected => Err(Error::mismatch(format!("it has the hash {found}, and go.sum has {expected}"))
            .because(Cause::WrongHash)),
    }
}
