//! Python's dependencies, with real pip and uv, from an index that the test serves.

use std::fs;

use crate::fixture::{Project, repository};
use crate::image::samples::digest;
use crate::image::server::Server;
use crate::image::{configure, stored};
use crate::toolchain::pypi::{publish, serve};

const PIP: &str = "python -m pip install -q --target lib";
const GREET: &str =
    "PYTHONPATH=lib python -c 'import greeter, wording; greeter.main(); wording.main()' >seen";

fn manifest(project: &Project, lock: &str, dependencies: &str, run: &str) {
    let step = format!("[step.it]\noutputs = ['seen']\nrun = '''\n{run}\n'''\n");
    project.write("hermetic.toml", format!("lock = '{lock}'\ndependencies = ['{dependencies}']\n{step}"));
}

/// `greeter`, which needs `wording`.
fn with_index() -> (Project, Server) {
    let project = Project::new("");
    publish(&project, "greeter", "1.0", "Requires-Dist: wording\n");
    publish(&project, "wording", "1.0", "");
    let server = serve(&project);
    (project, server)
}

fn wheel_hash(project: &Project, name: &str, version: &str) -> String {
    digest(
        &fs::read(project.outside(&format!("index/{name}/{name}-{version}-py2.py3-none-any.whl"))).unwrap(),
    )
}

#[track_caller]
fn seen(project: &Project) -> String {
    project.hermetic(&["build"]).succeeds();
    project.read("hermetic-out/it/seen")
}

#[apply(test!)]
fn pip_finds_what_a_requirements_file_asks_for_and_never_the_old_request() {
    let (project, server) = with_index();
    manifest(&project, "py312", "requirements.txt", &format!("{PIP} -r requirements.txt\n{GREET}"));
    project.write("requirements.txt", format!("\u{feff}-i http://{}\r\n-r 'é b.txt'\r\n", server.host));
    project.write("é b.txt", "greeter\nabsent ; os_name == 'nt'\n");
    project.hermetic(&["lock"]).succeeds();
    assert!(!project.read("hermetic.lock").contains(&server.host));
    fs::remove_file(stored(&project, &wheel_hash(&project, "wording", "1.0"))).unwrap();
    assert_eq!(seen(&project), "greeter 1.0\nwording 1.0\n");
    project.hermetic(&["sbom"]).succeeds().prints("pkg:pypi/wording@1.0");
    project.hermetic(&["bundle", "-o", "../b.tar"]).succeeds();
    project.sh("tar tf ../b.tar").prints(&wheel_hash(&project, "wording", "1.0")[7..]);

    publish(&project, "wording", "2.0", "");
    publish(&project, "other", "1.0", "");
    project.write("é b.txt", "greeter\nother\n");
    project.hermetic(&["build"]).exits(2).says("is stale");
    project.hermetic(&["lock"]).succeeds();
    let pins = project.read("hermetic.lock");
    assert!(pins.contains("other-1.0") && pins.contains("wording-1.0"), "{pins}");

    let [greeter, old, new] = [("greeter", "1.0"), ("wording", "1.0"), ("wording", "2.0")]
        .map(|(name, version)| wheel_hash(&project, name, version));
    project.write("é b.txt", format!("greeter==1.0 --hash={greeter}\nwording==2.0 --hash={old}\n"));
    project.hermetic(&["lock"]).exits(3).says("é b.txt:2:1");
    project.write("é b.txt", format!("greeter==1.0 --hash={greeter}\nwording==2.0 --hash={new}\n"));
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(seen(&project), "greeter 1.0\nwording 2.0\n");
}

#[apply(test!)]
fn a_source_distribution_gets_its_build_requirements() {
    let (project, server) = with_index();
    configure(&project, &format!("pypi.mirrors = ['http://{}']", server.host));
    let wheel = publish(&project, "late", "1.0", "");
    let back_end = "import shutil, greeter\ndef build_wheel(to, *_, **__):\n    \
                    return shutil.copy('late-1.0-py2.py3-none-any.whl', to).rpartition('/')[2]\n";
    let table = "[build-system]\nrequires = ['greeter']\nbuild-backend = 'back'\nbackend-path = ['.']\n";
    project.write("late-1.0/back.py", back_end).write("late-1.0/pyproject.toml", table);
    project.sh(&format!(
        "mv '{}' late-1.0; tar czf ../index/late/late-1.0.tar.gz late-1.0; rm -r late-1.0
        echo '<a href=\"late-1.0.tar.gz\">late</a>' >../index/late/index.html",
        wheel.display()
    ));
    project.write("requirements.txt", "late\n");
    manifest(&project, "py312", "requirements.txt", &format!("{PIP} -r requirements.txt\nls lib/*.py >seen"));
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(seen(&project), "lib/late.py\n");
}

#[apply(test!)]
fn a_wheel_of_the_checkout_is_read_from_there() {
    let (project, server) = with_index();
    project.sh("mkdir wheels; mv ../index/wording/*.whl wheels; rm -r ../index/wording");
    project.write("requirements.txt", format!("-i http://{}\n-f wheels\ngreeter\n", server.host));
    manifest(&project, "py312", "requirements.txt", &format!("{PIP} -r requirements.txt\n{GREET}"));
    project.hermetic(&["lock"]).succeeds();
    assert!(!project.read("hermetic.lock").contains("wording"));
    assert_eq!(seen(&project), "greeter 1.0\nwording 1.0\n");
}

#[apply(test!)]
fn uv_and_pip_install_from_the_locks_that_uv_writes() {
    let (project, server) = with_index();
    let definition = fs::read_to_string(repository("images/py312.toml")).unwrap();
    project.write("t.toml", format!("pypi = ['uv', 'pip>=26.1']\n{definition}"));
    project.write("t.lock", fs::read(repository("lockfiles/py312.lock")).unwrap());
    project.hermetic(&["lock", "t.toml"]).succeeds();
    let pyproject = |needs: &str| {
        let index = format!("[[tool.uv.index]]\nurl = 'http://{}'\ndefault = true\n", server.host);
        let table = "[project]\nname = 'demo'\nversion = '1'\nrequires-python = '>=3.12'\n";
        project.write("pyproject.toml", format!("{table}dependencies = ['{needs}']\n{index}"));
    };
    pyproject("greeter");
    project.write(
        "hermetic.toml",
        "lock = 't.lock'\n[step.it]\nnetwork = true\noutputs = ['uv.lock', 'pylock.toml']\n\
         run = 'uv lock; uv export -q -o pylock.toml'",
    );
    project.hermetic(&["lock"]).succeeds();
    project.hermetic(&["build"]).succeeds();
    project.sh("cp hermetic-out/it/* .; rm hermetic.lock");

    let run = "cp uv.lock before; uv run --locked cmp before uv.lock; rm -r .venv; uv sync --frozen\n\
               cmp before uv.lock; uv run greeter >seen; uv pip install --target lib wording";
    manifest(&project, "t.lock", "uv.lock", run);
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(seen(&project), "greeter 1.0\n");
    pyproject("absent");
    project.hermetic(&["build"]).exits(1).says("run `hermetic lock`");
    project.write("uv.lock", project.read("uv.lock").replace("\"1.0\"", "\"1.1\""));
    project.hermetic(&["build"]).exits(2).says("is stale");

    let run =
        format!("uv pip install --target a -r pylock.toml; pip install --target lib -r pylock.toml\n{GREET}");
    manifest(&project, "t.lock", "pylock.toml", &format!("{run}\nls a/*.py pylock* >>seen"));
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(seen(&project), "greeter 1.0\nwording 1.0\na/greeter.py\na/wording.py\npylock.toml\n");
}
