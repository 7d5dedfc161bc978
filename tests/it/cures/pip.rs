//! The folders in which pip builds, and Python's hash seed.

use std::collections::BTreeSet;

use super::{project, report, steady_report};
use crate::fixture::Project;

/// It notes where it is built, and what the cure must not disturb.
const SETUP_PY: &str = r#"
import os, sys, tempfile, time, uuid
from setuptools import Extension, setup
if "bdist_wheel" in sys.argv:
    with open("/src/folders", "a") as file:
        folder = tempfile.mkdtemp()
        os.rmdir(folder)
        file.write("%s %s\n" % (os.getcwd(), folder))
    with open("/src/others", "a") as file:
        file.write("%s %s %s\n" % (uuid.uuid4(), os.environ.get("PYTHONPATH"), getattr(sys, "customized", False)))
    time.sleep(float(os.environ.get("PAUSE", "0")))
setup(name="leaf", version="1", ext_modules=[Extension("leaf", ["leaf.c"])])
"#;

fn with_sdist(lock: &str, script: &str) -> Project {
    let start = r#"python setup.py -q sdist -d s > /dev/null 2>&1
wheel() { "$@" --no-build-isolation --no-index --no-deps --no-cache-dir > /tmp/log$$ 2>&1 || cat /tmp/log$$; }"#;
    let project = project(lock, "env.CFLAGS = '-g'", &format!("{start}\n{script}"));
    project.write("setup.py", SETUP_PY).write("leaf.c", "int leaf(void) { return 1; }\n");
    project
}

fn wheels_are_steady(lock: &str) {
    let script = r#"wheel python -m pip wheel -w by-path s/*.tar.gz
wheel pip wheel -w by-name --find-links s leaf
for file in by-*/*.whl; do python -m zipfile -e $file $file.d; sha256sum $file.d/*.so; done"#;
    let report = steady_report(&with_sdist(lock, script));
    assert_eq!(report.lines().count(), 2, "{report}");
}

#[apply(test!)]
fn a_wheel_from_an_sdist_is_steady() {
    wheels_are_steady("py312.lock");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn so_it_is_on_old_pythons() {
    ["py27.lock", "py36.lock"].into_iter().for_each(wheels_are_steady);
}

#[apply(test!)]
fn identical_calls_share_no_folder_and_keep_the_users_setup() {
    let script = r#"mkdir own; echo 'import sys; sys.customized = True' > own/sitecustomize.py
export PYTHONPATH=/src/own PAUSE=3
for n in 1 2; do wheel pip wheel -w /tmp/wheels$n s/*.tar.gz & done; wait
cat folders others"#;
    let report = report(&with_sdist("py312.lock", script));
    assert_eq!(report.matches(" /src/own True\n").count(), 2, "{report}");
    // Two folders and a UUID for each call, and the two words that they share.
    assert_eq!(BTreeSet::from_iter(report.split_whitespace()).len(), 8, "{report}");
}

#[apply(test!)]
fn other_python_programs_keep_random_names_and_get_only_the_hash_seed() {
    let script = r#"python=$(command -v python)
for n in 1 2; do python -c 'import os, tempfile; os.rmdir(d := tempfile.mkdtemp()); print(d)'; done | uniq | wc -l
for start in env 'env -i'; do $start $python -c 'print(hash("word"))'; done | uniq | wc -l
env -i $python -c 'import os; print("PYTHONHASHSEED" in os.environ)'"#;
    assert_eq!(report(&project("py312.lock", "", script)), "2\n1\nFalse\n");
}
