//! Meson's wraps.

use super::{built, commit, edit, project, purls, serve, sha256};
use crate::fixture::Project;
use crate::harness::need;
use crate::image::server::Server;

/// It writes the `word` of each of its subprojects, which are named in quotes.
fn app(subprojects: &str) -> (Project, Server) {
    let project = project("meson.lock", "subprojects/*.wrap", "meson setup /tmp/b; cp /tmp/b/out .");
    let script = format!(
        "project('app')\nwords = []\nforeach name : [{subprojects}]\nwords += subproject(name).get_variable('word')\n\
         endforeach\nconfigure_file(output: 'out', command: ['echo', words], capture: true)\n"
    );
    let server = serve(project.write("meson.build", script));
    (project, server)
}

/// Serves the folder `../top` as `PART-top.tgz`, and gives the lines of a wrap that name it.
fn pack(project: &Project, server: &Server, part: &str, top: &str) -> String {
    let file = format!("{part}-{top}.tgz");
    project.sh(&format!("cd ..; pwd >{top}/unique; tar czf served/{file} {top}; rm -r {top}"));
    let hash = sha256(project, &format!("../served/{file}"));
    format!("{part}_url = http://{}/{file}\n{part}_filename = {file}\n{part}_hash = {hash}\n", server.host)
}

/// Serves a subproject, and gives its wrap. `word` is an expression.
fn library(project: &Project, server: &Server, top: &str, word: &str) -> String {
    project.write(&format!("../{top}/meson.build"), format!("project('{top}')\nword = {word}\n"));
    format!("[wrap-file]\ndirectory = {top}\n{}", pack(project, server, "source", top))
}

#[apply(test!)]
fn a_file_with_a_patch_a_commit_a_redirect_and_an_inner_wrap_are_found_offline() {
    need(&["git"]);
    let (project, server) = app("'lib', 'repo', 'moved'");
    project.write("../lib-1/subprojects/inner.wrap", library(&project, &server, "inner-3", "'inner'"));
    let lib = library(&project, &server, "lib-1", "'unpatched'");
    project.write("../lib-1/meson.build", "project('lib')\nword = subproject('inner').get_variable('word')");
    let patch = pack(&project, &server, "patch", "lib-1");
    project.write(
        "subprojects/lib.wrap",
        format!("{lib}{patch}\n[provide]\nlib = word\n").replace('\n', "\r\n"),
    );

    project.write("../repo/meson.build", "project('repo')\nword = import('fs').read('link/word')");
    project.write("../repo/real/word", "one").sh("ln -s real ../repo/link");
    commit(&project, "../repo", "v1");
    commit(project.write("../repo/real/word", "two"), "../repo", "v2");
    let address = project.outside("repo");
    project
        .write("subprojects/repo.wrap", format!("[wrap-git]\nurl = {}\nrevision = v1\n", address.display()));

    project
        .write("subprojects/held/subprojects/moved.wrap", library(&project, &server, "moved-2", "'moved'"));
    project.write("subprojects/moved.wrap", "[wrap-redirect]\nfilename = held/subprojects/moved.wrap\n");
    project.hermetic(&["lock"]).succeeds().says("5 packages for meson");
    assert_eq!(built(&project), "inner one moved");
    assert!(purls(&project).iter().any(|purl| purl.starts_with("pkg:generic/inner@3?download_url=")));

    edit(&project, "subprojects/repo.wrap", "v1\n", "v2\n");
    project.hermetic(&["build"]).exits(2).says("stale").says("repo v2");
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(built(&project), "inner two moved");

    project.write("subprojects/repo/.meson-subproject-wrap-hash.txt", "1".repeat(64));
    project.hermetic(&["build"]).exits(2).says("before this wrap changed");
}

#[apply(test!)]
fn a_wrap_that_cannot_be_fetched_stops_only_a_build_that_uses_it() {
    let (project, server) = app("'lib'");
    project.write("subprojects/lib.wrap", library(&project, &server, "lib-1", "'lib'"));
    project.write("subprojects/gone.wrap", library(&project, &server, "gone-1", "'back'"));
    project.sh("mv ../served/source-gone-1.tgz ..");
    project.hermetic(&["lock"]).succeeds().says("`gone 1` is left out");
    assert_eq!(built(&project), "lib");
    assert_eq!(purls(&project).len(), 1);

    edit(&project, "meson.build", "'lib'", "'gone'");
    project.hermetic(&["build"]).exits(1).says("a wrap that `hermetic lock` could not fetch");
    project.sh("mkdir subprojects/packagecache; mv ../source-gone-1.tgz subprojects/packagecache");
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(built(&project), "back");

    // What has been pinned is not dropped because its server is away.
    project.sh("rm ../served/*");
    project.hermetic(&["lock", "--cache-dir", "../other"]).exits(4).says("cannot fetch `lib 1`");
    let pins = project.read("hermetic.lock");
    project.hermetic(&["lock", "--update", "--cache-dir", "../other"]).exits(4).says("cannot fetch `lib 1`");
    assert_eq!(project.read("hermetic.lock"), pins);
}

#[apply(test!)]
fn a_bad_wrap_is_refused_with_its_line() {
    let (project, server) = app("'lib'");
    let good = library(&project, &server, "lib-1", "'lib'");
    for (old, new, line) in [
        ("[wrap-file]", "[wrap-zip]", 1),
        ("directory = ", "directory = ../", 2),
        ("source_filename = ", "source_filename ", 4),
        ("source_hash = ", "source_hash = z", 5),
    ] {
        project.write("subprojects/lib.wrap", good.replace(old, new));
        project.hermetic(&["lock"]).exits(2).says(&format!("subprojects/lib.wrap:{line}:"));
    }
    project.write("subprojects/lib.wrap", &good).write("../served/source-lib-1.tgz", "other");
    project.hermetic(&["lock"]).exits(3);
    assert!(!project.path("hermetic.lock").exists());
}

#[apply(test!)]
fn subprojects_that_disagree_on_a_wrap_get_neither_until_the_project_chooses() {
    need(&["git"]);
    let (project, _server) = app("'one'");
    let wrap = |tag| format!("[wrap-git]\nurl = {}\nrevision = {tag}\n", project.outside("repo").display());
    for tag in ["one", "two"] {
        commit(
            project.write("../repo/meson.build", format!("project('lib')\nword = '{tag}'")),
            "../repo",
            tag,
        );
        let script = format!("project('{tag}')\nword = subproject('lib').get_variable('word')");
        project.write(&format!("subprojects/{tag}/meson.build"), script);
        project.write(&format!("subprojects/{tag}/subprojects/lib.wrap"), wrap(tag));
    }
    project.hermetic(&["lock"]).succeeds().says("subprojects get neither");
    project.hermetic(&["build"]).exits(1).says("could not fetch");
    project.write("subprojects/lib.wrap", wrap("two")).hermetic(&["lock"]).succeeds();
    assert_eq!(built(&project), "two");
}
