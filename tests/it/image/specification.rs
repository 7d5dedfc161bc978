//! The corners of the OCI image and distribution specifications that common tools do not produce.

use serde_json::{Value, json};

use super::faults::Published;
use super::registry::Registry;
use super::samples::{Layout, busybox_layer, digest, named};
use super::server::Reply;
use super::{lock, locked_digest};
use crate::fixture::Project;

fn read(layout: &Layout, descriptor: &Value) -> Value {
    let path = layout.dir.join("blobs/sha256").join(&named(descriptor)[7..]);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The descriptor of a copy of that JSON blob, changed by `edit`.
fn edited(layout: &Layout, descriptor: &Value, edit: impl FnOnce(&mut Value)) -> Value {
    let mut content = read(layout, descriptor);
    edit(&mut content);
    layout.blob(descriptor["mediaType"].as_str().unwrap(), content.to_string().as_bytes())
}

#[apply(test!)]
fn artifacts_and_unknown_types_in_an_index_are_passed_over() {
    let base = busybox_layer();
    let project = Project::empty();
    let layout = Layout::new(&project.path("image"));
    let image = layout.image(&[&base], &[]);
    let mut unknown = layout.blob("application/vnd.example.future+json", b"{}");
    unknown["platform"] = image["platform"].clone();
    let mut signature = edited(&layout, &image, |manifest| manifest["layers"] = json!([]));
    signature["artifactType"] = "application/vnd.example.signature".into();
    signature["platform"] = image["platform"].clone();
    let index = layout.index(&[unknown.clone(), signature.clone(), image.clone()]);
    layout.tag(&[("notes", unknown), ("signed", signature), ("latest", index)]);
    lock(&project, "oci:image", &[]).succeeds();
    assert_eq!(locked_digest(&project), named(&image));
}

#[apply(test!)]
fn an_image_that_contradicts_itself_or_is_none_is_refused() {
    let base = busybox_layer();
    let project = Project::empty();
    let layout = Layout::new(&project.path("image"));
    let image = layout.image(&[&base], &[]);
    let with_rootfs = |key: &str, value: Value| {
        edited(&layout, &image, |manifest| {
            manifest["config"] = edited(&layout, &manifest["config"], |config| config["rootfs"][key] = value);
        })
    };
    let chart = edited(&layout, &image, |manifest| manifest["config"]["mediaType"] = "example/chart".into());
    let mut resized = image.clone();
    resized["size"] = 1.into();
    for (top, code, said) in [
        (with_rootfs("type", "blocks".into()), 2, "unknown type \"blocks\""),
        (with_rootfs("diff_ids", json!([])), 2, "it has 1 layers, and its configuration lists 0"),
        (chart, 2, "an artifact of type \"example/chart\", not a container image"),
        (layout.index(&[resized]), 3, "bytes, not 1"),
        (layout.index(&[]), 2, "it has nothing for linux/"),
    ] {
        layout.tag(&[("latest", top)]);
        lock(&project, "oci:image", &[]).exits(code).says(said);
    }
    layout.tag(&[("latest", image)]);
    project.write("image/oci-layout", r#"{"imageLayoutVersion":"2.0.0"}"#);
    lock(&project, "oci:image", &[]).exits(2).says("unknown version \"2.0.0\"");
}

#[apply(test!)]
fn a_registrys_warnings_error_codes_and_stated_digests_are_heeded() {
    let image = Published::on(Registry::start());
    let warning = "299 - \"this repository ends in May\"";
    let server = image.behind("/manifests/", move |request, count, host| match count {
        0 => Reply::new(404, r#"{"errors":[{"code":"NAME_UNKNOWN"}]}"#),
        1 => Reply::new(200, "cut").header("Docker-Content-Digest", &digest(b"whole")),
        _ => request.forward(host).header("Warning", warning).header("Warning", warning),
    });
    let (project, name) = (Project::empty(), format!("{}/box:1", server.host));
    lock(&project, &name, &[]).exits(2).says("NAME_UNKNOWN");
    lock(&project, &name, &[]).exits(3).says(&digest(b"whole")).says(&digest(b"cut"));
    let locked = lock(&project, &name, &[]).succeeds();
    assert_eq!(locked.stderr.matches("warns: \"this repository ends in May\"").count(), 1);
}
