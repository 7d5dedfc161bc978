//! A toolchain with scripts on other machines: through a shared cache, a bundle and an image.

use super::scripts::{ran, with_word};
use super::{LOCK, seen};
use crate::fixture::Project;

#[apply(test!)]
fn a_shared_cache_spares_the_script_and_is_not_trusted() {
    let project = with_word("one");
    let shared = format!("file://{}", project.outside("shared").display());
    project.hermetic(&["build", "--remote-cache", &shared, "--push"]).succeeds();
    let elsewhere = |edit: &str| {
        project.sh("rm -r ../cache hermetic-out");
        project.write("hermetic.toml", project.read("hermetic.toml").replace("cat /", edit));
        let built = project.hermetic(&["build", "--remote-cache", &shared]);
        let scripts = ran(&built);
        assert_eq!(seen(&project, built), "one");
        scripts
    };
    project.sh("mv word ../word");
    assert_eq!(elsewhere(":; cat /"), "");

    let lock: toml::Table = project.read("t.lock").parse().unwrap();
    let layer = lock["run"][0]["sha256"].as_str().unwrap();
    project.sh(&format!("mv ../word .; sed -i s/one/two/ ../shared/cas/{layer}"));
    assert_eq!(elsewhere(":; cat /"), "1");
}

#[apply(test!)]
fn a_bundle_has_the_sources_and_its_rebuild_runs_the_script() {
    let project = with_word("one");
    project.hermetic(&["build"]).succeeds();
    for flags in [&[][..], &["--thin"]] {
        project.hermetic(&[&["bundle", "-o", "../b.tar"], flags].concat()).succeeds();
        let bundle = project.outside("b.tar").display().to_string();
        let verified = Project::empty().hermetic(&["verify", "--rebuild", "--bundle", &bundle]).succeeds();
        assert_eq!(ran(&verified), "1");
    }
}

#[apply(test!)]
fn the_sbom_names_the_sources() {
    let project = with_word("one");
    project.hermetic(&["build"]).succeeds();
    let bom = project.hermetic(&["sbom"]).succeeds().json();
    let word = bom["components"].as_array().unwrap().iter().find(|part| part["name"] == "word").unwrap();
    assert_eq!(word["hashes"][0]["content"], crate::image::samples::digest(b"one")[7..]);
    assert_eq!(word["licenses"][0]["expression"], "MIT");
}

#[apply(test!)]
fn it_works_offline_after_fetch_and_as_an_image() {
    let project = with_word("one");
    project.sh("rm -r ../cache");
    project.hermetic(&["fetch"]).succeeds();
    project.sh("rm -r word root.tar ../cache/v1/roots");
    assert_eq!(seen(&project, project.hermetic(&["build", "--offline"])), "one");
    project.hermetic(&["verify", "--rebuild", "--offline"]).succeeds();

    project.hermetic(&["image", "export", "t.lock", "-o", "kept.tar"]).succeeds();
    project.write("t.toml", "image = 'oci-archive:kept.tar'").hermetic(LOCK).succeeds();
    assert_eq!(seen(&project, project.hermetic(&["build"])), "one");
}
