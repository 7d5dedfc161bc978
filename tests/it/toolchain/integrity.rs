//! Packages that are not the pinned ones, and packages whose paths lead out of their folder.

use std::fs;

use super::channel::{Bench, Package};
use super::{LOCK, probe};
use crate::image::samples::{Layer, digest};
use crate::image::{empty_cache, stored};

/// A locked toolchain of one package, an empty cache, and that package's file in the channel.
fn locked() -> (Bench, std::path::PathBuf) {
    let bench = Bench::new(&[]);
    let file = bench.channel.publish(&Package::new("tool", "1.0", &[]));
    bench.define("[conda]\nbase = ['tool']").hermetic(LOCK).succeeds();
    empty_cache(&bench.project);
    probe(&bench.project, "tool");
    (bench, file)
}

#[apply(test!)]
fn wrong_bytes_are_named_with_both_hashes_and_not_kept() {
    let (bench, file) = locked();
    let good = fs::read(&file).unwrap();
    let bad: Vec<u8> = good.iter().map(|byte| byte ^ 1).collect();
    fs::write(&file, &bad).unwrap();
    let (pinned, found) = (digest(&good), digest(&bad));
    let refused = bench.hermetic(&["build"]).exits(3).says("tool-1.0-0.conda");
    refused.says(&format!("expected {pinned}")).says(&format!("found    {found}"));
    assert!(!stored(&bench.project, &pinned).exists() && !stored(&bench.project, &found).exists());
    fs::write(&file, good).unwrap();
    assert_eq!(bench.sees("tool"), "tool 1.0\n");
}

#[apply(test!)]
fn a_package_damaged_in_the_cache_is_never_installed() {
    let (bench, file) = locked();
    let good = fs::read(file).unwrap();
    let path = stored(&bench.project, &digest(&good));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, vec![0; good.len()]).unwrap();
    assert_ne!(bench.hermetic(&["build", "--offline"]).code, Some(0));
    assert!(!path.exists());
    assert_eq!(bench.sees("tool"), "tool 1.0\n");
}

#[apply(test!)]
fn a_lock_cannot_pass_a_package_off_as_another_version() {
    let (bench, _) = locked();
    bench.project.write("t.lock", bench.project.read("t.lock").replace("\"1.0\"", "\"9.0\""));
    bench.hermetic(&["build"]).exits(3).says("it holds tool 1.0 0, but the lock calls it tool 9.0 0");
}

#[apply(test!)]
fn no_package_writes_or_reads_outside_the_root() {
    let bench = Bench::new(&[]);
    let (project, outside) = (&bench.project, bench.project.outside("o"));
    project.write("../o/kept", "mine");
    let (outside, up) = (outside.to_str().unwrap(), "../".repeat(12));
    let climb = format!("{up}{}", &outside[1..]);
    let mut count = 0;
    let mut lock = |first: Layer, second: Layer| {
        count += 1;
        let (a, b) = (format!("a{count}"), format!("b{count}"));
        bench.channel.publish(&Package::new(&a, "1", &[]).with(|_| first));
        bench.channel.publish_as_tar_bz2(&Package::new(&b, "1", &[&a]).with(|_| second));
        let locked = bench.define(&format!("[conda]\nbase = ['{b}']")).hermetic(LOCK);
        assert_eq!(project.sh("ls ../o; cat ../o/kept; stat -c %h ../o/kept").stdout, "kept\nmine1\n");
        locked
    };
    let none = Layer::default;

    lock(none().file(&format!("{climb}/new"), "x"), none()).exits(2).says("contains `..`");
    lock(none(), none().file(&format!("{climb}/kept"), "x")).exits(2).says("contains `..`");
    lock(none().hard_link("copy", &format!("{outside}/kept")), none()).exits(2).says("hard link");
    lock(none().file(&format!("{outside}/new"), "x"), none()).succeeds();
    for target in [outside, &climb] {
        let door = || none().symlink("door", target);
        lock(door().file("door/new", "x").file("door/kept", "x"), none()).succeeds();
        lock(door(), none().file("door/new", "x").file("door/kept", "x")).succeeds();
        assert_ne!(bench.sees("cat /opt/base/door/kept 2>/dev/null || true"), "mine");
    }

    let listed = r#"{"paths": [{"_path": "peek", "prefix_placeholder": "/old"}]}"#;
    lock(none().symlink("peek", &format!("{outside}/kept")).file("info/paths.json", listed), none())
        .succeeds();
    assert_eq!(bench.sees("cat /opt/base/peek 2>/dev/null || echo nothing"), "nothing\n");
}
