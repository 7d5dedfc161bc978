//! Sources pinned by the hash of a download.

use std::fs;

use crate::build::{build, manifest, project};
use crate::fixture::Project;
use crate::harness::need;
use crate::image::server::{Reply, Server};

const LIST: &str = "[step.a]\nrun = 'find * ! -type d -printf \"%y %m %p\\n\" | sort -k3 > /tmp/out; mv /tmp/out .'\noutputs = ['out']\n";

/// Serves the files of `../served`, which hold something that no other test has stored.
fn serve(project: &Project, script: &str) -> Server {
    project.sh(&format!(
        "mkdir ../served; cd ../served; mkdir -p lib-1.0/src; echo $PWD > lib-1.0/src/lib.c
        touch lib-1.0/configure; chmod 700 lib-1.0/configure; ln -s src/lib.c lib-1.0/link; {script}"
    ));
    let folder = project.outside("served");
    Server::start(move |request| match fs::read(folder.join(&request.target[1..])) {
        Ok(bytes) => Reply::new(200, bytes),
        Err(_) => Reply::new(404, ""),
    })
}

fn with_source(project: &Project, server: &Server, file: &str, keys: &str) {
    project.write(
        "hermetic.toml",
        manifest(&format!("[source.lib]\nurl = 'http://{}/{file}'\n{keys}\n{LIST}", server.host)),
    );
}

#[apply(test!)]
fn archives_of_every_kind_give_the_same_files() {
    need(&["zip", "xz", "bzip2", "zstd"]);
    let project = project("");
    let server = serve(
        &project,
        "for end in tar tar.gz tar.xz tar.bz2 tar.zst; do tar -caf lib.$end lib-1.0; done; zip -qry lib.zip lib-1.0",
    );
    for (index, ending) in ["tar", "tar.gz", "tar.xz", "tar.bz2", "tar.zst", "zip"].into_iter().enumerate() {
        with_source(&project, &server, &format!("lib.{ending}"), "strip-components = 1");
        project.hermetic(&["lock"]).succeeds();
        assert_eq!(
            build(&project, &["--offline"]),
            if index == 0 { "a:built" } else { "a:cached" },
            "{ending}"
        );
    }
    assert_eq!(
        project.read("hermetic-out/a/out"),
        "f 700 lib/configure\nl 777 lib/link\nf 644 lib/src/lib.c\n"
    );

    with_source(&project, &server, "lib.zip", "unpack = false\nat = 'vendor/lib.zip'");
    project.hermetic(&["lock"]).succeeds();
    build(&project, &[]);
    assert_eq!(project.read("hermetic-out/a/out"), "f 644 vendor/lib.zip\n");
}

#[apply(test!)]
fn a_wrong_hash_names_both_and_a_mirror_serves_the_right_bytes() {
    let project = project("");
    let server = serve(&project, "tar -czf lib.tgz lib-1.0; cp lib.tgz mirrored");
    let hash = |file: &str| project.sh(&format!("sha256sum ../served/{file}")).stdout[..64].to_owned();
    let (right, wrong) = (hash("lib.tgz"), "1".repeat(64));
    with_source(&project, &server, "lib.tgz", &format!("sha256 = '{wrong}'"));
    project.hermetic(&["lock", "--cache-dir", "../other"]).exits(3).says(&right).says(&wrong).says("lib.tgz");

    with_source(&project, &server, "lib.tgz", "");
    project.hermetic(&["lock", "--cache-dir", "../other"]).succeeds();
    project.hermetic(&["build", "--offline"]).exits(4).says("hermetic fetch");
    project.sh("cd ../served; printf x | dd of=lib.tgz conv=notrunc status=none");
    project.hermetic(&["build"]).exits(3).says(&right).says(&hash("lib.tgz"));

    with_source(
        &project,
        &server,
        "lib.tgz",
        &format!("mirrors = ['http://{0}/gone', 'http://{0}/mirrored']", server.host),
    );
    build(&project, &[]);
    let asked = server.requests("").len();
    build(&project, &["--no-cache"]);
    assert_eq!(server.requests("").len(), asked);
}

#[apply(test!)]
fn an_archive_cannot_write_outside_its_folder() {
    need(&["python3"]);
    let project = project("");
    let target = project.outside("target");
    fs::create_dir(&target).unwrap();
    project.write(
        "../make.py",
        r#"import io, sys, tarfile, zipfile
out = sys.argv[1]
with tarfile.open("dots.tar", "w") as tar:
    tar.addfile(tarfile.TarInfo("../" * 20 + out[1:] + "/x"), io.BytesIO())
with tarfile.open("link.tar", "w") as tar:
    link = tarfile.TarInfo("door"); link.type = tarfile.SYMTYPE; link.linkname = out
    tar.addfile(link); tar.addfile(tarfile.TarInfo("door/x"), io.BytesIO())
with zipfile.ZipFile("dots.zip", "w") as zip:
    zip.writestr("../" * 20 + out[1:] + "/x", "")
"#,
    );
    let server = serve(&project, &format!("python3 ../make.py {}", target.display()));
    for file in ["dots.tar", "link.tar", "dots.zip"] {
        with_source(&project, &server, file, "");
        let locked = project.hermetic(&["lock"]);
        assert!(matches!(locked.code, Some(0 | 2)), "{locked:?}");
        assert_eq!(fs::read_dir(&target).unwrap().count(), 0, "{file}");
    }
}
