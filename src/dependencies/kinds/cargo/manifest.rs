//! Cargo.toml: what it asks for, and how a member of a workspace stands alone.

use std::collections::BTreeSet;

use toml::{Table, Value};

use crate::base::Result;
use crate::dependencies::files::{Files, file_name, join, parent};

pub const FILE: &str = "Cargo.toml";
const DEPENDENCY_TABLES: [&str; 5] =
    ["dependencies", "dev-dependencies", "dev_dependencies", "build-dependencies", "build_dependencies"];
/// The other keys that decide which crates cargo chooses.
const RESOLVING_KEYS: [&[&str]; 12] = [
    &["features"],
    &["patch"],
    &["replace"],
    &["target"],
    &["package", "resolver"],
    &["package", "rust-version"],
    &["package", "edition"],
    &["workspace", "dependencies"],
    &["workspace", "members"],
    &["workspace", "exclude"],
    &["workspace", "resolver"],
    &["workspace", "package", "rust-version"],
];

pub fn at<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    path[1..].iter().try_fold(table.get(path[0])?, |value, key| value.get(key))
}

/// What the manifest at `path` asks for, with its workspace and the crates that it names by path.
pub fn requests(files: Files<'_>, path: &str) -> Result<Vec<String>> {
    let (mut found, mut seen, mut left) = (Vec::new(), BTreeSet::new(), vec![parent(path).to_owned()]);
    let mut above = parent(path);
    while !above.is_empty() {
        above = parent(above);
        let document = files.read(&join(above, FILE).unwrap_or_default())?;
        if document
            .is_some_and(|document| document.parse::<Table>().is_ok_and(|top| top.contains_key("workspace")))
        {
            left.push(above.to_owned());
            break;
        }
    }
    while let Some(folder) = left.pop() {
        let file = join(&folder, FILE).filter(|file| seen.insert(file.clone()));
        let Some(document) = file.map(|file| files.read(&file)).transpose()?.flatten() else { continue };
        let manifest: Table = document.parse()?;
        for key in DEPENDENCY_TABLES.iter().map(std::slice::from_ref).chain(RESOLVING_KEYS) {
            let Some(value) = at(&manifest, key) else { continue };
            // As JSON, the keys of a table are sorted.
            let mut json = serde_json::to_value(value).unwrap_or_default();
            json.sort_all_objects();
            found.push(format!("{folder} {} {json}", key.join(".")));
            gather_paths(value, &mut |path| left.extend(join(&folder, path)));
        }
        let members =
            at(&manifest, &["workspace", "members"]).and_then(Value::as_array).into_iter().flatten();
        for pattern in members.filter_map(|member| join(&folder, &format!("{}/{FILE}", member.as_str()?))) {
            let manifests = files.matching(&pattern)?.into_iter().filter(|path| file_name(path) == FILE);
            left.extend(manifests.map(|path| parent(&path).to_owned()));
        }
    }
    found.sort();
    Ok(found)
}

fn gather_paths(value: &Value, found: &mut dyn FnMut(&str)) {
    for (key, inner) in value.as_table().into_iter().flatten() {
        match inner.as_str() {
            Some(path) if key == "path" => found(path),
            _ => gather_paths(inner, found),
        }
    }
}

fn is_inherited(value: &Value) -> bool {
    value.get("workspace").and_then(Value::as_bool) == Some(true)
}

/// Replaces each `workspace = true` with what the `[workspace]` table says. `up` leads from the crate's folder to the
/// workspace's, and is empty or ends in a slash.
pub fn stand_alone(manifest: &mut Table, workspace: &Table, up: &str) {
    manifest.remove("workspace");
    if let Some(Value::Table(package)) = manifest.get_mut("package") {
        package.remove("workspace");
        for (key, value) in package.iter_mut().filter(|(_, value)| is_inherited(value)) {
            match at(workspace, &["package", key]) {
                Some(Value::String(path)) if key == "readme" || key == "license-file" => {
                    *value = format!("{up}{path}").into();
                }
                Some(shared) => *value = shared.clone(),
                None if key == "readme" => *value = false.into(),
                None => {}
            }
        }
    }
    if manifest.get("lints").is_some_and(is_inherited) {
        manifest.remove("lints");
        manifest.extend(workspace.get("lints").map(|lints| ("lints".to_owned(), lints.clone())));
    }
    inherit_dependencies(manifest, workspace, up);
    if let Some(Value::Table(targets)) = manifest.get_mut("target") {
        for target in targets.iter_mut().filter_map(|(_, target)| target.as_table_mut()) {
            inherit_dependencies(target, workspace, up);
        }
    }
}

fn inherit_dependencies(parent: &mut Table, workspace: &Table, up: &str) {
    let tables = parent.iter_mut().filter(|(key, _)| DEPENDENCY_TABLES.contains(&key.as_str()));
    for (name, own) in tables.filter_map(|(_, table)| table.as_table_mut()).flatten() {
        let mut merged = match at(workspace, &["dependencies", name]).filter(|_| is_inherited(own)) {
            Some(Value::Table(shared)) => shared.clone(),
            Some(version) => Table::from_iter([("version".to_owned(), version.clone())]),
            None => continue,
        };
        if let Some(Value::String(path)) = merged.get_mut("path") {
            path.insert_str(0, up);
        }
        for (key, value) in own.as_table().cloned().into_iter().flatten() {
            match (key.replace('_', "-").as_str(), merged.get_mut(&key), value) {
                // A member can switch default features on, and not off.
                ("workspace", ..) | ("default-features", _, Value::Boolean(false)) => {}
                ("default-features", ..) => {
                    merged.retain(|key, _| key.replace('_', "-") != "default-features")
                }
                ("features", Some(Value::Array(shared)), Value::Array(more)) => shared.extend(more),
                (_, _, value) => drop(merged.insert(key, value)),
            }
        }
        *own = merged.into();
    }
}
