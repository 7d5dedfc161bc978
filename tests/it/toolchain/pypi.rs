//! Wheels, chosen and installed by the toolchain's own pip.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::{LOCK, from_shipped, pins, probe, seen, unshare};
use crate::fixture::Project;
use crate::image::samples::digest;
use crate::image::server::{Reply, Server};
use crate::image::{configure, listing, stored};

/// Adds a wheel with a module and a program of its own name to the index beside the project.
pub fn publish(project: &Project, name: &str, version: &str, needs: &str) -> PathBuf {
    let dir = project.outside("index").join(name);
    fs::create_dir_all(&dir).unwrap();
    let path = dir.join(format!("{name}-{version}-py2.py3-none-any.whl"));
    let (info, mut zip) =
        (format!("{name}-{version}.dist-info"), zip::ZipWriter::new(File::create(&path).unwrap()));
    // Naming the project makes bytes that no other run has left in the shared cache.
    let module = format!("# {:?}\ndef main(): print('{name} {version}')\n", project.dir);
    let tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py2-none-any\nTag: py3-none-any\n";
    for (file, text) in [
        (format!("{name}.py"), module),
        (
            format!("{info}/METADATA"),
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"),
        ),
        (format!("{info}/WHEEL"), tags.into()),
        (format!("{info}/entry_points.txt"), format!("[console_scripts]\n{name} = {name}:main\n")),
        (format!("{info}/RECORD"), String::new()),
        ("in_every_wheel.txt".to_owned(), name.to_owned()),
    ] {
        zip.start_file(file, zip::write::SimpleFileOptions::DEFAULT).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap();
    project.sh(&format!("cd ../index/{name}; ls *.whl | sed 's|.*|<a href=\"&\">&</a>|' >index.html"));
    path
}

/// Serves the index beside the project.
pub fn serve(project: &Project) -> Server {
    let index = project.outside("index");
    Server::start(move |request| {
        let path = index.join(&request.target[1..]);
        match fs::read(if path.is_dir() { path.join("index.html") } else { path }) {
            Ok(bytes) => Reply::new(200, bytes).header("Content-Type", "text/html"),
            Err(_) => Reply::new(404, ""),
        }
    })
}

fn ask_for(project: &Project, requirements: &str) {
    let definition = project.read("t.toml");
    let rest = definition.lines().filter(|line| !line.starts_with("pypi")).collect::<Vec<_>>().join("\n");
    project.write("t.toml", format!("pypi = [{requirements}]\n{rest}"));
}

fn wheels_are_pinned_kept_and_installed_the_same_each_time(lock: &str) {
    let project = from_shipped(lock);
    unshare(&project, &["roots"]);
    configure(&project, &format!("pypi.mirrors = ['file://{}']", project.outside("index").display()));
    publish(&project, "greeter", "1.0", "Requires-Dist: wording\n");
    let wording = publish(&project, "wording", "1.0", "");
    ask_for(&project, "'greeter'");
    project.hermetic(LOCK).succeeds();
    assert_eq!(pins(&project, "pypi"), ["greeter 1.0", "wording 1.0"]);
    // Locking also leaves the root without the wheels.
    unshare(&project, &["roots"]);
    probe(&project, "greeter; wording");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "greeter 1.0\nwording 1.0\n");
    let installed = || listing(&crate::image::root(&project).join("opt/python"));
    let first = installed();

    publish(&project, "wording", "2.0", "");
    project.hermetic(&["lock", "--offline", "t.toml"]).succeeds().says("up to date");
    let good = fs::read(&wording).unwrap();
    fs::remove_file(stored(&project, &digest(&good))).unwrap();
    unshare(&project, &["roots", "wheels"]);
    fs::write(&wording, [&good[..], b"x"].concat()).unwrap();
    project.hermetic(&["build", "--no-cache"]).exits(3).says("wording").says(&digest(&good)[7..]);
    fs::write(&wording, good).unwrap();
    project.hermetic(&["build", "--no-cache"]).succeeds();
    assert_eq!(installed(), first);

    publish(&project, "extra", "1.0", "");
    ask_for(&project, "'greeter', 'extra'");
    project.hermetic(LOCK).succeeds();
    assert_eq!(pins(&project, "pypi"), ["extra 1.0", "greeter 1.0", "wording 1.0"]);
    ask_for(&project, "'greeter', 'absent'");
    project.hermetic(LOCK).exits(2).says("t.toml:1:20").says("absent");
}

fn the_first_index_that_has_a_project_decides(lock: &str) {
    let project = from_shipped(lock);
    unshare(&project, &["roots"]);
    publish(&project, "ours", "1.0", "Requires-Dist: inner\nRequires-Dist: public\n");
    publish(&project, "inner", "1.0", "");
    project.sh("mv ../index ../private");
    for name in ["ours", "inner", "public"] {
        publish(&project, name, "9.0", "");
    }
    let private = project.outside("private");
    let server = Server::start(move |request| {
        let path = private.join(&request.target[1..]);
        match fs::read(if path.is_dir() { path.join("index.html") } else { path }) {
            _ if request.header("authorization") != Some("Basic Y2k6czNAY3JldA==") => Reply::new(401, ""),
            Ok(bytes) => Reply::new(200, bytes).header("Content-Type", "text/html"),
            Err(_) => Reply::new(404, ""),
        }
    });
    let with_login = |login: &str| {
        let public = project.outside("index");
        configure(
            &project,
            &format!("pypi.mirrors = ['http://{login}@{}', 'file://{}']", server.host, public.display()),
        );
    };
    ask_for(&project, "'ours'");
    with_login("ci:expired");
    assert!(!project.hermetic(LOCK).exits(4).says("401").stderr.contains("expired"));
    with_login("ci:s3%40cret");
    project.hermetic(LOCK).succeeds();
    assert_eq!(pins(&project, "pypi"), ["inner 1.0", "ours 1.0", "public 9.0"]);
    ask_for(&project, "'ours==9.0'");
    assert!(!project.hermetic(LOCK).exits(2).says("ours==9.0").stderr.contains("cret"));
}

