//! Downloading crates from their registry, or from the mirror that cargo's configuration names.

use std::collections::BTreeMap;
use std::sync::Arc;

use reqwest::header::{HeaderMap, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::config::{Config, Replacement};
use super::origin::Origin;
use crate::base::{Blob, Cause, Error, Result};
use crate::dependencies::files::parent;
use crate::dependencies::scope::Scope;
use crate::model::dependencies::Package;
use crate::net::fetch::{Fetcher, redacted};
use crate::net::http::Login;

/// Asking for a version that cannot exist makes cargo fetch its default registry's `config.json`, and little else.
const ASK_CARGO: &str = r#"
mkdir src
: >src/lib.rs
printf '[package]\nname = "probe"\nversion = "0.0.0"\n[dependencies]\nlibc = "=0.0.0-probe"\n' >Cargo.toml
export CARGO_HOME=/tmp/cargo CARGO_REGISTRIES_CRATES_IO_PROTOCOL=sparse
cargo generate-lockfile || true
cp /tmp/cargo/registry/index/*/config.json .
"#;
const MARKERS: [&str; 5] = ["{crate}", "{version}", "{prefix}", "{lowerprefix}", "{sha256-checksum}"];

/// An index's `config.json`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct IndexConfig {
    dl: String,
    #[serde(default)]
    auth_required: bool,
}

struct Registry {
    /// The address of each crate, with `MARKERS` in it.
    template: String,
    fetcher: Fetcher,
}

/// A registry's token, and the one server that may see it.
struct Token(url::Origin, HeaderValue);

impl Login for Token {
    fn header(&self, url: &Url) -> Result<Option<HeaderValue>> {
        Ok((url.origin() == self.0).then(|| self.1.clone()))
    }

    fn answer(&self, _: &Url, _: &HeaderMap) -> Result<bool> {
        Ok(false)
    }
}

/// The project's configuration, over the user's.
pub fn config(scope: &Scope<'_>) -> Result<Config> {
    let mut config = Config::default();
    for entry in &scope.entries {
        config.fill_from(Config::of_project(scope.files, parent(entry.path.as_str()))?);
    }
    config.fill_from(Config::of_user(&scope.project.root)?);
    Ok(config)
}

/// The file of each crate, in order. Only a registry that has one which the store lacks is contacted.
pub fn download(scope: &Scope<'_>, crates: &[&Package]) -> Result<Vec<Blob>> {
    let (mut registries, config) = (BTreeMap::new(), config(scope)?);
    let stored = Vec::from_iter(crates.iter().map(|package| (package, scope.stored_file(package))));
    for (package, _) in stored.iter().filter(|(_, blob)| blob.is_none()) {
        let origin = Origin::of(package);
        if !registries.contains_key(&origin) {
            registries.insert(origin.clone(), Registry::open(scope, &config, package, origin)?);
        }
    }
    if registries.is_empty() {
        return Ok(stored.into_iter().filter_map(|(_, blob)| blob).collect());
    }
    scope.each(&stored, |(package, blob)| {
        blob.map_or_else(|| registries[&Origin::of(package)].download(scope, package), Ok)
    })
}

impl Registry {
    fn open(scope: &Scope<'_>, config: &Config, wanted: &Package, origin: Origin) -> Result<Self> {
        let fetcher = scope.fetcher().clone();
        let origin = match config.replacement(&origin)? {
            Replacement::LocalRegistry(path) => {
                let folder = Url::from_directory_path(std::path::absolute(&path).unwrap_or(path));
                let folder =
                    folder.map_err(|()| Error::input("a `local-registry` of cargo's is not a path"))?;
                return Ok(Self { template: format!("{folder}{{crate}}-{{version}}.crate"), fetcher });
            }
            Replacement::Remote { origin, .. } => origin,
            Replacement::None | Replacement::Vendored => origin,
        };
        scope.need_network(&wanted.label())?;
        let Origin::Registry(index) = &origin else { return Ok(Self::new(ask_cargo(scope)?.dl, fetcher)) };
        let Some(address) = index.strip_prefix("sparse+") else {
            return Err(Error::input(format!(
                "cannot fetch `{}`: the index {index} is a git repository",
                wanted.label()
            ))
            .hint("hermetic reads sparse indexes; name one with `replace-with` in cargo's configuration"));
        };
        let parse =
            |address: &str| Url::parse(address).map_err(|cause| Error::input(format!("{address}: {cause}")));
        let url = parse(&format!("{}/config.json", address.trim_end_matches('/')))?;
        let token = config.token(index).and_then(|token| HeaderValue::from_str(token).ok());
        let with_token = |url: &Url| match token.clone() {
            Some(mut token) => {
                token.set_sensitive(true);
                fetcher.with_login(Arc::new(Token(url.origin(), token)))
            }
            None => fetcher.clone(),
        };
        let unusable = |why: &str| {
            Error::machine(format!("{} {why}, so it is no registry", redacted(&url)))
                .because(Cause::Unavailable)
        };
        let file = with_token(&url).try_download(&url)?.ok_or_else(|| unusable("is not there"))?;
        let found: IndexConfig = serde_json::from_slice(&scope.cx.store.read_blob(file.digest)?)
            .map_err(|_| unusable("has no `dl`"))?;
        let fetcher = if found.auth_required { with_token(&parse(&found.dl)?) } else { fetcher.clone() };
        Ok(Self::new(found.dl, fetcher))
    }

    fn new(dl: String, fetcher: Fetcher) -> Self {
        let template = match MARKERS.iter().any(|marker| dl.contains(marker)) {
            true => dl,
            false => format!("{}/{{crate}}/{{version}}/download", dl.trim_end_matches('/')),
        };
        Self { template, fetcher }
    }

    fn download(&self, scope: &Scope<'_>, package: &Package) -> Result<Blob> {
        let name = &package.name;
        let part = |from, count| String::from_iter(name.chars().skip(from).take(count));
        let prefix = match name.chars().count() {
            length @ ..=2 => length.to_string(),
            3 => format!("3/{}", part(0, 1)),
            _ => format!("{}/{}", part(0, 2), part(2, 2)),
        };
        let checksum = package.sha256.map(|digest| digest.hex()).unwrap_or_default();
        let values = [name, &package.version, &prefix, &prefix.to_lowercase(), &checksum];
        let address = MARKERS
            .iter()
            .zip(values)
            .fold(self.template.clone(), |text, (marker, value)| text.replace(marker, value));
        let url = Url::parse(&address)
            .map_err(|cause| Error::machine(format!("the registry names {address:?}: {cause}")))?;
        scope.download_with(&self.fetcher, package, &[url])
    }
}

/// Cargo's default registry is wherever the toolchain's cargo says.
fn ask_cargo(scope: &Scope<'_>) -> Result<IndexConfig> {
    let runner = scope.runner(scope.job_with(scope.jobs(), "cargo", "find its default registry")?)?;
    let mut command = runner.script(ASK_CARGO)?;
    command.process.connect();
    let output = command.run()?;
    serde_json::from_str(&output.read("config.json")?).map_err(|_| {
        output
            .explain(Error::machine("the toolchain's cargo cannot reach its default registry"))
            .because(Cause::Unavailable)
            .hint("a cargo before 1.68, or a machine with no direct route, needs a sparse mirror in ~/.cargo/config.toml")
    })
}
