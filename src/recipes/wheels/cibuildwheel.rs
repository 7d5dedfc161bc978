//! Reading a project's `[tool.cibuildwheel]` as keys of `[wheels]`.

use std::collections::BTreeSet;

use globset::GlobBuilder;
use toml::{Table, Value};

use super::axes::{AARCH64, X86_64};
use crate::base::{Result, printable};
use crate::model::definition::{check_pypi, check_variable, pypi_name};
use crate::recipes::checkout::Checkout;
use crate::recipes::python;
use crate::recipes::recipe::Package;

const PYTHONS: [&str; 7] = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];
/// Those that it builds only if `build` names them.
const OLD_PYTHONS: usize = 1;
const MAX_GROUP_DEPTH: usize = 8;

#[derive(Default)]
pub struct Settings {
    pub keys: Table,
    /// What was left out.
    pub notes: Vec<String>,
}

/// `None` if the project has no such table.
pub fn read(checkout: &Checkout, package: &Package) -> Result<Option<Settings>> {
    if !checkout.has(python::FILE) {
        return Ok(None);
    }
    let file: Table = checkout.document(python::FILE)?.parse()?;
    let Some(mut given) = file.get("tool").and_then(|tool| tool.get("cibuildwheel")?.as_table()).cloned()
    else {
        return Ok(None);
    };
    if let Some(Value::Table(linux)) = given.remove("linux") {
        given.extend(linux);
    }
    let mut reader = Reader { given, file: &file, settings: Settings::default(), left_out: BTreeSet::new() };
    reader.axes(package);
    reader.test(package);
    reader.build();
    let Reader { given, mut settings, mut left_out, .. } = reader;
    left_out.extend(given.into_iter().map(|(key, _)| key));
    if !left_out.is_empty() {
        let names = printable(&Vec::from_iter(left_out).join(", "));
        settings.notes.push(format!(
            "of [tool.cibuildwheel], these have no key in the table, and are left out: {names}"
        ));
    }
    Ok(Some(settings))
}

struct Reader<'a> {
    /// The keys that have not been read.
    given: Table,
    file: &'a Table,
    settings: Settings,
    left_out: BTreeSet<String>,
}

fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => {
            Vec::from_iter(items.iter().filter_map(|item| Some(item.as_str()?.to_owned())))
        }
        other => Vec::from_iter(other.as_str().map(str::to_owned)),
    }
}

/// Keeps the project's text from being read as a placeholder.
fn plain(text: &str) -> String {
    text.replace("{{", "{{'{{'}}")
}

