//! What `{{name}}` stands for: axes, options, and the variables that belong to their values.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::{Error, Result};
use crate::model::manifest::{Manifest, Name};

/// The way to write two braces that are no placeholder.
const ESCAPED_BRACES: &str = "{{'{{'}}";

pub struct Scope<'a> {
    pub manifest: &'a Manifest,
    pub options: &'a BTreeMap<String, String>,
    pub matrix: &'a BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Text,
    Shell,
}

impl Scope<'_> {
    /// Replaces the placeholders in `text`, which stands at `span`.
    pub fn expand(&self, text: &str, span: &Range<usize>, target: Target) -> Result<String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some(start) = rest.find("{{") {
            expanded += &rest[..start];
            rest = &rest[start..];
            let (replacement, length) = if rest.starts_with(ESCAPED_BRACES) {
                ("{{", ESCAPED_BRACES.len())
            } else if let Some((name, length)) = placeholder(rest) {
                let value =
                    self.value(name, target).map_err(|error| error.at(self.place(span, &rest[..length])))?;
                (value, length)
            } else {
                ("{", 1)
            };
            expanded += replacement;
            rest = &rest[length..];
        }
        Ok(expanded + rest)
    }

    fn place(&self, span: &Range<usize>, piece: &str) -> crate::base::Place {
        let document = &self.manifest.document;
        let start = document.text()[span.clone()].find(piece).map(|offset| span.start + offset);
        document.place(start.map_or(span.clone(), |start| start..start + piece.len()))
    }

    fn value(&self, name: &str, target: Target) -> Result<&str> {
        let (owner, variable) =
            name.split_once('.').map_or((name, None), |(owner, variable)| (owner, Some(variable)));
        let Some(value) = self.matrix.get(owner).or_else(|| self.options.get(owner)) else {
            let error = Error::input(format!(
                "`{{{{{name}}}}}` is undefined: this step has no axis or option `{owner}`"
            ));
            let error =
                error.suggest(owner, self.matrix.keys().chain(self.options.keys()).map(String::as_str));
            return Err(error.hint(format!("to write two plain braces, use {ESCAPED_BRACES}")));
        };
        if let Some(variable) = variable {
            let table = self.manifest.body.variables.get(owner).and_then(|values| values.get(value.as_str()));
            return table.and_then(|table| table.get(variable)).map(|text| text.0.as_str()).ok_or_else(
                || {
                    Error::input(format!("`{{{{{name}}}}}` is undefined where {owner} is {value:?}"))
                        .suggest(
                            variable,
                            table
                                .into_iter()
                                .flat_map(|table| table.keys())
                                .map(|key| key.get_ref().as_str()),
                        )
                        .hint(format!("set `{variable}` in [variables.{owner}.{value:?}]"))
                },
            );
        }
        // An option's value comes from a command line or a receipt, so it may not become shell syntax.
        if target == Target::Shell && !value.chars().all(|c| c.is_alphanumeric() || "._+-,:=@%/".contains(c))
        {
            return Err(Error::input(format!(
                "the option `{name}` is {value:?}, which the shell would not take as one plain word"
            ))
            .hint(format!(
                "pass it as a variable: `env.VALUE = \"{{{{{name}}}}}\"`, then \"$VALUE\" in `run`"
            )));
        }
        Ok(value)
    }
}

/// The name in the `{{ name }}` that `text` starts with, and the length of the whole.
fn placeholder(text: &str) -> Option<(&str, usize)> {
    let inside = text[2..].trim_start_matches(' ');
    let name = &inside[..inside.find(|c| !is_name_char(c) && c != '.')?];
    let after = inside[name.len()..].trim_start_matches(' ').strip_prefix("}}")?;
    name.starts_with(|c: char| c.is_ascii_alphabetic()).then_some((name, text.len() - after.len()))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub fn check_name(manifest: &Manifest, name: &Name) -> Result<()> {
    if name.get_ref().starts_with(|c: char| c.is_ascii_alphabetic())
        && name.get_ref().chars().all(is_name_char)
    {
        return Ok(());
    }
    Err(manifest
        .error(name.span(), format!("{:?} cannot be used in `{{{{ }}}}`", name.get_ref()))
        .hint("use ASCII letters, digits, `_` and `-`, starting with a letter"))
}

/// The value of every option.
pub fn options(manifest: &Manifest, set: &[(String, String)]) -> Result<BTreeMap<String, String>> {
    let declared = &manifest.body.options;
    if let Some((name, _)) = set.iter().find(|(name, _)| !declared.contains_key(name.as_str())) {
        let error = Error::input(format!("the manifest has no option `{name}`"));
        return Err(error.suggest(name, declared.keys().map(|name| name.get_ref().as_str())));
    }
    let mut options = BTreeMap::new();
    for (name, setting) in declared {
        check_name(manifest, name)?;
        let value = set
            .iter()
            .rfind(|(chosen, _)| chosen == name.get_ref())
            .map_or(&setting.default.0, |(_, value)| value);
        if let Some(allowed) =
            setting.values.as_ref().filter(|allowed| !allowed.iter().any(|text| text.0 == *value))
        {
            let allowed: Vec<&str> = allowed.iter().map(|text| text.0.as_str()).collect();
            let error = manifest.error(name.span(), format!("the option `{name}` cannot be {value:?}"));
            return Err(error.hint(format!("its values are {}", allowed.join(", "))));
        }
        options.insert(name.get_ref().clone(), value.clone());
    }
    Ok(options)
}

/// Refuses a `[variables.NAME]` that belongs to no axis and no option.
pub fn check_variables(manifest: &Manifest) -> Result<()> {
    let body = &manifest.body;
    let owners = || body.options.keys().chain(body.step.values().flat_map(|step| step.matrix.keys()));
    for (owner, values) in &body.variables {
        if !owners().any(|name| name == owner) {
            let error = manifest.error(owner.span(), format!("there is no axis or option `{owner}`"));
            return Err(error.suggest(owner.get_ref(), owners().map(|name| name.get_ref().as_str())));
        }
        values.values().flat_map(|table| table.keys()).try_for_each(|name| check_name(manifest, name))?;
    }
    Ok(())
}
