//! Cargo.lock and Cargo.toml.

use super::{built, commit, edit, project, purls, serve, sha256};
use crate::fixture::{Output, Project, run};
use crate::harness::need;
use crate::image::server::Server;

const DEFAULT: &str = "registry+https://github.com/rust-lang/crates.io-index";

fn app(entry: &str, dependencies: &str, value: &str) -> Project {
    let project = project("rust.lock", entry, "cargo run --quiet >out");
    let package = "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'";
    project.write("Cargo.toml", format!("{package}\n[dependencies]\n{dependencies}\n"));
    project.write("src/main.rs", format!("fn main() {{ println!(\"{{}}\", {value}) }}"));
    project
}

/// A registry that the user's configuration puts in the default one's place.
fn mirror(project: &Project) -> Server {
    let server = serve(project);
    let index = format!("registry = 'sparse+http://{}/'", server.host);
    project.write(
        "../served/config.json",
        format!(r#"{{"dl": "http://{}/{{crate}}-{{version}}.crate"}}"#, server.host),
    );
    project
        .write("../home/config.toml", format!("source.crates-io.replace-with = 'near'\nsource.near.{index}"));
    server
}

/// Adds a version of the crate `word`, and gives its hash.
fn publish(project: &Project, version: &str) -> String {
    let top = format!("word-{version}");
    let package = format!("[package]\nname = 'word'\nversion = '{version}'\nlicense = 'Zlib'");
    let code = format!("// {}\npub const WORD: &str = \"{version}\";", project.dir.display());
    project.write(&format!("../{top}/Cargo.toml"), package).write(&format!("../{top}/src/lib.rs"), code);
    project.sh(&format!("cd ..; tar czf served/{top}.crate {top}"));
    let hash = sha256(project, &format!("../served/{top}.crate"));
    let line = format!(r#"{{"name":"word","vers":"{version}","deps":[],"features":{{}},"cksum":"{hash}"}}"#);
    project.sh(&format!("mkdir -p ../served/wo/rd; echo '{line}' >>../served/wo/rd/word"));
    hash
}

fn hermetic(project: &Project, args: &[&str]) -> Output {
    run(project.command(args).env("CARGO_HOME", project.outside("home")))
}

fn lock_file(format: u32, version: &str, hash: &str) -> String {
    let word = format!("[[package]]\nname = \"word\"\nversion = \"{version}\"\nsource = \"{DEFAULT}\"\n");
    let app = |word: &str| {
        format!("[[package]]\nname = \"app\"\nversion = \"0.1.0\"\ndependencies = [\"{word}\"]\n")
    };
    let id = format!("word {version} ({DEFAULT})");
    match format {
        1 => format!("{}{word}[metadata]\n\"checksum {id}\" = \"{hash}\"\n", app(&id)),
        2 => format!("{}{word}checksum = \"{hash}\"\n", app("word")),
        _ => format!("version = {format}\n{}", lock_file(2, version, hash)),
    }
}

#[apply(test!)]
fn every_version_of_the_lock_builds_offline_and_a_change_makes_the_pins_stale() {
    let project = app("Cargo.lock", "word = '1'", "word::WORD");
    let server = mirror(&project);
    // The project's own settings stay in force.
    project.write(".cargo/config.toml", "[build]\ntarget-dir = '/tmp/target'\n");
    for format in 1..=4 {
        let version = format!("1.{format}.0");
        project.write("Cargo.lock", lock_file(format, &version, &publish(&project, &version)));
        project.hermetic(&["build"]).exits(2).says("hermetic lock");
        hermetic(&project, &["lock"]).succeeds();
        assert_eq!(built(&project), version);
    }
    assert!(!project.read("hermetic.lock").contains(&server.host));
    assert_eq!(purls(&project), ["pkg:cargo/word@1.4.0"]);

    project.write("Cargo.lock", lock_file(4, "1.4.0", &"1".repeat(64)));
    hermetic(&project, &["lock"]).exits(3).says(&"1".repeat(64));
    project.write("Cargo.lock", lock_file(5, "1.4.0", ""));
    hermetic(&project, &["lock"]).exits(2).says("Cargo.lock:1").says("version 5");
}

#[apply(test!)]
fn a_mirror_in_the_projects_own_configuration_is_replaced_too() {
    let project = app("Cargo.lock", "word = '1'", "word::WORD");
    let _server = mirror(&project);
    project.sh("mv ../home .cargo");
    project.write("Cargo.lock", lock_file(4, "1.0.0", &publish(&project, "1.0.0")));
    hermetic(&project, &["lock"]).succeeds();
    assert_eq!(built(&project), "1.0.0");
}

#[apply(test!)]
fn a_git_crate_in_a_workspace_is_built_at_its_commit() {
    need(&["git"]);
    let project = app("Cargo.lock", "inner = { git = 'ADDRESS', branch = 'main' }", "inner::WORD");
    let address = format!("file://{}", project.outside("repo").display());
    edit(&project, "Cargo.toml", "ADDRESS", &address);
    project.write("../repo/Cargo.toml", "[workspace]\nmembers = ['inner']\npackage.version = '2.0.0'");
    project.write("../repo/inner/Cargo.toml", "[package]\nname = 'inner'\nversion.workspace = true");
    project.write("../repo/inner/src/lib.rs", "pub const WORD: &str = include_str!(\"../../word\");");
    commit(project.write("../repo/word", "pinned"), "../repo", "v1");
    let mut cargo = std::process::Command::new(env!("CARGO"));
    run(cargo.arg("generate-lockfile").current_dir(&project.dir).env("CARGO_HOME", project.outside("home")))
        .succeeds();
    commit(project.write("../repo/word", "later"), "../repo", "v2");
    hermetic(&project, &["lock"]).succeeds();
    assert_eq!(built(&project), "pinned");
}

#[apply(test!)]
fn without_a_lock_the_choice_is_kept_until_it_is_updated() {
    let project = app("Cargo.toml", "word = '1'", "word::WORD");
    let _server = mirror(&project);
    publish(&project, "1.0.0");
    hermetic(&project, &["lock"]).succeeds();
    publish(&project, "1.1.0");
    edit(&project, "Cargo.toml", "word = '1'", "word = '>=1'");
    project.hermetic(&["build"]).exits(2).says("stale");
    hermetic(&project, &["lock"]).succeeds();
    assert_eq!(built(&project), "1.0.0");
    hermetic(&project, &["lock", "--update"]).succeeds();
    assert_eq!(built(&project), "1.1.0");
    assert!(!project.path("Cargo.lock").exists());
}

#[apply(test!)]
fn a_crate_of_the_default_registry_is_pinned_with_no_address() {
    let project = app("Cargo.toml", "itoa = '=1.0.11'", "itoa::Buffer::new().format(42)");
    project.hermetic(&["lock"]).succeeds();
    assert!(!project.read("hermetic.lock").contains("://"));
    assert_eq!(built(&project), "42");
}

#[apply(test!)]
fn a_cargo_lock_that_appears_beside_the_named_manifest_is_followed() {
    let project = app("Cargo.toml", "word = '1'", "word::WORD");
    let _server = mirror(&project);
    publish(&project, "1.0.0");
    hermetic(&project, &["lock"]).succeeds();
    project.write("Cargo.lock", lock_file(4, "1.1.0", &publish(&project, "1.1.0")));
    hermetic(&project, &["lock"]).succeeds();
    assert_eq!(built(&project), "1.1.0");
}
