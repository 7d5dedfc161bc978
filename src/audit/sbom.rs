//! A bill of materials in CycloneDX 1.6. It holds no time and nothing random.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::components::{Components, Kind, Part};
use super::verify::Inputs;
use crate::base::{Digest, Result};
use crate::model::{Receipt, Tree};

/// With a receipt, its artifacts are the product's files. `name` is the product's.
pub fn sbom(inputs: &Inputs, receipt: Option<&Receipt>, name: Option<String>) -> Result<Vec<u8>> {
    let used = Components::of(&inputs.project, &inputs.jobs)?;
    let steps: BTreeSet<&str> =
        inputs.jobs.iter().map(|&id| &inputs.project.plan.jobs[id].step[..]).collect();
    let name = name.unwrap_or_else(|| Vec::from_iter(steps).join("+"));
    let files = receipt.into_iter().flat_map(Receipt::artifacts).filter_map(|artifact| {
        Some(json!({ "type": "file", "name": artifact.path, "hashes": hashes(artifact.leaf.blob()?.digest) }))
    });
    let product = json!({
        "type": "application", "bom-ref": "product", "name": name, "components": files.collect::<Value>(),
    });

    let tree = Tree::from_listing(&inputs.list.files)?.id();
    let own = Part::own_source(&name, tree, used.license.clone());
    let mut components: Vec<Value> = used.parts().into_iter().chain([&own]).map(component).collect();
    let mut direct: Vec<String> = used.sources.iter().chain([&own]).map(reference).collect();
    let mut seen = BTreeSet::new();
    direct.retain(|reference| seen.insert(reference.clone()));
    let mut dependencies = Vec::new();
    for (id, parts) in &used.toolchains {
        let lock = format!("toolchain:{}", id.0.hex());
        components.push(json!({
            "type": "platform", "bom-ref": lock, "name": "toolchain", "version": id.0.short(), "hashes": hashes(id.0),
        }));
        let parts: BTreeSet<String> = parts.iter().map(reference).collect();
        dependencies.push(json!({ "ref": lock, "dependsOn": parts }));
        direct.push(lock);
    }
    dependencies.push(json!({ "ref": "product", "dependsOn": direct }));

    let tool = json!({ "type": "application", "name": "hermetic", "version": env!("CARGO_PKG_VERSION") });
    let mut bom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": { "tools": { "components": [tool] }, "component": product },
        "components": components,
        "dependencies": dependencies,
    });
    bom["serialNumber"] = json!(serial(Digest::of(bom.to_string())));
    Ok(crate::base::json::pretty(&bom))
}

fn component(part: &Part) -> Value {
    let role = match part.kind {
        Kind::Source => "source",
        Kind::Dependency => "dependency",
        Kind::Image | Kind::Package => "toolchain",
    };
    let mut component = json!({
        "type": if part.kind == Kind::Image { "container" } else { "library" },
        "bom-ref": reference(part),
        "name": part.name,
        "version": part.version,
        "purl": part.purl,
        "hashes": hashes(part.sha256),
        "properties": [{ "name": "hermetic:role", "value": role }],
    });
    if let Some(text) = &part.license {
        component["licenses"] = match is_spdx(text) {
            true => json!([{ "expression": text }]),
            false => json!([{ "license": { "name": text } }]),
        };
    }
    component
}

/// Two locks may pin different files under one package URL.
fn reference(part: &Part) -> String {
    format!("{}#{}", part.purl, part.sha256.short())
}

fn hashes(digest: Digest) -> Value {
    json!([{ "alg": "SHA-256", "content": digest.hex() }])
}

/// A UUID of version 8, whose bits are the maker's to choose.
fn serial(digest: Digest) -> String {
    let hex = digest.hex();
    format!("urn:uuid:{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

/// Whether `text` is an SPDX expression. Packages often give prose, or names of their own, in its place.
fn is_spdx(text: &str) -> bool {
    let mode = spdx::ParseMode {
        allow_deprecated: true,
        allow_postfix_plus_on_gpl: true,
        ..spdx::ParseMode::STRICT
    };
    let has_small_operator = text.split_whitespace().any(|word| ["and", "or", "with"].contains(&word));
    !has_small_operator && spdx::Expression::parse_mode(text, mode).is_ok()
}

#[cfg(test)]
mod tests {
    use super::is_spdx;

    #[test]
    fn prose_is_no_expression() {
        for text in [
            "MIT",
            "GPL-2.0",
            "LGPL-2.1+",
            "GPL-3.0-only WITH GCC-exception-3.1",
            "(MIT OR Apache-2.0) AND LicenseRef-x",
        ] {
            assert!(is_spdx(text), "{text}");
        }
        for text in [
            "",
            "BSD",
            "BSD 3-Clause",
            "LGPL-2.1 and GPL-2.0",
            "LGPL-2.0 WITH exceptions",
            "(MIT",
            "BSD-like",
            "MIT WITH ISC",
        ] {
            assert!(!is_spdx(text), "{text}");
        }
    }
}
