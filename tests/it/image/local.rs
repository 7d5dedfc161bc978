//! Images that lie on this machine: layouts, archives and the engine's own.

use std::process::Command;

use super::samples::{ARCHITECTURE, Layer, Layout, busybox, busybox_layer, named};
use super::{empty_cache, listing, lock, locked_digest, pull, root};
use crate::conformance::need_docker;
use crate::fixture::{Project, run};
use crate::harness::need;

/// A name in the machine's engine, removed when dropped.
pub struct EngineImage(pub String);

impl EngineImage {
    pub fn new(purpose: &str) -> Self {
        need_docker();
        Self(format!("hermetic-test/{purpose}:{}", std::process::id()))
    }
}

impl Drop for EngineImage {
    fn drop(&mut self) {
        run(Command::new("docker").args(["rmi", &self.0]));
    }
}

#[apply(test!)]
fn every_form_of_one_image_gives_one_root() {
    need(&["skopeo"]);
    let image = busybox();
    let files = Project::empty();
    files.sh(&format!(
        "skopeo --insecure-policy copy '{image}' oci-archive:oci.tar:v1
         skopeo --insecure-policy copy '{image}' docker-archive:old.tar:box:v1
         gzip -c old.tar > 'old é.tgz'"
    ));
    let locked = |reference: &str| {
        let project = Project::empty();
        lock(&project, &reference.replace("DIR", files.dir.to_str().unwrap()), &[]).succeeds();
        (locked_digest(&project), listing(&root(&project)))
    };
    let (layout, old) = (locked(&image), locked("docker-archive:DIR/old.tar"));
    assert_eq!(locked("oci-archive:DIR/oci.tar:v1"), layout);
    assert_eq!(old.1, layout.1);
    assert_eq!(locked("docker-archive:DIR/old é.tgz:docker.io/library/box:v1"), old);

    // What `docker save` writes since Docker 25: an OCI layout with a manifest.json.
    lock(&files, &image, &[]).succeeds();
    pull(&files).succeeds();
    assert_eq!(locked("docker-archive:DIR/base.tar"), old);
}

#[apply(test!)]
fn an_image_of_the_engine_is_locked_and_read_again() {
    need(&["skopeo"]);
    let (image, name) = (busybox(), EngineImage::new("local"));
    let (project, reference) = (Project::empty(), format!("docker-daemon:{}", name.0));
    project.sh(&format!(
        "skopeo --insecure-policy copy '{image}' docker-archive:a.tar:{}; docker load -i a.tar",
        name.0
    ));
    lock(&project, "docker-archive:a.tar", &[]).succeeds();
    let digest = locked_digest(&project);
    let latest = EngineImage(format!("{}-bare", name.0.replace(':', "-")));
    let other = EngineImage(format!("{}:other", latest.0));
    project.sh(&format!("docker tag {} {}; tar c t.toml | docker import - {}", name.0, latest.0, other.0));
    lock(&project, &format!("docker-daemon:{}", latest.0), &[]).succeeds();
    assert_eq!(locked_digest(&project), digest);
    drop((latest, other));
    lock(&project, &reference, &[]).succeeds();
    empty_cache(&project);
    pull(&project).succeeds().prints(&digest);

    drop(name);
    pull(&project).succeeds();
    empty_cache(&project);
    let failed = pull(&project).says(&digest);
    assert_ne!(failed.code, Some(0));
}

#[apply(test!)]
fn the_cache_suffices_and_a_changed_archive_is_refused() {
    need(&["skopeo"]);
    let base = busybox_layer();
    let project = Project::empty();
    let save = |version: &str| {
        let image =
            Layout::new(&project.path("image")).only(&[&base, &Layer::default().file("version", version)]);
        project.sh(&format!("rm -f a.tar; skopeo --insecure-policy copy '{image}' docker-archive:a.tar"));
    };
    save("1");
    lock(&project, "docker-archive:a.tar", &[]).succeeds();
    let digest = locked_digest(&project);
    save("2");
    pull(&project).succeeds().prints(&digest);
    empty_cache(&project);
    pull(&project).exits(3).says(&digest).says("lock --update");
}

#[apply(test!)]
fn a_layout_says_what_it_holds() {
    let base = busybox_layer();
    let project = Project::empty();
    let layout = Layout::new(&project.path("image"));
    let foreign = Layout { architecture: "s390x", ..Layout::new(&layout.dir) }.image(&[&base], &[]);
    layout.tag(&[("stable", layout.image(&[&base], &[])), ("foreign", foreign)]);
    lock(&project, "oci:image", &[]).exits(2).says("several images").says("stable");
    lock(&project, "oci:image:stabel", &[]).exits(2).says("did you mean `stable`?");
    lock(&project, "oci:image:foreign", &[]).exits(2).says("s390x").says(ARCHITECTURE);
    lock(&project, "oci:nowhere", &[]).exits(2).says("nowhere");
    lock(&project, "oci:.", &[]).exits(2).says("no index.json");
    lock(&project, "oci-archive:t.toml", &[]).exits(2).says("cannot read the archive");

    let layer = named(&layout.layer(&base));
    project.write(&format!("image/blobs/sha256/{}", &layer[7..]), "other");
    lock(&project, "oci:image:stable", &[]).exits(3).says(&layer).says(&super::samples::digest(b"other"));
}

#[apply(test!)]
fn an_image_past_a_limit_is_refused() {
    let project = Project::empty();
    let layout = Layout { compression: "", ..Layout::new(&project.path("image")) };
    lock(&project, &layout.only(&[&Layer::default(); 513]), &[]).exits(2).says("limit of 512 layers");
    layout.tag(&[("deep", (0..5).fold(layout.image(&[], &[]), |inner, _| layout.index(&[inner])))]);
    lock(&project, "oci:image", &[]).exits(2).says("nested past the limit");
    layout.tag(&[("big", layout.image(&[], &[&"x".repeat(4 << 20)]))]);
    lock(&project, "oci:image", &[]).exits(2).says("limit of 4 MiB");
}
