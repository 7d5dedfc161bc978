//! The tree that layers make.

use std::process::Command;

use tar::EntryType;

use super::samples::{Layer, Layout, busybox_layer, named};
use super::{command, empty_cache, listing, lock, root, stored, without_root};
use crate::fixture::{Project, run};
use crate::harness::need;

/// Locks an image of busybox and then `layers`.
fn assemble(layers: &[&Layer]) -> (Project, crate::fixture::Output) {
    let (project, base) = (Project::empty(), busybox_layer());
    let image = Layout::new(&project.path("image")).only(&[&[&base], layers].concat());
    let output = lock(&project, &image, &[]);
    (project, output)
}

fn names(project: &Project) -> String {
    let script = "find t -mindepth 1 | LC_ALL=C sort | cut -c3- | xargs";
    run(Command::new("sh").args(["-c", script]).current_dir(root(project))).stdout.trim().to_owned()
}

#[apply(test!)]
fn whiteouts_and_links_give_the_tree_that_umoci_gives() {
    need(&["umoci"]);
    let mut lower = Layer::default().dir("t");
    for folder in ["gone", "opaque", "opaque/sub", "late", "late/sub", "to-file", "to-link", "real", "again"]
    {
        lower = lower.dir(&format!("t/{folder}")).file(&format!("t/{folder}/old"), folder);
    }
    let lower = lower
        .file("t/file", "1")
        .file("t/to-dir", "2")
        .file("t/shared", "3")
        .hard_link("t/twin", "t/shared")
        .file("t/first", "4")
        .file("t/lasting", "4")
        .file("t/é b", "5")
        .symlink("t/relative", "real")
        .symlink("t/absolute", "/t/real")
        .symlink("t/pointer", "real/old")
        .symlink("t/dead", "real");
    let middle = Layer::default()
        .file("t/.wh.file", "")
        .file("t/.wh.gone", "")
        .file("t/.wh.dead", "")
        .file("t/.wh.never", "")
        .file("t/opaque/.wh..wh..opq", "")
        .file("t/opaque/new", "6")
        .dir("t/late")
        .dir("t/late/sub")
        .file("t/late/sub/new", "7")
        .file("t/late/.wh..wh..opq", "")
        .file("t/to-file", "8")
        .dir("t/to-dir")
        .symlink("t/to-link", "real")
        .file("t/shared", "replaced")
        .hard_link("t/second", "./t/first")
        .hard_link("t/alias", "t/lasting")
        .file("t/relative/a", "9")
        .file("t/absolute/b", "10")
        .file("t/pointer", "not through the link")
        .file("t/own", "11")
        .file("t/.wh.own", "")
        .file("t/.wh.again", "");
    let upper = Layer::default().file("t/.wh.first", "").dir("t/again").file("./t/again/new", "12");
    let (project, output) = assemble(&[&lower, &middle, &upper]);
    output.succeeds();
    project.sh("umoci unpack --rootless --image image:latest bundle");
    project.sh("find bundle/rootfs/t -type f -exec touch -d @946684800 {} +");
    assert_eq!(listing(&root(&project).join("t")), listing(&project.path("bundle/rootfs/t")));
    project.sh("cd ../cache/v1/layers/*/root/t; test alias -ef lasting");
    assert!(names(&project).contains("late late/sub late/sub/new opaque opaque/new own"));
}

#[apply(test!)]
fn whiteouts_do_not_follow_a_link_that_replaced_their_folder() {
    let lower = Layer::default().file("t/lib/x", "old").file("t/usr/x", "kept");
    let upper =
        Layer::default().symlink("t/lib", "usr").file("t/lib/.wh.x", "").file("t/lib/.wh..wh..opq", "");
    let (project, output) = assemble(&[&lower, &upper]);
    output.succeeds();
    assert_eq!(names(&project), "lib usr usr/x");
}

#[apply(test!)]
fn hard_links_of_aufs_keep_their_content() {
    let layer = Layer::default()
        .dir(".wh..wh.plnk")
        .file(".wh..wh.plnk/1.2", "x")
        .hard_link("t/a", ".wh..wh.plnk/1.2");
    let (project, output) = assemble(&[&layer]);
    output.succeeds();
    assert_eq!(std::fs::read(root(&project).join("t/a")).unwrap(), b"x");
    assert!(!root(&project).join(".wh..wh.plnk").exists());
}

