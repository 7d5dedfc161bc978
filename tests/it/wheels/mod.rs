//! The manifest's `[wheels]`, and `build --collect`.

mod collect;
mod init;
mod native;
mod others;

use crate::fixture::Project;

const PYTHON: &str = "python = ['3.12']\n";
const REPORT: &str = "c.txt 1.5 thrown 1 0.25 a-b";

/// The C++17 module `modern`, for the back end of that requirement and name.
fn modern(requirement: &str, back_end: &str, table: &str) -> Project {
    let project = Project::new(&format!("[wheels]\n{table}"));
    let settings = format!(
        "[build-system]\nrequires = ['{requirement}']\nbuild-backend = '{back_end}'\n[project]\nname = 'modern'\n\
         version = '1.0'\nreadme = {{ text = 'A test.', content-type = 'text/plain' }}\n"
    );
    project.write("pyproject.toml", settings).write("modern.cc", include_str!("modern.cc"));
    project.write("try.py", format!("import modern\nassert modern.report() == '{REPORT}'\n"));
    project
}

fn with_setuptools(table: &str) -> Project {
    let project = modern("setuptools", "setuptools.build_meta", table);
    project.write(
        "setup.py",
        "from setuptools import *\nsetup(py_modules=[], ext_modules=[Extension('modern', ['modern.cc'])])\n",
    );
    project
}

/// Locks and builds, and gives the names in `dist`.
#[track_caller]
fn collected(project: &Project) -> String {
    project.hermetic(&["lock"]).succeeds();
    project.hermetic(&["build", "--collect", "dist"]).succeeds();
    project.sh("LC_ALL=C ls dist | xargs").stdout.trim().to_owned()
}

fn edit(project: &Project, path: &str, old: &str, new: &str) {
    let text = project.read(path);
    assert!(text.contains(old), "no {old:?} in {text}");
    project.write(path, text.replace(old, new));
}
