//! A step's combinations, and their names.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::scope;
use crate::base::{RelPath, Result};
use crate::model::manifest::{Manifest, Name, Step};

/// The most combinations that the steps of one manifest may have together.
const MAX_JOBS: usize = 20_000;

pub struct Combination {
    /// `STEP`, or `STEP/VARIANT`.
    pub name: RelPath,
    pub values: BTreeMap<String, String>,
}

/// At least one; the last axis varies fastest. `earlier` is how many jobs the steps before this one have.
pub fn combinations(
    manifest: &Manifest,
    name: &Name,
    step: &Step,
    earlier: usize,
) -> Result<Vec<Combination>> {
    check_folder_name(manifest, name.get_ref(), name.span())?;
    if name.get_ref() == "SHA256SUMS" || name.get_ref().ends_with(".json") {
        return Err(manifest
            .error(name.span(), format!("`{name}` is kept for hermetic's own files in the output folder")));
    }
    check_axes(manifest, step)?;
    let count = step.matrix.values().try_fold(1_usize, |count, values| count.checked_mul(values.len()));
    let Some(count) = count.filter(|&count| count <= MAX_JOBS - earlier) else {
        return Err(
            manifest.error(name.span(), format!("the manifest has more jobs than the limit of {MAX_JOBS}"))
        );
    };
    let mut named = HashMap::new();
    let mut found = Vec::new();
    for number in 0..count {
        let mut stride = count;
        let chosen = step.matrix.values().map(|values| {
            stride /= values.len();
            &values[number / stride % values.len()]
        });
        let chosen: Vec<_> = chosen.collect();
        let texts: Vec<&str> = chosen.iter().map(|value| value.get_ref().0.as_str()).collect();
        let values: BTreeMap<String, String> = step
            .matrix
            .keys()
            .zip(&texts)
            .map(|(axis, &text)| (axis.get_ref().clone(), text.to_owned()))
            .collect();
        if step.exclude.iter().any(|rule| {
            rule.get_ref().iter().all(|(axis, value)| values[axis.get_ref()] == value.get_ref().0)
        }) {
            continue;
        }
        let variant = texts.join("-");
        if let Some(twin) = named.insert(variant.clone(), chosen.clone()) {
            let (_, culprit) = twin
                .iter()
                .zip(&chosen)
                .find(|(a, b)| a.span() != b.span())
                .expect("two combinations differ");
            return Err(manifest
                .error(culprit.span(), format!("two variants of `{name}` are both named `{variant}`")));
        }
        found.push(Combination {
            name: RelPath::new(&format!("{name}/{variant}")).expect("the names were checked"),
            values,
        });
    }
    if found.is_empty() {
        return Err(manifest.error(name.span(), format!("`exclude` leaves step `{name}` no job")));
    }
    Ok(found)
}

fn check_axes(manifest: &Manifest, step: &Step) -> Result<()> {
    let refuse = |span, message: String| manifest.error(span, message);
    let mut variables = HashMap::new();
    for (axis, values) in &step.matrix {
        scope::check_name(manifest, axis)?;
        if manifest.body.options.contains_key(axis) {
            return Err(refuse(axis.span(), format!("`{axis}` is both an axis and an option")));
        }
        if let Some(twin) = variables.insert(variable(axis.get_ref()), axis) {
            return Err(refuse(
                axis.span(),
                format!("the axes `{twin}` and `{axis}` would both set ${}", variable(axis.get_ref())),
            ));
        }
        if values.is_empty() {
            return Err(refuse(axis.span(), format!("the axis `{axis}` has no value")));
        }
        values.iter().try_for_each(|value| check_folder_name(manifest, &value.get_ref().0, value.span()))?;
    }
    for (axis, value) in step.exclude.iter().flat_map(|rule| rule.get_ref()) {
        let Some(values) = step.matrix.get(axis) else {
            let axes = step.matrix.keys().map(|axis| axis.get_ref().as_str());
            return Err(
                refuse(axis.span(), format!("this step has no axis `{axis}`")).suggest(axis.get_ref(), axes)
            );
        };
        if !values.contains(value) {
            let (typed, known) = (&value.get_ref().0, values.iter().map(|value| value.get_ref().0.as_str()));
            return Err(refuse(value.span(), format!("the axis `{axis}` has no value `{typed}`"))
                .suggest(typed, known));
        }
    }
    Ok(())
}

/// Steps and values name folders, and are pasted into commands.
fn check_folder_name(manifest: &Manifest, text: &str, span: Range<usize>) -> Result<()> {
    let plain = text.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c));
    if plain && text.len() <= 100 && text.starts_with(|c: char| c.is_alphanumeric() || c == '_') {
        return Ok(());
    }
    Err(manifest.error(span, format!("{text:?} cannot name a job's folder"))
        .hint("use up to 100 letters, digits and `._+-`, starting with a letter or digit; other text can go in [variables]"))
}

/// The variable that holds an axis's value.
pub fn variable(axis: &str) -> String {
    format!("MATRIX_{}", axis.to_ascii_uppercase().replace('-', "_"))
}