impl Reader<'_> {
    /// A list, or one string of words.
    fn words(&mut self, key: &str) -> Vec<String> {
        match self.given.remove(key) {
            Some(Value::String(text)) => shlex::split(&text).unwrap_or_default(),
            other => other.as_ref().map(strings).unwrap_or_default(),
        }
    }

    /// A table, or one string of `NAME=VALUE` words.
    fn pairs(&mut self, key: &str) -> Vec<(String, String)> {
        if let Some(table) = self.given.get(key).and_then(Value::as_table).cloned() {
            self.given.remove(key);
            let values = |value: &Value| {
                if value.is_array() || value.is_str() { strings(value) } else { vec![value.to_string()] }
            };
            return Vec::from_iter(
                table
                    .iter()
                    .flat_map(|(name, value)| values(value).into_iter().map(|text| (name.clone(), text))),
            );
        }
        let words = self.words(key);
        Vec::from_iter(
            words
                .iter()
                .filter_map(|word| word.split_once('='))
                .map(|(name, value)| (name.into(), value.into())),
        )
    }

    fn set(&mut self, key: &str, values: Vec<String>) {
        self.settings.keys.extend((!values.is_empty()).then(|| (key.to_owned(), values.into())));
    }

    fn axes(&mut self, package: &Package) {
        let [build, skip] = ["build", "skip"].map(|key| self.words(key).join(" "));
        let selects = |patterns: &str, name: &str| {
            let globs = patterns.split_whitespace().filter_map(|text| GlobBuilder::new(text).build().ok());
            globs.into_iter().any(|glob| glob.compile_matcher().is_match(name))
        };
        let is_built = |python: &str, cpu: &str| {
            let name = format!("cp{}-manylinux_{cpu}", python.replace('.', ""));
            let is_named = if build.is_empty() {
                !PYTHONS[..OLD_PYTHONS].contains(&python)
            } else {
                selects(&build, &name)
            };
            package.allows(python) && is_named && !selects(&skip, &name)
        };
        let mut pythons = Vec::from_iter(
            PYTHONS.into_iter().filter(|python| is_built(python, "x86_64") || is_built(python, "aarch64")),
        );
        if package.is_abi3 {
            pythons.truncate(1);
        }
        let suffix = if package.is_abi3 { "-abi3" } else { "" };
        self.set("python", Vec::from_iter(pythons.iter().map(|python| format!("{python}{suffix}"))));
        if pythons.is_empty() {
            self.left_out.insert("build".to_owned());
        }
        for cpu in self.words("archs") {
            match &cpu[..] {
                "auto" | "auto64" | "native" | "x86_64" => {}
                "aarch64" if pythons.iter().all(|python| is_built(python, &cpu)) => {
                    let native = pythons.iter().any(|python| is_built(python, "x86_64")).then_some(X86_64);
                    self.set("platforms", native.into_iter().chain([AARCH64]).map(str::to_owned).collect());
                }
                _ => drop(self.left_out.insert(format!("archs {cpu}"))),
            }
        }
        self.left_out.extend(
            (!selects(&skip, "cp312-musllinux_x86_64") && build.is_empty()).then(|| "musllinux".to_owned()),
        );
        self.given.retain(|key, value| {
            !(key.starts_with("manylinux-") && value.as_str() == Some("manylinux_2_28"))
        });
    }

    fn test(&mut self, package: &Package) {
        let Some(commands) = self.given.remove("test-command") else { return };
        let folder = format!("/src/{}", package.folder);
        let command = strings(&commands).join(" && ").replace("{project}", "/src");
        let command = command.replace("{package}", folder.trim_end_matches('/'));
        if command.contains("{wheel}") || command.is_empty() {
            self.left_out.insert("test-command".to_owned());
            return;
        }
        self.settings.keys.insert("test".to_owned(), plain(&command).into());
        let mut requirements = self.words("test-requires");
        // Each of these options is followed by a file's name.
        while let Some(at) = requirements.iter().position(|word| ["-r", "-c", "-e"].contains(&&word[..])) {
            let option = Vec::from_iter(requirements.drain(at..requirements.len().min(at + 2))).join(" ");
            self.left_out.insert(format!("test-requires {option}"));
        }
        let mut extras = self.words("test-extras");
        for group in self.words("test-groups") {
            self.add_group(&group, 0, &mut requirements);
        }
        let (project, mut seen) = (self.file.get("project"), BTreeSet::new());
        let name = project.and_then(|project| project.get("name")?.as_str()).map(pypi_name);
        loop {
            // The project itself, as in `demo[cli]`, stands for more of its extras.
            let own = requirements.extract_if(.., |text| Some(pypi_name(text)) == name);
            extras.extend(own.filter_map(|text| Some(text.split(['[', ']']).nth(1)?.to_owned())));
            let Some(listed) = extras.pop() else { break };
            for extra in listed.split(',').map(str::trim).filter(|extra| seen.insert((*extra).to_owned())) {
                let list = project.and_then(|project| project.get("optional-dependencies")?.get(extra));
                self.left_out.extend(list.is_none().then(|| format!("test-extras {extra}")));
                requirements.extend(list.map(strings).unwrap_or_default());
            }
        }
        let is_refused = |text: &mut String| check_pypi(text).is_err() || text.ends_with(".txt");
        self.left_out
            .extend(requirements.extract_if(.., is_refused).map(|text| format!("test-requires {text}")));
        self.set("test-requires", requirements);
        // The tests find all of the source.
        self.given.remove("test-sources");
    }

    fn add_group(&self, name: &str, depth: usize, requirements: &mut Vec<String>) {
        let items = self.file.get("dependency-groups").and_then(|groups| groups.get(name)?.as_array());
        for item in items.into_iter().flatten().filter(|_| depth < MAX_GROUP_DEPTH) {
            match item.get("include-group").and_then(Value::as_str) {
                Some(inner) => self.add_group(inner, depth + 1, requirements),
                None if requirements.iter().any(|old| Some(&old[..]) == item.as_str()) => {}
                None => requirements.extend(strings(item)),
            }
        }
    }

    fn build(&mut self) {
        let mut env = Table::new();
        for (name, value) in self.pairs("environment") {
            // cibuildwheel lets a shell work the value out, and a path is one of its image.
            if value.contains(['$', '`']) || name.ends_with("PATH") || check_variable(&name, &value).is_err()
            {
                self.left_out.insert(format!("environment {name}"));
            } else {
                env.insert(name, plain(&value).into());
            }
        }
        self.settings.keys.extend((!env.is_empty()).then(|| ("env".to_owned(), env.into())));
        let settings = self.pairs("config-settings");
        self.set(
            "config-settings",
            Vec::from_iter(settings.iter().map(|(name, value)| plain(&format!("{name}={value}")))),
        );

        let repair = self.given.get("repair-wheel-command").map(strings).unwrap_or_default().join(" && ");
        let words = shlex::split(&repair.replace("--exclude=", "--exclude ")).unwrap_or_default();
        let patterns = words.windows(2).filter(|pair| pair[0] == "--exclude").map(|pair| plain(&pair[1]));
        self.set("exclude-libs", Vec::from_iter(patterns));
        if repair.starts_with("auditwheel repair") && !repair.contains(['&', ';', '\n']) {
            self.given.remove("repair-wheel-command");
        }
    }
}
