//! One walk over a lock that gives both its hash and the explanation of that hash.

use std::collections::BTreeMap;

use super::content::Content;
use crate::base::Digest;

type Parts = BTreeMap<String, String>;

/// The SHA-256 of the components, with whole hashes, as compact JSON with sorted keys.
pub fn id(content: &Content) -> Digest {
    Digest::of_json(&components(content, Digest::hex))
}

impl Content {
    /// Names the root's files, leaving out the variables.
    pub fn files_id(&self) -> Digest {
        Digest::of_json(&files(self, Digest::hex))
    }
}

pub fn components(content: &Content, show: fn(&Digest) -> String) -> Parts {
    let mut parts = files(content, show);
    for (name, value) in &content.activation {
        parts.insert(format!("activation {name}"), value.clone());
    }
    for (name, value) in &content.definition.env {
        parts.insert(format!("env {name}"), value.get_ref().clone());
    }
    parts
}

fn files(content: &Content, show: fn(&Digest) -> String) -> Parts {
    let mut parts = BTreeMap::new();
    if let Some(image) = &content.image {
        parts.insert("image".into(), format!("{} {}", image.platform, show(&image.digest)));
    }
    for pin in &content.apt {
        let name = format!("apt {}:{}", pin.name, pin.architecture);
        parts.insert(name, format!("{} {}", pin.version, show(&pin.sha256)));
    }
    let mut order = Vec::new();
    for (key, pins) in content.prefixes() {
        order.push(key);
        for pin in pins {
            let value = format!("{} {} {}", pin.version, pin.build, show(&pin.sha256));
            parts.insert(format!("{key}/{}", pin.name), value);
        }
    }
    if !order.is_empty() {
        parts.insert("prefixes".into(), order.join(" "));
    }
    for pin in &content.pypi {
        parts.insert(format!("pypi {}", pin.name), format!("{} {}", pin.version, show(&pin.sha256)));
    }
    for (path, target) in &content.definition.links {
        parts.insert(format!("link {path}"), target.get_ref().clone());
    }
    parts
}
