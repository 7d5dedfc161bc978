//! CMake's FetchContent and `file(DOWNLOAD)`.

use super::{built, commit, edit, project, purls, serve, sha256};
use crate::fixture::Project;
use crate::harness::need;
use crate::image::server::Server;

const START: &str = "cmake_minimum_required(VERSION 3.24)\nproject(app NONE)\ninclude(FetchContent)\n";

fn app() -> (Project, Server) {
    let script = "cmake -S . -B /tmp/b -G Ninja; cmake --build /tmp/b; cp /tmp/b/out .";
    let project = project("cmake.lock", "CMakeLists.txt", script);
    let server = serve(&project);
    (project, server)
}

/// The command that adds `word` to the step's output.
fn say(word: &str) -> String {
    format!("file(APPEND ${{CMAKE_BINARY_DIR}}/out \"{word} \")\n")
}

/// Serves an archive whose CMakeLists.txt is `script`, and gives its address.
fn archive(project: &Project, server: &Server, top: &str, script: &str) -> String {
    project.write(&format!("../{top}/CMakeLists.txt"), format!("# {}\n{script}", project.dir.display()));
    project.sh(&format!("cd ..; tar czf served/{top}.tar.gz {top}"));
    format!("http://{}/{top}.tar.gz", server.host)
}

fn fetching(name: &str, how: &str) -> String {
    format!("FetchContent_Declare({name} {how})\nFetchContent_MakeAvailable({name})\n")
}

/// A project that has a download and a commit, and is locked.
pub fn locked() -> (Project, Server) {
    need(&["git"]);
    let (project, server) = app();
    for tag in ["v1", "v2"] {
        commit(project.write("../repo/CMakeLists.txt", say(tag)), "../repo", tag);
    }
    let file = fetching("file", &format!("URL {}", archive(&project, &server, "file", &say("file"))));
    let repo =
        fetching("repo", &format!("GIT_REPOSITORY {} GIT_TAG ${{TAG}}", project.outside("repo").display()));
    project.write("CMakeLists.txt", format!("{START}set(TAG v1)\n{file}include(cmake/more.cmake)\n"));
    project.write("cmake/more.cmake", repo).hermetic(&["lock"]).succeeds().says("2 packages for cmake");
    (project, server)
}

#[apply(test!)]
fn a_changed_request_never_builds_the_old_dependency() {
    let (project, _server) = locked();
    assert_eq!(built(&project), "file v1");
    assert_eq!(purls(&project).len(), 2);
    project.hermetic(&["lock", "--offline"]).succeeds().says("up to date");

    edit(&project, "CMakeLists.txt", "TAG v1", "TAG v2");
    project.hermetic(&["build"]).exits(2).says("stale");
    project.hermetic(&["lock"]).succeeds().says("2 packages for cmake");
    assert_eq!(built(&project), "file v2");

    // Only running the project shows this change.
    edit(&project, "CMakeLists.txt", "set(TAG v2)", "set(TAG v2)\nstring(REPLACE 2 1 TAG ${TAG})");
    project.hermetic(&["build"]).exits(1).says("hermetic.lock is stale").says("run `hermetic lock`");
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(built(&project), "file v1");
}

#[apply(test!)]
fn a_bundle_rebuilds_once_the_servers_are_gone() {
    let (project, _server) = locked();
    built(&project);
    project.hermetic(&["bundle", "-o", "../b.tar"]).succeeds();
    project.sh("rm -r ../repo ../served/*");
    let verify = ["verify", "--rebuild", "--offline", "--bundle", "../b.tar", "--cache-dir", "../empty"];
    project.hermetic(&verify).succeeds().prints("rebuilt");
}

