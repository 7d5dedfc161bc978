//! Real builds that need much of an ordinary machine.

use super::{LOCK, probe, seen};
use crate::conformance::Runtime;
use crate::fixture::Project;
use crate::harness::need;
use crate::image::samples::{debian_builder, pacman_builder};

/// A project whose toolchain `t.lock` is made from `definition`.
fn locked(definition: &str) -> Project {
    let project = Project::new("");
    project.write("t.toml", definition).hermetic(LOCK).succeeds();
    project
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn debians_hello_builds_under_fakeroot_installs_and_passes_check() {
    need(&["dpkg", "dpkg-deb"]);
    let project = locked(&format!("image = '{}'", debian_builder()));
    project.write(
        "hermetic.toml",
        r#"lock = "t.lock"
[step.hello]
run = "dpkg-source -x /usr/src/hello_*.dsc tree; cd tree; dpkg-buildpackage -us -uc -b"
outputs = ["hello_*.deb"]
[step.owners]
run = '''
mkdir -p r/DEBIAN r/var/www; printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' > r/DEBIAN/control
fakeroot sh -ec 'chown 33:33 r/var/www; chmod 750 r/var/www; dpkg-deb -b r p.deb'
'''
outputs = ["p.deb"]"#,
    );
    project.hermetic(&["check"]).succeeds();
    for runtime in [Runtime::Docker, Runtime::Native] {
        runtime.runner().hermetic(&project, &["build"]).succeeds();
        project
            .sh("dpkg-deb -c hermetic-out/owners/p.deb | grep www/$")
            .prints("drwxr-x--- www-data/www-data");
        project.sh("cat hermetic-out/SHA256SUMS >> ../sums");
    }
    assert_eq!(project.sh("sort -u ../sums | wc -l").stdout, "2\n");
    project
        .sh("mkdir -p ../root/var/lib/dpkg
            PATH=$PATH:/sbin dpkg --root=../root --log=/dev/null --force-not-root --force-depends -i hermetic-out/hello/*.deb
            ../root/usr/bin/hello")
        .prints("Hello, world!");
}

/// It takes its version from the history, and gives a folder to another user.
const PKGBUILD: &str = r#"pkgname=greet-git
pkgver=0
pkgrel=1
arch=(x86_64 aarch64)
source=("git+ADDRESS#branch=main")
sha256sums=(SKIP)
pkgver() { git -C greet describe --long --abbrev=7 | sed 's/^v//; s/-g.*//; s/-/.r/'; }
build() { cc -o greet/greet greet/greet.c; }
package() {
    install -Dm755 greet/greet "$pkgdir/usr/bin/greet"
    install -d -o 33 -g 33 -m 750 "$pkgdir/srv/greet"
}
"#;

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_pkgbuild_clones_its_source_and_makes_a_package_that_pacman_installs() {
    need(&["git"]);
    let project = locked(&format!("image = '{}'", pacman_builder()));
    project
        .write("../greet/greet.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n")
        .sh("cd ../greet; git init -qb main; git add .; git commit -qm one; git tag -am release v1.2
        git commit -qm two --allow-empty");
    let address = format!("file://{}", project.outside("greet").display());
    project.write("PKGBUILD", PKGBUILD.replace("ADDRESS", &address)).write(
        "hermetic.toml",
        format!(
            r#"lock = "t.lock"
[source.greet]
git = "{address}"
history = true
[step.package]
inputs = ["PKGBUILD"]
run = "PKGEXT=.pkg.tar.zst makepkg --nodeps"
outputs = ["*.pkg.tar.zst"]
[step.install]
needs = ["package"]
inputs = []
run = '''
mkdir -p /tmp/r/db; export pacman='pacman --root /tmp/r --dbpath /tmp/r/db --config /dev/null --logfile /dev/null --noconfirm'
fakeroot sh -ec '$pacman -U /in/package/* >&2; $pacman -Q; $pacman -Qkk; stat -c %a,%u /tmp/r/srv/greet' > seen
/tmp/r/usr/bin/greet >> seen
'''
outputs = ["seen"]"#
        ),
    );
    project.hermetic(&["lock"]).succeeds();
    project.sh("rm -rf ../greet");
    for runtime in [Runtime::Docker, Runtime::Native] {
        runtime.runner().hermetic(&project, &["build", "--offline", "--no-cache"]).succeeds();
        assert_eq!(
            project.read("hermetic-out/install/seen"),
            "greet-git 1.2.r1-1\ngreet-git: 5 total files, 0 altered files\n750,33\nhello\n"
        );
        project.sh("grep pkg.tar hermetic-out/SHA256SUMS >> ../sums");
    }
    assert_eq!(project.sh("sort -u ../sums | wc -l").stdout, "1\n");
    project.hermetic(&["check", "package"]).succeeds();
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn mpirun_runs_and_prints_nothing_of_its_own() {
    let project = locked(
        "[conda]\nbase = ['sysroot_linux-64=2.28', 'bash', 'coreutils', 'sed', 'gcc_linux-64=12.4', 'openmpi']",
    );
    let program = r#"#include <mpi.h>
#include <stdio.h>
int main(void) {
    int rank, highest;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &highest, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    printf("%d\n", highest);
    return MPI_Finalize();
}"#;
    probe(
        &project,
        &format!("cat > m.c <<'END'\n{program}\nEND\nmpicc m.c\nmpirun -n 2 --oversubscribe ./a.out 2>&1"),
    );
    for runtime in [Runtime::Docker, Runtime::Native] {
        assert_eq!(seen(&project, runtime.runner().hermetic(&project, &["build"])), "1\n1\n");
    }
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn setuptools_scm_finds_the_version_and_the_data_files_that_it_finds_in_the_checkout() {
    need(&["git", "unzip"]);
    let project = locked(
        "pypi = ['setuptools', 'setuptools-scm']\n[conda]\nbase = ['sysroot_linux-64=2.17', 'bash', 'coreutils', 'git']\n\
         python = ['python=3.12', 'pip']",
    );
    project.write("fern/__init__.py", "").write("fern/table.csv", "1").write(
        "pyproject.toml",
        "[project]\nname = 'fern'\ndynamic = ['version']\n[tool.setuptools]\npackages = ['fern']\n[tool.setuptools_scm]\n",
    );
    project.write(
        "hermetic.toml",
        "lock = 't.lock'\nepoch = '2025-03-04'\n[step.it]\ngit = true\noutputs = ['*.whl']\n\
         run = 'pip wheel --no-build-isolation --no-index --no-deps .'",
    );
    for (change, version) in [
        ("git init -q; git add -A; git commit -qm first; git tag v3.1", "3.1"),
        ("echo 2 > fern/table.csv; git commit -qam second", "3.2.dev1+g*[0-9a-f]"),
        ("echo 3 > fern/table.csv", "3.2.dev1+g*.d20250304"),
    ] {
        project.sh(change);
        project.hermetic(&["build"]).succeeds();
        project
            .sh(&format!("unzip -l hermetic-out/it/fern-{version}-py3-none-any.whl"))
            .prints("fern/table.csv");
    }
}
