//! A Debian package, and the `.buildinfo` that dpkg wrote beside it.

use crate::audit::hermetic;
use crate::fixture::Project;
use crate::image::samples::debian_builder;

fn source() -> Project {
    let project = Project::new("");
    project.sh("rm hermetic.toml");
    project
        .write("main.c", "int puts(const char *);\nint main(void) { return puts(__FILE__ \" \" __DATE__) < 0; }\n")
        .write("debian/control", "Source: demo\nMaintainer: Nobody <nobody@example.org>\nBuild-Depends: make (>= 4)\n\nPackage: demo\nArchitecture: any\nDescription: d\n")
        .write("debian/changelog", "demo (1.0+deb12u1) bookworm; urgency=low\n\n  * First.\n\n -- Nobody <nobody@example.org>  Sat, 02 Mar 2024 11:30:05 +0000\n")
        .write("debian/rules", "#!/usr/bin/make -f\nclean:\nbuild build-arch:\n\tcc -g $(CURDIR)/main.c -o app\nbinary binary-arch:\n\
            \tinstall -D app debian/tmp/usr/bin/app; mkdir debian/tmp/DEBIAN\n\tdpkg-gencontrol; dpkg-deb -b debian/tmp ..\n")
        .sh("chmod +x debian/rules");
    project
}

#[apply(test!)]
fn with_no_manifest_one_is_written_and_nothing_is_said_to_match() {
    let project = source();
    project
        .write("../demo.deb", "")
        .write("../demo.whl", "")
        .write("../bad.buildinfo", "Source: demo\nVersion: 1\n");
    hermetic(&project, "reproduce ../demo.whl").exits(2).says("`hermetic init` writes one");
    hermetic(&project, "reproduce ../bad.buildinfo").exits(2).says("it has no Installed-Build-Depends");
    hermetic(&project, "reproduce ../demo.deb")
        .exits(2)
        .says("wrote hermetic.toml")
        .says("run `hermetic lock`");
    let definition = project.read("lockfiles/demo.toml");
    assert!(definition.contains("image = \"debian:12\"") && definition.contains("\"make\""), "{definition}");
    hermetic(&project, "plan").exits(2).says("demo.toml is not locked yet");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_buildinfo_gives_the_definition_the_date_and_the_path() {
    let (project, image) = (source(), debian_builder());
    project.write("../theirs.toml", format!("image = '{image}'"));
    hermetic(&project, "lock ../theirs.toml").succeeds();
    let run = "mkdir /build/x; cp -a . /build/x/demo; cd /build/x/demo; unset SOURCE_DATE_EPOCH; dpkg-buildpackage -b -uc; mkdir /src/out; cp ../demo_* /src/out";
    project.write("hermetic.toml", format!("lock = '../theirs.lock'\nepoch = '2025-01-01'\n[step.d]\ncaches = ['/build']\nnormalize = false\nrun = '{run}'\noutputs = ['out']"));
    hermetic(&project, "build").succeeds();
    project.sh("mv hermetic-out/d/out/* ..; rm -r hermetic-out hermetic.toml");

    let line = "reproduce ../demo_1.0+deb12u1_amd64.buildinfo --strict";
    hermetic(&project, line).exits(2).says("run `hermetic lock`");
    let (path, definition) =
        ("lockfiles/demo_1.0+deb12u1.toml", project.read("lockfiles/demo_1.0+deb12u1.toml"));
    assert!(definition.contains("\"gcc-12=12.2.0-"), "{definition}");
    project.write(path, definition.replace("debian:12", &image));
    hermetic(&project, "lock").succeeds();
    hermetic(&project, line)
        .succeeds()
        .prints("_amd64.deb: identical")
        .prints("the build path /build/x/demo");
    project.write("main.c", project.read("main.c").replace("< 0", "< 1"));
    hermetic(&project, line).exits(3).prints("./usr/bin/app > .text");
}
