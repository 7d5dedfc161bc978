//! A lock keeps meaning the same bytes, whatever the registry does with its tags.

use super::registry::Registry;
use super::samples::{Layer, Layout, busybox, busybox_layer, named};
use super::{command, configure, empty_cache, lock, locked_digest, pinned, pull};
use crate::fixture::{Project, run};

#[apply(test!)]
fn a_moved_tag_changes_nothing_until_an_update() {
    let (registry, base) = (Registry::start(), busybox_layer());
    let (project, name) = (Project::empty(), registry.name("tools/box:1"));
    let publish = |version: &str, flags: &[&str]| {
        let image =
            Layout::new(&project.outside("image")).only(&[&base, &Layer::default().file("version", version)]);
        registry.push_with(&image, "tools/box:1", flags)
    };
    let first = publish("1", &["--format", "v2s2"]);
    lock(&project, &name, &[]).succeeds();
    assert_eq!(locked_digest(&project), first);

    let second = publish("2", &[]);
    empty_cache(&project);
    lock(&project, &name, &[]).succeeds();
    pull(&project).succeeds().prints(&first);
    lock(&project, &name, &["--update"]).succeeds();
    assert_eq!(locked_digest(&project), second);
    lock(&project, &registry.name("tools/box:2"), &[]).exits(2).says("manifest unknown");
}

#[apply(test!)]
fn an_index_is_resolved_to_this_platform() {
    let (registry, base) = (Registry::start(), busybox_layer());
    let project = Project::empty();
    let layout = Layout::new(&project.path("image"));
    let ours = layout.image(&[&base], &[]);
    let mut tuned = layout.image(&[&base], &["TUNED=1"]);
    tuned["platform"]["variant"] = "v9".into();
    let foreign = Layout { architecture: "s390x", ..Layout::new(&layout.dir) }.image(&[&base], &[]);
    layout.tag(&[("all", layout.index(&[foreign, tuned, ours.clone()]))]);
    let index = registry.push(&format!("oci:{}:all", layout.dir.display()), "box:all");
    lock(&project, &registry.name("box:all"), &[]).succeeds();
    assert_eq!(locked_digest(&project), named(&ours));

    let offline = pinned(&registry.name("box"), &index);
    offline.hermetic(&["image", "export", "t.lock", "-o", "x.tar"]).succeeds();
    pull(&offline).exits(2).says("pins an index");
}

#[apply(test!)]
fn a_mirror_serves_a_deleted_image_and_without_one_the_error_names_the_digest() {
    let (publisher, team, image) = (Registry::start(), Registry::start(), busybox());
    let digest = publisher.push(&image, "vendor/box:1");
    let project = Project::empty();
    lock(&project, &publisher.name("vendor/box:1"), &[]).succeeds();
    let keep = ["image", "push", "--base", "t.lock", &team.name("kept/box:1")];
    run(&mut command(&project, &keep)).succeeds().prints(&format!("kept/box:1@{digest}"));

    publisher.delete("vendor/box");
    empty_cache(&project);
    pull(&project).exits(4).says(&digest).says("[registry.mirrors]");
    let (from, empty, kept) = (publisher.name("vendor"), team.name("empty"), team.name("kept"));
    configure(&project, &format!("[registry.mirrors]\n{from:?} = [{empty:?}, {kept:?}]"));
    drop(publisher);
    pull(&project).succeeds().prints(&digest);
}

#[apply(test!)]
fn offline_needs_a_digest_and_then_the_cache() {
    let (registry, image) = (Registry::start(), busybox());
    let (name, digest) = (registry.name("box:1"), registry.push(&image, "box:1"));
    lock(&Project::empty(), &name, &["--offline"]).exits(4).says("@sha256:");
    let project = pinned(&name, &digest);
    let export = ["image", "export", "--offline", "t.lock", "-o", "x.tar"];
    project.hermetic(&export).exits(4).says(&digest).says("--offline");
    pull(&project).succeeds();
    drop(registry);
    project.hermetic(&export).succeeds();
}

#[apply(test!)]
fn a_mistake_in_the_configuration_is_pointed_at() {
    let project = pinned("127.0.0.1:1/box", &super::samples::digest(b""));
    configure(&project, "\u{feff}[registry]\r\nplain_http = []\r\n");
    pull(&project).exits(2).says("config.toml:2").says("did you mean `plain-http`?");
    configure(&project, "[registry.mirrors]\n'docker.io' = ['https://mirror.test']\n");
    pull(&project).exits(2).says("no scheme");
}
