//! What a lock must satisfy beyond its syntax.

use std::collections::HashSet;

use rattler_conda_types::{MatchSpec, Version};

use super::{CondaPin, Content, Pin};
use crate::base::{Document, Error, Result};
use crate::model::definition::{self, is_word};
use crate::model::image_ref::Reference;

/// Names go into addresses and file names, and each is a key of the lock's identity.
pub fn well_formed(content: &Content, document: &Document) -> Result<()> {
    let mut seen = HashSet::new();
    let mut check = |key: String, name: &str, pin: &dyn Pin, suffixes: &[&str]| {
        let file = pin.file().as_str();
        let plain = |text: &str| is_word(text.trim_start_matches('_'), "-_.+~!%:=");
        let flaw = if !plain(name) {
            format!("`{name}` is not a package's name")
        } else if !pin.file().names().all(plain) || !suffixes.iter().any(|suffix| file.ends_with(suffix)) {
            format!("`{file}` is not the name of a {} file", suffixes.join(" or "))
        } else if !seen.insert(key) {
            format!("`{name}` is pinned twice")
        } else {
            return Ok(());
        };
        Err(at_last(document, file, Error::input(flaw)))
    };
    for pin in &content.apt {
        check(format!("apt {}:{}", pin.name, pin.architecture), &pin.name, pin, &[".deb"])?;
    }
    for pin in &content.pypi {
        check(format!("pypi {}", pin.name), &pin.name, pin, &[".whl"])?;
        if !is_word(&pin.version, "-_.+!") {
            return Err(at_last(document, &pin.version, Error::input("this is not a wheel's version")));
        }
    }
    for (key, pins) in &content.conda {
        for pin in pins {
            check(format!("{key}/{}", pin.name), &pin.name, pin, &[".conda", ".tar.bz2"])?;
            let channel = pin.channel.as_str();
            definition::check_channel(channel).map_err(|error| at_last(document, channel, error))?;
        }
    }
    for (name, value) in &content.activation {
        definition::check_variable(name, value).map_err(|error| at_last(document, name, error))?;
    }
    Ok(())
}

/// Whether the pins answer the definition, as far as can be told without a solver.
pub fn fits(content: &Content, document: &Document) -> Result<()> {
    let definition = &content.definition;
    let stale = |flaw: String| Error::input(format!("the lock is stale: {flaw}"));
    match (&definition.image, &content.image) {
        (Some(image), None) => {
            return Err(stale("this image is not pinned".into()).at(document.place(image.span())));
        }
        (None, Some(_)) => {
            return Err(at_last(document, "[image]", stale("its definition names no image".into())));
        }
        (Some(image), Some(pin)) => {
            let asked: Reference = image.get_ref().parse()?;
            if asked != pin.reference {
                let error = stale(format!("the pinned image is {}", pin.reference));
                return Err(error.at(document.place(image.span())));
            }
        }
        (None, None) => {}
    }
    for (key, specs) in &definition.conda {
        if let Some(text) = specs.iter().find(|text| !content.satisfies(key.get_ref(), text)) {
            return Err(stale(format!("no pin satisfies `{text}`")).at(document.place(text.span())));
        }
    }
    if let Some(key) = content.conda.keys().find(|key| !definition.conda.contains_key(key.as_str())) {
        let error = stale(format!("its definition has no prefix `{key}`"));
        return Err(at_last(document, &format!("conda.{key}"), error));
    }
    if content.request != definition.request() {
        let error = stale("its definition has changed since the packages were chosen".into());
        return Err(at_last(document, &content.request.hex(), error));
    }
    Ok(())
}

pub fn satisfies(pin: &CondaPin, spec: &MatchSpec) -> bool {
    let version = || pin.version.parse::<Version>().ok();
    spec.name.as_exact().is_some_and(|name| name.as_normalized() == pin.name)
        && spec.version.as_ref().is_none_or(|wanted| version().is_some_and(|found| wanted.matches(&found)))
        && spec.build.as_ref().is_none_or(|wanted| wanted.matches(&pin.build))
}

/// Pins carry no spans, which would slow every build for the sake of a rare error.
fn at_last(document: &Document, text: &str, error: Error) -> Error {
    error.at(document.place(document.text().rfind(text).map_or(0..0, |start| start..start + text.len())))
}
