//! A definition's `requirements`.

use std::fs;

use super::pypi::{publish, serve};
use super::{LOCK, from_shipped, pins, probe, seen, unshare};
use crate::fixture::Project;
use crate::image::samples::digest;
use crate::image::{configure, stored};

fn with_requirements(file: &str) -> Project {
    let project = from_shipped("py312");
    unshare(&project, &["roots"]);
    project.write("t.toml", format!("requirements = ['{file}']\n{}", project.read("t.toml")));
    probe(&project, "greeter; wording");
    project
}

#[apply(test!)]
fn a_requirements_file_keeps_its_hashes_and_an_edit_makes_the_lock_stale() {
    let project = with_requirements("my needs.txt");
    let server = serve(&project);
    let hash = |name, version, needs| digest(&fs::read(publish(&project, name, version, needs)).unwrap());
    let greeter = hash("greeter", "1.0", "Requires-Dist: wording\n");
    let (old, new) = (hash("wording", "1.0", ""), hash("wording", "2.0", ""));
    let top =
        format!("-i http://{}\r\n-r more.txt\r\ngreeter==1.0 \\\r\n  --hash={greeter}\r\n", server.host);
    project.write("my needs.txt", format!("{top}absent==1 ; os_name == 'nt' --hash={old}\r\n"));
    project.write("more.txt", format!("wording==1.0 --hash={old}\n"));
    project.hermetic(LOCK).succeeds();
    assert!(!project.read("t.lock").contains(&server.host));
    project.write("more.txt", format!("# A remark.\n{}", project.read("more.txt")));
    assert_eq!(seen(&project, project.hermetic(&["build"])), "greeter 1.0\nwording 1.0\n");

    project.write("more.txt", format!("\nwording==2.0 --hash={old}\n"));
    project.hermetic(&["build"]).exits(2).says("t.lock is stale").says("my needs.txt");
    project.hermetic(LOCK).exits(3).says("more.txt:2:1");
    project.write("more.txt", format!("wording==2.0 --hash={new}\n"));
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(pins(&project, "pypi"), ["greeter 1.0", "wording 2.0"]);

    project.write("more.txt", format!("wording==1.0 --hash={old}\n")).sh("rm t.toml");
    project.hermetic(&["build"]).exits(2).says("t.lock is stale");
    project.write("more.txt", format!("wording==2.0 --hash={new}\n"));

    project.sh("rm *.txt");
    project.hermetic(&["lock", "t.lock"]).succeeds().says("up to date");
    fs::remove_file(stored(&project, &new)).unwrap();
    unshare(&project, &["roots", "wheels"]);
    configure(&project, &format!("pypi.mirrors = ['http://{}']", server.host));
    assert_eq!(seen(&project, project.hermetic(&["build"])), "greeter 1.0\nwording 2.0\n");
}

#[apply(test!)]
fn another_tool_s_lock_gives_the_files_that_it_names() {
    let project = with_requirements("pylock.toml");
    let server = serve(&project);
    let hashes =
        ["greeter", "wording"].map(|name| digest(&fs::read(publish(&project, name, "1.0", "")).unwrap()));
    let lock = |hashes: [&str; 2]| {
        let package = |(name, hash): (&str, &str)| {
            let url = format!("http://{}/{name}/{name}-1.0-py2.py3-none-any.whl", server.host);
            format!(
                "[[packages]]\nname = '{name}'\nwheels = [{{ url = '{url}', hashes.sha256 = '{}' }}]\n",
                &hash[7..]
            )
        };
        let packages = String::from_iter(["greeter", "wording"].into_iter().zip(hashes).map(package));
        project.write("pylock.toml", format!("lock-version = '1.0'\n{packages}"));
        project.hermetic(LOCK)
    };
    lock([&hashes[0], &digest(b"another file")]).exits(3).says("pylock.toml:7:");
    lock([&hashes[0], &hashes[1]]).succeeds();
    fs::remove_file(stored(&project, &hashes[1])).unwrap();
    unshare(&project, &["roots", "wheels"]);
    assert_eq!(seen(&project, project.hermetic(&["build"])), "greeter 1.0\nwording 1.0\n");
}

#[apply(test!)]
fn a_wheel_of_an_index_that_is_no_longer_named_is_not_kept() {
    let project = with_requirements("needs.txt");
    let hash = |more| digest(&fs::read(publish(&project, "wording", "1.0", more)).unwrap());
    let private = hash("Summary: private\n");
    project.sh("mv ../index ../private");
    let usual = hash("");
    configure(&project, &format!("pypi.mirrors = ['file://{}']", project.outside("index").display()));
    let own_index = format!("-i file://{}\n", project.outside("private").display());
    for (index, expected) in [(own_index, private), (String::new(), usual)] {
        project.write("needs.txt", format!("{index}wording\n"));
        project.hermetic(LOCK).succeeds();
        assert!(project.read("t.lock").contains(&expected[7..]), "{index}");
    }
}
