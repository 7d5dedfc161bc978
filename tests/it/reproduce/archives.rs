//! What may be set aside in an archive, and what never is.

use serde_json::json;

use super::{pack, packing};
use crate::audit::{hermetic, sha256};
use crate::engine::tiny;
use crate::fixture::Project;
use crate::harness::need;

#[apply(test!)]
fn an_archive_that_was_only_packed_otherwise_is_equivalent_and_says_how() {
    let project = packing();
    pack(&project, ":", "");
    let output = hermetic(&project, "reproduce ../made").succeeds().prints("../made: equivalent\n");
    let output = output
        .prints("taken from the file: the date 2020-09-13 12:26:40 UTC")
        .prints("reproduced: 1 equivalent\n");
    output.prints("set aside: the one user who owns").prints("set aside: the order of the members");
    let report = hermetic(&project, "reproduce ../made --strict --json --report ../r.html").exits(3).json();
    assert_eq!((&report["ok"], &report["files"][0]["verdict"]), (&json!(false), &json!("equivalent")));
    assert!(project.read("../r.html").contains(&sha256(std::fs::read(project.outside("made")).unwrap())));
    assert!(!project.path("hermetic-out").exists());

    pack(&project, "chmod -R g+w pkg", "");
    hermetic(&project, "reproduce ../made").succeeds().prints("taken from the file: the umask 002");
}

#[apply(test!)]
fn other_code_data_names_or_permissions_are_different() {
    let project = packing();
    for (change, options, cause) in [
        ("echo \"print('hellO')\" > pkg/a.py", "", "print('hellO')"),
        ("echo '# 2024-01-02' >> pkg/a.py", "", "pkg/a.py > line 2"),
        ("mv pkg/a.py pkg/A.py", "", "only in A"),
        ("touch pkg/c.pth", "", "pkg/c.pth > only in A"),
        ("mkdir pkg/empty", "", "only in A"),
        ("chmod +x pkg/a.py", "", "0755"),
        ("chmod g+w pkg/a.py", "", "0664"),
        ("chmod -R a+w pkg", "", "0666"),
        ("chmod 600 pkg/a.py", "", "0600"),
        ("rm pkg/b.py; ln -s a.py pkg/b.py", "", "link target"),
        (":", "--format=pax --pax-option=SCHILY.xattr.security.capability:=x", "extended attributes"),
    ] {
        pack(&project, change, options);
        hermetic(&project, "reproduce ../made").exits(3).prints("../made: different\n").prints(cause);
    }
    project.sh("tar cf ../made.tar --owner=a:7 pkg/b.py; tar rf ../made.tar --owner=b:8 --no-recursion pkg pkg/a.py; gzip < ../made.tar > ../made");
    hermetic(&project, "reproduce ../made").exits(3);
    pack(&project, ":", "");
    project.sh("(gunzip < ../made; echo payload) | gzip > ../more; mv ../more ../made");
    hermetic(&project, "reproduce ../made").exits(3).prints("after the last member");
}

#[apply(test!)]
fn a_file_is_not_reproduced_by_lying_in_the_checkout() {
    let project = tiny::project("run = 'mkdir -p made; echo built > made/other; cp -R vendor/. made'");
    project.write("vendor/app", "prebuilt\n").write("../app", "prebuilt\n");
    hermetic(&project, "reproduce ../app")
        .succeeds()
        .prints("copied, not built: main/made/app is the source file vendor/app");
    hermetic(&project, "reproduce ../app --strict").exits(3);
    project.write("vendor/keep", "");
    hermetic(&project, "reproduce vendor/app").exits(3);
    hermetic(&project, "reproduce ../app --report ../app").exits(2).says("would overwrite");
    hermetic(&project, "reproduce ../absent").exits(2).says("cannot read ../absent");
    project.write("../demo.whl", "other");
    hermetic(&project, "reproduce ../demo.whl").exits(3).prints("no file of this name or sort");
    tiny::set_step(&project, "run = 'exit 7'");
    hermetic(&project, "reproduce ../app").exits(1);
}

