//! `image = "rootfs:…"`: a plain root file system.

use super::scripts::project;
use super::{LOCK, probe, seen};
use crate::fixture::Project;

fn digest(project: &Project) -> String {
    project.read("t.lock").parse::<toml::Table>().unwrap()["image"]["digest"].to_string()
}

#[apply(test!)]
fn a_tar_however_it_is_compressed_or_a_folder() {
    let project = project("");
    project.hermetic(LOCK).succeeds();
    let plain = digest(&project);
    project
        .sh("gzip <root.tar >'my röot.tgz'; mkdir folder; tar -C folder -xf root.tar; echo hi >folder/word");
    project.write("t.toml", "image = 'rootfs:my röot.tgz'").hermetic(LOCK).succeeds();
    assert_eq!(digest(&project), plain);

    project.write("t.toml", "image = 'rootfs:folder'").hermetic(LOCK).succeeds();
    probe(&project, "cat /word");
    project.sh("rm -r ../cache");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "hi\n");
}

#[apply(test!)]
fn a_changed_file_is_used_only_once_it_is_locked() {
    let project = project("");
    project.hermetic(LOCK).succeeds();
    probe(&project, "cat /word || echo none");
    project.sh("echo new >word; tar -rf root.tar word");
    assert_eq!(seen(&project, project.hermetic(&["build"]).says("root.tar has changed")), "none\n");
    project.sh("rm -r ../cache");
    project.hermetic(&["build"]).exits(3).says("it has changed since it was locked");
    project.hermetic(LOCK).succeeds().says("~ image");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "new\n");
}

#[apply(test!)]
fn what_is_no_root_is_refused() {
    let project = project("");
    project.sh("mkdir top; tar -C top -xf root.tar; tar cf nested.tar top; seq 999 >text; : >manifest.json
        tar cf saved.tar manifest.json; head -c 9000 root.tar >short.tar");
    for (file, cause) in [
        ("absent.tar", "No such file"),
        ("text", "not a whole tar file"),
        ("nested.tar", "tar -C FOLDER"),
        ("saved.tar", "docker-archive:"),
        ("short.tar", "short.tar"),
    ] {
        project.write("t.toml", format!("image = 'rootfs:{file}'"));
        project.hermetic(LOCK).exits(2).says(cause);
        assert!(!project.path("t.lock").exists());
    }
}
