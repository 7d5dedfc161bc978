//! `hermetic reproduce`.

mod archives;
mod debian;
mod programs;
mod signing;

use crate::engine::tiny;
use crate::fixture::Project;
use crate::harness::need;

/// A project whose step packs the folder `pkg`, as `made`.
fn packing() -> Project {
    need(&["tar"]);
    let project = tiny::project("run = 'tar cf - pkg | gzip > made'");
    project
        .write("pkg/a.py", "print('hello')\n")
        .write("pkg/b.py", "import a\n")
        .sh("chmod -R u=rwX,go=rX pkg");
    project
}

/// Someone else packs a copy of `pkg`, after `change`, as `../made`.
fn pack(project: &Project, change: &str, options: &str) {
    project.sh(&format!(
        "rm -rf ../theirs; mkdir ../theirs; cp -a pkg ../theirs; cd ../theirs; {change}
        tar --owner=someone:501 --group=staff:20 --mtime=@1600000000 {options} -czf ../made --no-recursion $(find pkg | sort -r)"
    ));
}