#[apply(test!)]
fn hermetics_own_file_is_identical_under_its_own_name_only() {
    let project = tiny::project(
        "run = 'mkdir made; echo 1 > one; tar cf made/a.tar one; echo 2 > one; tar cf made/b.tar one'",
    );
    hermetic(&project, "build").succeeds();
    project.sh("cp hermetic-out/main/made/a.tar ..; cp ../a.tar ../b.tar");
    hermetic(&project, "reproduce ../a.tar --strict").succeeds().prints("../a.tar: identical");
    hermetic(&project, "reproduce ../a.tar ../b.tar")
        .exits(3)
        .prints("not reproduced: 1 identical, 1 different");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn a_wheel_names_the_packer_that_makes_it_identical() {
    need(&["python3"]);
    let project = Project::new("[wheels]\npython = ['3.12']\n");
    project.write("demo.py", "'''Demo.'''\n__version__ = '1.0'\n").write(
        "pyproject.toml",
        "[build-system]\nrequires = ['flit_core']\nbuild-backend = 'flit_core.buildapi'\n[project]\nname = 'demo'\ndynamic = ['version', 'description']\n",
    );
    project.sh("python3 -m venv ../env; ../env/bin/pip -q install flit_core==3.9.0; cp -R . ../theirs; cd ../theirs
        SOURCE_DATE_EPOCH=1600000000 ../env/bin/python -c 'from flit_core import buildapi; buildapi.build_wheel(\"..\")'");
    let reproduce = || {
        hermetic(&project, "lock").succeeds();
        hermetic(&project, "reproduce ../demo-1.0-py2.py3-none-any.whl --json")
    };
    let report = reproduce().exits(3).json();
    let line = report["files"][0]["closer"][0]["line"].as_str().unwrap();
    project.write("hermetic.toml", project.read("hermetic.toml") + line);
    assert_eq!(reproduce().succeeds().json()["files"][0]["verdict"], "identical");
}

#[apply(test!)]
fn the_times_of_the_members_make_an_equivalent_file_identical() {
    let project = tiny::project("run = 'tar cf made pkg/a.py pkg/b.py'\nnormalize = false");
    project.write("pkg/a.py", "1").write("pkg/b.py", "2").write("it's $(here)", "1");
    let manifest = project.read("hermetic.toml");
    project.write("hermetic.toml", manifest.replace("tar cf", "touch -d @1500000000 pkg/a.py; tar cf"));
    hermetic(&project, "build").succeeds();
    project.write("hermetic.toml", manifest).sh("mv hermetic-out/main/made ..");
    hermetic(&project, "reproduce ../made --strict")
        .succeeds()
        .prints("the times of 3 of the source's files");
}

#[apply(test!)]
fn what_other_readers_would_unpack_otherwise_is_different() {
    let project = packing();
    let patch = |at: usize, with: &str| {
        format!(
            "python3 -c \"b = bytearray(open('t', 'rb').read()); b[512 + {at}:514 + {at}] = b'{with}'; b[660:668] = b' ' * 8; \
                 b[660:667] = b'%06o' % sum(b[512:1024]) + bytes(1); open('t', 'wb').write(b)\"; gzip < t > made"
        )
    };
    need(&["python3"]);
    let streams = "(head -c 1024 t | gzip; tail -c +1025 t | gzip) > made".to_owned();
    for (change, code) in [(patch(136, "12"), 0), (streams, 3), (patch(345, "zz"), 3), (patch(136, "zz"), 3)]
    {
        project.sh(&format!("tar cf ../t --sort=name pkg; cd ..; {change}"));
        hermetic(&project, "reproduce ../made").exits(code);
    }
}

#[apply(test!)]
fn an_intermediate_file_is_not_the_product_and_a_packers_date_not_the_builds() {
    let first = "[step.first]\npublish = false\nrun = 'echo draft > made'\noutputs = ['made']";
    let run = "run = 'echo at $SOURCE_DATE_EPOCH > stamp; touch -d @1153704088 stamp; tar cf made stamp'";
    let project = tiny::project(&format!("needs = ['first']\nnormalize = false\n{run}\n{first}"));
    hermetic(project.write("../made", "draft\n"), "reproduce ../made").exits(3);
    hermetic(&project, "build").succeeds();
    project.sh("mv hermetic-out/main/made ../made-2");
    hermetic(&project, "reproduce ../made-2 --strict").succeeds().prints("main/made, which has another name");
}
