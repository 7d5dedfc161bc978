//! The `[wheels]` table that `init` writes for a Python project.

use toml::Value;

use super::cibuildwheel;
use crate::base::Result;
use crate::model::definition::pypi_name;
use crate::recipes::checkout::Checkout;
use crate::recipes::packages::spec_name;
use crate::recipes::recipe::{Package, Recipe};

const CUDA: &str = "12.8";
/// The first whose wheels on pip's own index are built with that CUDA.
const TORCH: &str = "2.8";
/// CUDA's libraries of hundreds of megabytes, each by the start of its package's and its files' names.
const LARGE_LIBRARIES: [&str; 7] =
    ["libcublas", "libcufft", "libcurand", "libcusolver", "libcusparse", "libnpp", "libcudnn"];

pub struct Table {
    pub keys: toml::Table,
    pub guesses: Vec<String>,
}

impl Table {
    /// `None` unless the recipe is for a Python package that allows a Python of the table.
    pub fn of(recipe: &Recipe, checkout: &Checkout) -> Result<Option<Self>> {
        let Some(package) = recipe.package.as_ref().filter(|package| package.python != "3.7") else {
            return Ok(None);
        };
        let mut table = Self { keys: toml::Table::new(), guesses: Vec::new() };
        let suffix = if package.is_abi3 { "-abi3" } else { "" };
        table.set("python", vec![format!("{}{suffix}", package.python)]);
        if !package.folder.is_empty() {
            table.set("folder", &package.folder[..]);
        }
        if recipe.cuda {
            table.add_cuda(recipe);
        }
        if let Some(version) = recipe.env.get("SETUPTOOLS_SCM_PRETEND_VERSION") {
            table.add_variable("SETUPTOOLS_SCM_PRETEND_VERSION", version);
        }
        if !table.add_cibuildwheel(package, checkout)? {
            table.guesses.push(format!("the wheel is for Python {}; add others to `python`", package.python));
        }
        Ok(Some(table))
    }

    /// Says whether the project has settings for cibuildwheel.
    fn add_cibuildwheel(&mut self, package: &Package, checkout: &Checkout) -> Result<bool> {
        let inner = (!package.folder.is_empty()).then(|| checkout.enter(&package.folder));
        let Some(read) = cibuildwheel::read(inner.as_ref().unwrap_or(checkout), package)? else {
            return Ok(false);
        };
        for (key, value) in read.keys {
            match (self.keys.get_mut(&key), value) {
                (Some(Value::Table(old)), Value::Table(new)) => old.extend(new),
                (Some(Value::Array(old)), Value::Array(new)) if key == "exclude-libs" => old.extend(new),
                (_, value) => self.set(&key, value),
            }
        }
        self.guesses.extend(read.notes);
        Ok(true)
    }

    fn add_cuda(&mut self, recipe: &Recipe) {
        self.set("cuda", vec![CUDA]);
        self.set("cuda-archs", vec!["7.5", "8.0", "9.0+PTX"]);
        self.guesses.push(format!("the kernels are built with CUDA {CUDA}, for the GPUs in `cuda-archs`"));
        if let Some(torch) = recipe.pypi.iter().find(|requirement| pypi_name(requirement) == "torch") {
            if torch == "torch" {
                self.set("requires", toml::Table::from_iter([("torch".to_owned(), vec![TORCH].into())]));
                self.guesses.push(format!("the wheel is for torch {TORCH}; add others to `requires`"));
            }
            // torch brings them.
            return self.set("exclude-libs", Vec::from_iter(LARGE_LIBRARIES.map(|name| format!("{name}*"))));
        }
        let packages = recipe.requests.iter().filter_map(|request| request.name.package()?.conda.first());
        let packages = Vec::from_iter(packages.map(|spec| spec_name(spec).trim_end_matches("-dev")));
        let large =
            LARGE_LIBRARIES.iter().filter(|name| packages.iter().any(|package| name.ends_with(package)));
        let patterns = Vec::from_iter(large.map(|name| format!("{name}*")));
        if !patterns.is_empty() {
            self.guesses
                .push(format!("users have {}, which would add hundreds of megabytes", patterns.join(", ")));
            self.set("exclude-libs", patterns);
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.keys.insert(key.to_owned(), value.into());
    }

    fn add_variable(&mut self, name: &str, value: &str) {
        self.set("env", toml::Table::from_iter([(name.to_owned(), value.into())]));
    }

    pub fn manifest(&self, epoch: jiff::civil::Date) -> String {
        let lines = self.keys.iter().map(|(key, value)| format!("{key} = {value}\n"));
        format!("epoch = \"{epoch}\"\n\n[wheels]\n{}", String::from_iter(lines))
    }
}
