//! What must never reach a message, a lock, a bundle or a shared cache.

use super::{COPY, MADE, attest, built, hermetic, trust, unbuilt};
use crate::build::build;
use crate::engine::tiny;
use crate::fixture::{Output, Project, run};
use crate::harness::need;
use crate::image::server::{Reply, Server};

const COMMIT: &str = "git init -q; git add -A; git commit -qm one";
const LIST: &str = "run = 'ls -A | grep -vx made | xargs echo >made'";
const SECRET: &str = "s3cret";

#[track_caller]
fn keeps_quiet(output: Output) -> Output {
    assert!(!output.stderr.contains(SECRET) && !output.stdout.contains(SECRET), "{output:?}");
    output
}

#[track_caller]
fn is_nowhere_in(project: &Project, paths: &str) {
    assert_eq!(project.sh(&format!("grep -rla {SECRET} {paths} || test $? = 1")).stdout, "");
}

#[apply(test!)]
fn a_bundle_of_a_checkout_holds_only_what_is_tracked() {
    need(&["git"]);
    let project = unbuilt(COPY);
    project.sh(&format!(
        "git init -q ../lib; (cd ../lib; touch f; {COMMIT}); git init -q
         git -c protocol.file.allow=always submodule -q add ../lib; {COMMIT}
         touch notes lib/notes; git init -q nested; (cd nested; touch f; {COMMIT})"
    ));
    build(&project, &[]);
    hermetic(&project, "bundle -o ../b.tar")
        .exits(2)
        .says("track these inputs:\n  lib/notes\n  nested/f\n  notes\n");
    assert!(!project.outside("b.tar").exists());
    project.sh("rm -rf nested lib/notes; echo notes >>.git/info/exclude");
    build(&project, &[]);
    hermetic(&project, "bundle --strict -o ../b.tar").succeeds();
    assert!(!project.sh("tar -tf ../b.tar").prints("source/lib/f").stdout.contains("notes"));
}

#[apply(test!)]
fn a_private_key_is_source_only_if_the_user_says_so() {
    need(&["git"]);
    let project = unbuilt(LIST);
    project.sh("ssh-keygen -q -N '' -t ed25519 -f key; rm key.pub");
    build(&project, &[]);
    hermetic(&project, "bundle -o ../b.tar").exits(2).says("private keys:\n  key\n");

    project.sh("git init -q; git add a.txt");
    build(&project, &[]);
    assert_eq!(project.read(MADE), "a.txt\n");
    tiny::set_step(&project, &format!("{LIST}\ninputs = ['key']"));
    build(&project, &[]);
    assert_eq!(project.read(MADE), "key\n");
}

#[apply(test!)]
fn the_configuration_and_its_keys_are_source_for_no_command() {
    let project = unbuilt(LIST);
    project
        .write("ci.toml", "remote-cache.sign-with = 'key.pub'")
        .write("key", SECRET)
        .write("netrc", SECRET);
    project.sh(COMMIT);
    let with_config = |args: &[&str]| {
        run(project.command(args).env("HERMETIC_CONFIG", "ci.toml").env("NETRC", project.path("netrc")))
            .succeeds()
    };
    with_config(&["build"]);
    assert_eq!(project.read(MADE), "a.txt\n");
    assert_eq!(with_config(&["shell", "--", "ls"]).stdout, "a.txt\n");
    with_config(&["bundle", "--strict", "-o", "../b.tar"]);
    is_nowhere_in(&project, "../b.tar");
}

#[apply(test!)]
fn a_configuration_that_is_named_must_be_there() {
    let project = unbuilt(COPY);
    for command in [&["build"][..], &["lock"], &["cache", "info"]] {
        run(project.command(command).env("HERMETIC_CONFIG", "absent.toml"))
            .exits(2)
            .says("HERMETIC_CONFIG")
            .says("absent.toml");
    }
}

#[apply(test!)]
fn evidence_never_becomes_source() {
    for prepare in [COMMIT, "true"] {
        let project = unbuilt(LIST);
        project.sh(prepare);
        trust(&project, "key", "-t ed25519");
        for line in [
            "build --summary page.md",
            "bundle -o release.tar",
            "attest --key ../key -o signed.json",
            "sbom -o sbom.json",
            "check --report check.html",
            "diff a.txt a.txt --report diff.html",
        ] {
            hermetic(&project, line).succeeds();
        }
        project.sh("cp hermetic-out/receipt.json hermetic-out/sources.json .");
        assert_eq!(build(&project, &[]), "main:cached");
        hermetic(&project, "verify hermetic-out --source --strict").succeeds();

        tiny::set_step(&project, &format!("{LIST}\ninputs = ['*', 'sbom.json']"));
        build(&project, &[]);
        assert_eq!(project.read(MADE), "a.txt sbom.json\n");
    }
}

#[apply(test!)]
fn an_incremental_result_is_neither_signed_nor_bundled() {
    let project = built("caches = ['/kept']\nrun = 'test -e /kept/o || cp a.txt /kept/o; cp /kept/o made'");
    attest(&project, "clean", "");
    project.write("a.txt", "second\n");
    build(&project, &[]);
    for line in ["attest --key ../clean -o ../a.json", "bundle -o ../b.tar"] {
        hermetic(&project, line).exits(2).says("not known to be a clean build").says("--no-cache");
    }
    hermetic(&project, "attest --key ../clean -o ../a.json --rebuild").exits(3);
    build(&project, &["--no-cache"]);
    hermetic(&project, "bundle -o ../b.tar").succeeds();
    project.sh("rm hermetic-out/observations.json");
    hermetic(&project, "bundle -o ../b.tar").exits(2);
}