#[apply(test!)]
fn the_tree_is_the_same_without_root() {
    let lower = Layer::default()
        .entry(EntryType::Directory, "t/closed", 0, "", b"")
        .entry(EntryType::Regular, "t/closed/shadow", 0, "", b"secret")
        .file("t/closed/gone", "")
        .entry(EntryType::Regular, "t/su", 0o6755, "", b"x")
        .entry(EntryType::Char, "t/null", 0o666, "", b"")
        .hard_link("t/null2", "t/null")
        .entry(EntryType::Fifo, "t/pipe", 0o666, "", b"");
    let upper = Layer::default()
        .file("t/closed/new", "")
        .file("t/closed/.wh.gone", "")
        .hard_link("t/s", "t/closed/shadow");
    let (project, output) = assemble(&[&lower, &upper]);
    output.succeeds();
    let ours = listing(&root(&project).join("t"));
    assert_eq!(names(&project), "closed closed/new closed/shadow s su");
    assert!(ours.contains("./su f 755 ") && ours.contains("./closed d 700"), "{ours}");
    empty_cache(&project);
    run(&mut without_root(&project, &command(&project, &["image", "export", "t.lock", "-o", "x.tar"])))
        .succeeds();
    assert_eq!(listing(&root(&project).join("t")), ours);
}

#[apply(test!)]
fn no_layer_reaches_outside_the_root() {
    let outside = tempfile::tempdir().unwrap();
    let path = outside.path().to_str().unwrap();
    std::fs::write(outside.path().join("mine"), "mine").unwrap();
    let before = listing(outside.path());
    let links = Layer::default().symlink("a", path).symlink("b", &format!("{}{path}", "../".repeat(12)));

    let through = Layer::default()
        .file("a/.wh.mine", "")
        .file("b/.wh..wh..opq", "")
        .file("a/new", "")
        .file("b/mine", "x");
    let (project, output) = assemble(&[&links, &through]);
    output.succeeds();
    drop(project);

    for (layer, complaint) in [
        (Layer::default().file("t/../../x", ""), "contains `..`"),
        (Layer::default().hard_link("x", "a/mine"), "hard link to \"a/mine\""),
        (Layer::default().hard_link("x", &format!("{path}/mine")), "No such file"),
        (Layer::default().file("t/.wh...", ""), "names no file"),
        (Layer::default().symlink("loop", "loop").file("loop/x", ""), "symbolic links"),
    ] {
        assemble(&[&links, &layer]).1.exits(2).says(complaint);
    }
    assert_eq!(listing(outside.path()), before);
}

#[apply(test!)]
fn every_compression_gives_one_tree() {
    let base = busybox_layer();
    let trees = ["gzip", "zstd", ""].map(|compression| {
        let project = Project::empty();
        let layout = Layout { compression, ..Layout::new(&project.path("image")) };
        lock(&project, &layout.only(&[&base, &Layer::default(), &base]), &[]).succeeds();
        listing(&root(&project))
    });
    assert!(trees[0].contains("./bin/busybox f 755") && trees.iter().all(|tree| *tree == trees[0]));
}

#[apply(test!)]
fn a_layer_damaged_in_the_cache_is_noticed_and_replaced() {
    let base = busybox_layer();
    let project = Project::empty();
    let layout = Layout { compression: "", ..Layout::new(&project.path("image")) };
    lock(&project, &layout.only(&[&base]), &[]).succeeds();
    let (blob, good) = (stored(&project, &named(&layout.layer(&base))), listing(&root(&project)));
    let mut bytes = base.0;
    bytes[100_000] ^= 1;
    std::fs::write(blob, bytes).unwrap();
    project.sh("rm -rf ../cache/v1/roots ../cache/v1/layers");
    let export = ["image", "export", "t.lock", "-o", "x.tar"];
    project.hermetic(&export).exits(3).says("was damaged");
    project.hermetic(&export).succeeds();
    assert_eq!(listing(&root(&project)), good);
}