#[apply(test!)]
fn inner_requests_patches_and_a_downloaded_module_work_as_online() {
    let (project, server) = app();
    let inner = archive(&project, &server, "inner", &say("inner"));
    let outer =
        archive(&project, &server, "outer", &(fetching("inner", &format!("URL {inner}")) + &say("OLD")));
    let hash = sha256(&project, "../served/outer.tar.gz");
    // CPM arrives in this way, and populates in this way.
    let module = "function(Add name)\nFetchContent_Populate(${name} ${ARGN})\n\
                  add_subdirectory(${${name}_SOURCE_DIR} ${${name}_BINARY_DIR})\nendfunction()\n";
    let host = &server.host;
    project.write("../served/add.cmake", module).write(
        "CMakeLists.txt",
        format!(
            r#"{START}file(DOWNLOAD http://{host}/add.cmake ${{CMAKE_BINARY_DIR}}/add.cmake)
            include(${{CMAKE_BINARY_DIR}}/add.cmake)
            Add(outer URL http://{host}/gone {outer} URL_HASH SHA256={hash} PATCH_COMMAND sed -i s/OLD/patched/ CMakeLists.txt)
            file(DOWNLOAD http://{host}/optional ${{CMAKE_BINARY_DIR}}/optional STATUS status)
            list(GET status 0 code)
            if(code)
                file(WRITE note [[a;${{b}}\c]])
                file(READ note text)
                {}endif()"#,
            say("${text}")
        ),
    );
    project.hermetic(&["lock"]).succeeds().says("`optional` is left out");
    assert_eq!(built(&project), r"inner patched a;${b}\c");
}

#[apply(test!)]
fn only_a_request_that_the_step_makes_must_be_reachable() {
    let (project, server) = app();
    let lib = fetching("lib", &format!("URL {}", archive(&project, &server, "lib", &say("lib"))));
    let tests = fetching("tests", &format!("URL http://{}/gone.zip", server.host));
    project
        .write("CMakeLists.txt", format!("{START}{lib}option(TESTS \"\" OFF)\nif(TESTS)\n{tests}endif()\n"));
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(built(&project), "lib");
    assert!(server.requests("gone").is_empty());

    edit(&project, "hermetic.toml", "-G Ninja", "-G Ninja -DTESTS=ON");
    project.hermetic(&["build"]).exits(1).says("does not pin");
    project.hermetic(&["lock"]).exits(4).says("step `a` makes CMake ask for `tests`");
}

#[apply(test!)]
fn a_wrong_hash_and_a_dependencys_request_for_a_host_file_are_refused() {
    let (project, server) = app();
    let lib = archive(&project, &server, "lib", &say("lib"));
    for hash in [format!("SHA256={}", "1".repeat(64)), format!("MD5={}", "1".repeat(32))] {
        project.write(
            "CMakeLists.txt",
            START.to_owned() + &fetching("lib", &format!("URL {lib} URL_HASH {hash}")),
        );
        project.hermetic(&["lock"]).exits(3).says(&"1".repeat(32));
    }
    let private = fetching("private", &format!("URL file://{}", project.outside("config.toml").display()));
    let nosy = archive(&project, &server, "nosy", &private);
    project.write("CMakeLists.txt", START.to_owned() + &fetching("nosy", &format!("URL {nosy}")));
    project.hermetic(&["lock"]).exits(2).says("do not name its folder");
    assert!(!project.path("hermetic.lock").exists());
}

#[apply(test!)]
fn the_pins_that_fit_are_kept_and_a_replaced_one_is_not_fetched() {
    let (project, _server) = locked();
    project.sh("cd ..; git -C repo tag -f v1 v2; mv served/file.tar.gz served/moved.tar.gz");
    let old = sha256(&project, "../served/moved.tar.gz");
    project.sh(&format!("rm $(find ../cache/v1/blobs/ -name '*{}')", &old[8..]));
    edit(&project, "CMakeLists.txt", "file.tar.gz", "moved.tar.gz");
    project.hermetic(&["lock"]).succeeds().says("2 packages for cmake");
    assert_eq!(built(&project), "file v1");
}
