//! The part of cargo's configuration that says where crates come from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::{Table, Value};

use super::origin::{DEFAULT_NAME, Origin};
use crate::base::{Document, Error, Result, env};
use crate::dependencies::files::{Files, join, parent};

/// Cargo reads the first of these that exists.
const FILES: [&str; 2] = ["config", "config.toml"];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    source: BTreeMap<String, Table>,
    registries: BTreeMap<String, Table>,
}

/// What stands in for a source once every `replace-with` has been followed.
pub enum Replacement {
    /// The configuration does not name the source.
    None,
    Remote {
        name: String,
        origin: Origin,
    },
    /// A folder of `.crate` files.
    LocalRegistry(PathBuf),
    /// A folder of unpacked crates.
    Vendored,
}

impl Config {
    /// The project's own, for cargo in `folder`.
    pub fn of_project(files: Files<'_>, mut folder: &str) -> Result<Self> {
        let mut config = Self::default();
        loop {
            let read = |name| files.read(&join(folder, &format!(".cargo/{name}"))?).transpose();
            if let Some(document) = FILES.into_iter().find_map(read).transpose()? {
                config.fill_from(document.parse::<Self>()?.rooted(&files.project.root.join(folder)));
            }
            if folder.is_empty() {
                return Ok(config);
            }
            folder = parent(folder);
        }
    }

    /// The user's: the variables, the files in the folders above `root`, and those in cargo's home.
    pub fn of_user(root: &Path) -> Result<Self> {
        let mut config = Self::default();
        for (variable, value) in std::env::vars_os() {
            let setting = variable.to_str().and_then(|variable| variable.strip_prefix("CARGO_REGISTRIES_"));
            if let Some(((name, key), value)) =
                setting.and_then(|rest| rest.rsplit_once('_')).zip(value.to_str())
            {
                let table = config.registries.entry(name.to_lowercase().replace('_', "-")).or_default();
                table.insert(key.to_lowercase(), value.into());
            }
        }
        let home = env::path("CARGO_HOME").or_else(|| Some(env::path("HOME")?.join(".cargo")));
        let folders = root.ancestors().skip(1).map(|folder| (folder.join(".cargo"), FILES));
        let own = home
            .iter()
            .flat_map(|home| [FILES, ["credentials", "credentials.toml"]].map(|names| (home.clone(), names)));
        for (folder, names) in folders.chain(own) {
            if let Some(file) = names.iter().map(|name| folder.join(name)).find(|file| file.is_file()) {
                let found = Document::read(&file)?.parse_private::<Self>()?;
                config.fill_from(found.rooted(folder.parent().unwrap_or(&folder)));
            }
        }
        Ok(config)
    }

    /// Makes the paths of local registries absolute.
    fn rooted(mut self, folder: &Path) -> Self {
        for table in self.source.values_mut() {
            if let Some(Value::String(path)) = table.get_mut("local-registry") {
                *path = folder.join(&*path).to_string_lossy().into_owned();
            }
        }
        self
    }

    /// Takes from `weaker` each key that this lacks.
    pub fn fill_from(&mut self, weaker: Self) {
        for (own, weaker) in [(&mut self.source, weaker.source), (&mut self.registries, weaker.registries)] {
            for (name, table) in weaker {
                let own = own.entry(name).or_default();
                table.into_iter().for_each(|(key, value)| _ = own.entry(key).or_insert(value));
            }
        }
    }

    pub fn replacement(&self, origin: &Origin) -> Result<Replacement> {
        let defines = |table: &Table| {
            Origin::from_table(table).is_some_and(|own| own.canonical() == origin.canonical())
        };
        let named = self
            .source
            .iter()
            .find(|(name, table)| defines(table) || *origin == Origin::Default && *name == DEFAULT_NAME);
        let Some(mut name) = named.map(|(name, _)| name.as_str()) else { return Ok(Replacement::None) };
        for _ in 0..=self.source.len() {
            let remote = |origin| Ok(Replacement::Remote { name: name.to_owned(), origin });
            let Some(table) = self.source.get(name) else {
                match self.indexes().find(|(registry, _)| *registry == name) {
                    Some((_, index)) => return remote(Origin::Registry(index.to_owned())),
                    None => return Ok(Replacement::None),
                }
            };
            let text = |key| table.get(key).and_then(Value::as_str);
            match (text("replace-with"), text("local-registry"), Origin::from_table(table)) {
                (Some(next), ..) => name = next,
                (_, Some(path), _) => return Ok(Replacement::LocalRegistry(path.into())),
                (.., Some(origin)) => return remote(origin),
                _ if table.contains_key("directory") => return Ok(Replacement::Vendored),
                _ => return Ok(Replacement::None),
            }
        }
        Err(Error::input(format!(
            "in cargo's configuration, `replace-with` leads from `{name}` back to itself"
        )))
    }

    /// Each registry's name and the address of its index.
    pub fn indexes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.registries
            .iter()
            .filter_map(|(name, table)| Some((name.as_str(), table.get("index")?.as_str()?)))
    }

    pub fn token(&self, index: &str) -> Option<&str> {
        let mut names =
            self.indexes().filter(|(_, own)| own.trim_end_matches('/') == index.trim_end_matches('/'));
        names.find_map(|(name, _)| self.registries[name].get("token")?.as_str())
    }

    /// As a file for cargo in a sandbox, which can reach servers but none of the user's folders or tokens.
    pub fn for_sandbox(&self) -> String {
        let mut source = self.source.clone();
        let is_local =
            |table: &Table| table.contains_key("directory") || table.contains_key("local-registry");
        source.retain(|_, table| !is_local(table));
        for table in source.values_mut() {
            let target = table.get("replace-with").and_then(Value::as_str);
            if target.and_then(|name| self.source.get(name)).is_some_and(is_local) {
                table.remove("replace-with");
            }
        }
        let registries =
            BTreeMap::from_iter(self.indexes().map(|(name, index)| (name, toml::toml! { index = index })));
        toml::to_string(&BTreeMap::from([
            ("source", Table::try_from(source).expect("it is a table")),
            ("registries", Table::try_from(registries).expect("it is a table")),
        ]))
        .expect("it has string keys")
    }
}
