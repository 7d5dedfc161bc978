//! Comparing folders, and refusing what cannot be compared.

use crate::fixture::Project;

#[apply(test!)]
fn lists_contents_modes_links_and_missing_entries_but_not_times() {
    let project = Project::empty();
    project.sh("umask 022; mkdir -p a/sub; echo 1 > 'a/sub/é x'; echo run > a/tool; ln -s tool a/link
        ln -s . a/loop; mkfifo a/pipe; cp -R a b; touch -d @1500000000 b/tool");
    project.hermetic(&["diff", "a", "b"]).succeeds();
    project.sh("echo 2 > 'b/sub/é x'; chmod +x b/tool; ln -sf sub b/link; mkdir -p b/new/deep; rm b/pipe; : > b/pipe");
    assert_eq!(
        project.hermetic(&["diff", "a", "b"]).exits(3).stdout,
        "path: link > link target\n  - tool\n  + sub\n\
         content: new > only in B\n\
         content: pipe > type\n  - a pipe, socket or device\n  + a file\n\
         content: sub/é x > line 1\n  - 1\n  + 2\n\
         permissions: tool > mode\n  - 0644\n  + 0755\n\
         different: path, permissions, content\n"
    );
}

#[apply(test!)]
fn a_folders_mode_counts() {
    let project = Project::empty();
    project.sh("mkdir -p a/sub b/sub; chmod 755 a/sub; chmod 777 b/sub");
    project.hermetic(&["diff", "a", "b"]).exits(3).prints("permissions: sub > mode");
}

#[apply(test!)]
fn bad_arguments_are_named() {
    let project = Project::empty();
    project.write("folder/file", "").sh("mkfifo pipe");
    project.hermetic(&["diff", "folder/file", "absent"]).exits(2).says("cannot read absent");
    project
        .hermetic(&["diff", "folder/file", "folder"])
        .exits(2)
        .says("folder is a folder, but folder/file is not");
    project.hermetic(&["diff", "folder/file", "pipe"]).exits(2).says("pipe: it is not a regular file");
    project
        .hermetic(&["diff", "folder", "folder", "--report", "absent/r.html"])
        .exits(2)
        .says("absent/r.html");
}