#[apply(test!)]
fn the_proxys_login_reaches_the_step_and_goes_no_further() {
    let step = "network = true\nrun = 'env; echo $https_proxy | cut -d: -f3 | cut -d@ -f1; echo ${#https_proxy} >made'";
    let project = unbuilt(step);
    let proxy = format!("http://ci:{SECRET}@127.0.0.1:9");
    let behind_proxy = |args: &[&str]| keeps_quiet(run(project.command(args).env("https_proxy", &proxy)));
    behind_proxy(&["lock"]).succeeds().says("https_proxy=http://***@127.0.0.1:9");
    behind_proxy(&[
        "build",
        "--push",
        "--remote-cache",
        &format!("file://{}", project.outside("shared").display()),
    ])
    .succeeds();
    assert_eq!(project.read(MADE), format!("{}\n", proxy.len()));
    is_nowhere_in(&project, "../shared ../cache/v1/blobs .");

    tiny::set_step(&project, "network = true\nrun = 'env >made'");
    behind_proxy(&["lock"]).exits(1).says("`made` holds the proxy's login");
}

#[apply(test!)]
fn a_sources_login_belongs_in_netrc() {
    let server = Server::start(|request| match request.header("authorization") {
        Some("Basic Y2k6czNjcmV0") => Reply::new(200, "private"),
        _ => Reply::new(401, ""),
    });
    let (host, project) = (&server.host, unbuilt(COPY));
    let with_source = |source: &str| {
        tiny::set_step(&project, &format!("run = 'cp dep made'\n[source]\ndep = {{ {source} }}"))
    };
    for (source, place) in [
        (format!("url = 'http://ci:{SECRET}@{host}/dep'"), ".netrc"),
        (format!("url = 'http://{host}/dep?private_token={SECRET}'"), ".netrc"),
        (format!("git = 'http://{host}/dep', mirrors = ['http://{SECRET}@{host}/dep']"), "credential helper"),
    ] {
        with_source(&source);
        for command in ["lock", "build"] {
            keeps_quiet(hermetic(&project, command)).exits(2).says("holds a login").says(place);
        }
    }
    assert!(server.requests("").is_empty());

    with_source(&format!("url = 'http://{host}/dep'"));
    project.write("../netrc", format!("machine 127.0.0.1\r\n  login ci\r\n  password {SECRET}\r\n"));
    for line in [&["lock"][..], &["--cache-dir", "../empty", "build"], &["bundle", "-o", "../b.tar"]] {
        keeps_quiet(run(project.command(line).env("NETRC", project.outside("netrc")))).succeeds();
    }
    assert_eq!(project.read(MADE), "private");
    is_nowhere_in(&project, ". ../b.tar");
}

#[apply(test!)]
fn git_is_not_quoted_with_the_login_that_its_settings_add() {
    need(&["git"]);
    let server = Server::start(|_| Reply::new(403, ""));
    let project = unbuilt(&format!("{COPY}\n[source.dep]\ngit = 'http://{}/dep'", server.host));
    let mut lock = project.command(&["lock"]);
    lock.env("GIT_CONFIG_COUNT", "1")
        .env("GIT_CONFIG_VALUE_0", format!("http://{}/", server.host))
        .env("GIT_TRACE", "1");
    lock.env("GIT_CONFIG_KEY_0", format!("url.http://ci:{SECRET}@{}/.insteadOf", server.host));
    keeps_quiet(run(&mut lock)).exits(4).says("403");
}

#[apply(test!)]
fn a_key_given_in_the_wrong_place_is_not_printed() {
    let project = built(COPY);
    let key = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n-----END OPENSSH PRIVATE KEY-----\n");
    project.write("../key", &key).write("../a.json", "");
    for args in [
        &["attest", "-o", "../a.json", "--key", &key][..],
        &["attest", "-o", "../a.json", &format!("--key={key}")],
        &["build", "--lock", "../key.lock"],
        &["lock", "../key"],
        &["verify", "--signers", "../key", "--attestation", "../a.json"],
    ] {
        project.write("../key.lock", &key);
        keeps_quiet(project.hermetic(args)).exits(2);
    }
}

#[apply(test!)]
fn a_name_cannot_steer_the_terminal() {
    need(&["git"]);
    let project = unbuilt(COPY);
    let name = r#""$(printf "a\033[2J\nerror: forged")""#;
    let refused = |output: Output| {
        assert!(
            output.stderr.contains(r"a\u{1b}[2J\nerror: forged") && !output.stderr.contains('\x1b'),
            "{}",
            output.stderr
        );
    };
    for script in
        [format!("touch {name}"), format!("ln -s /{name} made"), format!("mkdir made; mkfifo made/{name}")]
    {
        tiny::set_step(&project, &format!("run = '{script}'"));
        refused(hermetic(&project, "build").exits(1));
    }
    tiny::set_step(&project, COPY);
    project.sh(&format!("git init -q; git add a.txt; touch {name}"));
    build(&project, &[]);
    refused(hermetic(&project, "bundle -o ../b.tar").exits(2));
    project.sh(&format!("ln -sf /etc {name}"));
    refused(hermetic(&project, "build").exits(2));
}
