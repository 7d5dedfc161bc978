//! caffe2-package: the archive is unpacked and its program run, and upstream moves on.

use super::{build, gpu_code, listing};
use crate::fixture::Project;

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn the_package_is_made_from_the_pinned_commits() {
    let project = Project::example("caffe2-package");
    let git = |args: &str| project.sh(&format!("git --git-dir=repositories/brew.git {args}")).stdout;
    let commit = git("rev-parse master");
    project.hermetic(&["lock"]).succeeds().says("up to date");

    let next = git("commit-tree -p master -m Next 'master^{tree}'");
    git(&format!("update-ref refs/heads/master {next}"));
    git("tag --annotate --message Next v0.9.0 master");
    build(&project, &[]);
    let version = format!("0.8.1.r1.g{}-1", &commit[..12]);
    assert_eq!(listing(&project, "hermetic-out/package"), format!("brew-{version}-x86_64.pkg.tar.gz\n"));

    project.sh("mkdir ../root && tar -xzf hermetic-out/package/*.tar.gz -C ../root");
    assert_eq!(
        listing(&project, "../root"),
        ".PKGINFO\nusr/bin/brew-length\nusr/include/brew.h\nusr/lib/libbrew.so\nusr/share/brew/tiny.txt\n"
    );
    let info = project.read("../root/.PKGINFO");
    assert!(info.contains(&format!("pkgver = {version}\n")) && info.contains(&commit), "{info}");
    assert_eq!(project.sh("cd ../root/usr && bin/brew-length <share/brew/tiny.txt").stdout, "13\n");
    assert_eq!(gpu_code(&project, "../root/usr/lib/libbrew.so"), [70]);

    assert!(project.read("upstream/brew/CMakeLists.txt").contains("-march=native"));
    assert!(!project.read("hermetic-out/prepare/brew/CMakeLists.txt").contains("-march=native"));

    project.hermetic(&["lock", "--update"]).succeeds();
    assert_eq!(build(&project, &[]), ["package"]);
    assert_eq!(listing(&project, "hermetic-out/package"), "brew-0.9.0-1-x86_64.pkg.tar.gz\n");
}