#[apply(test!)]
fn one_more_package_leaves_the_other_wheels_alone() {
    let project = from_shipped("py312");
    unshare(&project, &["roots"]);
    let server = serve(&project);
    configure(&project, &format!("pypi.mirrors = ['http://{}']", server.host));
    publish(&project, "greeter", "1.0", "");
    publish(&project, "wheel", "99", "");
    ask_for(&project, "'greeter'");
    project.hermetic(LOCK).succeeds();
    let asked = server.requests("greeter").len();

    ask_for(&project, "'greeter', 'wheel==99'");
    project.hermetic(LOCK).succeeds();
    assert_eq!(server.requests("greeter").len(), asked);
    // It was installed once, for both roots.
    project.sh("cd ../cache/v1; [ $(find wheels -name greeter.py | wc -l) = 1 ]; [ $(find roots -name greeter.py | wc -l) = 2 ]");
    probe(&project, "cd /opt/python/lib/python3.12/site-packages; ls -d wheel*; cat in_every_wheel.txt");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "wheel-99.dist-info\nwheel.py\ngreeter");
}

#[apply(test!)]
fn python_3_12_takes_each_project_from_the_first_index() {
    the_first_index_that_has_a_project_decides("py312");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn python_2_7_takes_each_project_from_the_first_index() {
    the_first_index_that_has_a_project_decides("py27");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn python_2_7_takes_wheels() {
    wheels_are_pinned_kept_and_installed_the_same_each_time("py27");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn python_3_12_takes_wheels() {
    wheels_are_pinned_kept_and_installed_the_same_each_time("py312");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn each_python_gets_its_own_compiled_wheel_from_the_public_index() {
    for (lock, version, tag) in [("py27", "1.1.1", "-cp27mu-"), ("py312", "2.1.5", "-cp312-")] {
        let project = from_shipped(lock);
        ask_for(&project, "'MarkupSafe<3'");
        project.hermetic(LOCK).succeeds();
        assert_eq!(pins(&project, "pypi"), [format!("markupsafe {version}")]);
        assert!(project.read("t.lock").contains(tag));
        probe(&project, "python -c 'from markupsafe import _speedups, escape; print(escape(\"<\"))'");
        assert_eq!(seen(&project, project.hermetic(&["build", "--offline"])), "&lt;\n");
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn wheels_go_to_the_python_that_a_step_finds_over_one_that_has_no_record() {
    let project = super::from_shipped("py312");
    publish(&project, "alpha", "1.0", "");
    let index = serve(&project);
    configure(&project, &format!("pypi.mirrors = ['http://{}']", index.host));
    let site = "/opt/chosen/lib/python3.12/site-packages";
    project.write(
        "t.toml",
        format!(
            "pypi = ['alpha==1.0']\nenv.PATH = '/opt/chosen/bin:${{PATH}}'
            files.'{site}/alpha-0.1.dist-info/METADATA' = \"Metadata-Version: 2.1\\nName: alpha\\nVersion: 0.1\\n\"
            [conda]\nchosen = ['python=3.12', 'pip']\nbase = ['sysroot_linux-64=2.17', 'bash', 'coreutils', 'python=3.12']"
        ),
    );
    project.hermetic(LOCK).succeeds();
    probe(&project, "python -c 'import alpha; print(alpha.__file__)'");
    assert_eq!(seen(&project, project.hermetic(&["build"])), format!("{site}/alpha.py\n"));
}

#[apply(test!)]
fn each_hint_for_a_requirement_that_pip_cannot_meet_is_true() {
    let project = super::from_shipped("py312");
    let index = Server::start(|request| match request.target.trim_matches('/') {
        "private" => Reply::new(401, ""),
        "sdist" => Reply::new(200, "<a href='sdist-1.tar.gz'></a>").header("Content-Type", "text/html"),
        "other" => {
            Reply::new(200, "<a href='other-1-py2-none-any.whl'></a>").header("Content-Type", "text/html")
        }
        _ => Reply::new(404, ""),
    });
    configure(&project, &format!("pypi.mirrors = ['http://{}']", index.host));
    for (name, hint) in [
        ("private", "login"),
        ("sdist", "only wheels"),
        ("other", "no wheel of"),
        ("absent", "has no project"),
    ] {
        ask_for(&project, &format!("'{name}'"));
        let said = project.hermetic(LOCK).says(hint).stderr;
        assert_eq!(said.contains("only wheels"), name == "sdist", "{said}");
    }
}
