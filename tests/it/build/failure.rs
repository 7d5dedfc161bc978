//! A build that fails says why, caches nothing, and leaves the last good output whole.

use super::{COPIED, RECEIPT, build, manifest, project};
use crate::fixture::BINARY;
use crate::harness::need;

#[apply(test!)]
fn a_failed_step_shows_its_log_and_changes_nothing() {
    let project = project("[step.copy]\nrun = 'cp in out; seq 100; ! grep bad in'\noutputs = ['out']");
    project.write("in", "good");
    build(&project, &[]);
    let receipt = project.read(RECEIPT);

    project.write("in", "bad");
    for _ in 0..2 {
        let failed = project.hermetic(&["build", "--json"]).exits(1);
        let summary = failed.says("step `copy` failed with exit code 1").says("  | 100\n  | bad").json();
        assert_eq!((&summary["ok"], &summary["jobs"][0]["tries"]), (&false.into(), &1.into()));
    }
    assert_eq!((project.read(COPIED), project.read(RECEIPT)), ("good".to_owned(), receipt));
}

#[apply(test!)]
fn the_usual_mistakes_get_a_hint() {
    need(&["git"]);
    let project = project("");
    project.write(".gitignore", "config.h\n").write("config.h", "").sh("git init -q");
    for (run, hint) in [
        ("echo 'curl: (6) Could not resolve host: example.org'; exit 6", "a step has no network"),
        ("mkdir /usr/local/x /opt/x", "a step can write only in /src"),
        ("cat config.h", "`config.h` is in the checkout"),
    ] {
        project.write("hermetic.toml", manifest(&format!("[step.a]\nrun = \"{run}\"")));
        project.hermetic(&["build"]).exits(1).says(hint);
    }
}

#[apply(test!)]
fn an_output_cannot_reach_outside_its_folder() {
    let project = project("");
    project.write("../secret/key", "secret");
    let secret = project.outside("secret");
    for (run, output, message) in [
        (format!("ln -s {}/key out", secret.display()), "out", "leads outside"),
        ("ln -s ../../../secret/key out".to_owned(), "out", "leads outside"),
        ("mkdir -p out/a; ln -s .. out/a/up; ln -s a/up/../.. out/b".to_owned(), "out", "leads outside"),
        (format!("ln -s {} out", secret.display()), "out/key", "made no file that matches"),
        ("mkfifo out".to_owned(), "out", "is not a file"),
    ] {
        project.write("hermetic.toml", manifest(&format!("[step.a]\nrun = '{run}'\noutputs = ['{output}']")));
        project.hermetic(&["build"]).exits(1).says(message);
    }
    assert!(!project.path("hermetic-out/a").exists());
}

#[apply(test!)]
fn a_full_disk_leaves_the_last_good_output() {
    need(&["unshare", "mount"]);
    let project = project("[step.fill]\nrun = 'head -c $(cat size) /dev/zero > out'\noutputs = ['out']");
    project.write("size", "1000");
    build(&project, &[]);
    // First the output folder's disk is too small, then the one that the step writes to.
    for out in ["../small/out", "hermetic-out"] {
        let script = format!(
            r#"export HERMETIC_CACHE=../cache HERMETIC_CONFIG=../config.toml
            echo 1000 > size; mkdir -p ../small; mount -t tmpfs -o size=1m none ../small
            if [ "{out}" = hermetic-out ]; then
                mount -o remount,size=4m none ../small; mkdir ../small/cache; cp -a ../cache/v1 ../small/cache
                rm ../small/cache/v1/blobs ../small/cache/v1/results/*; export HERMETIC_CACHE=../small/cache
            fi
            {BINARY} build --out {out}
            echo 8000000 > size
            {BINARY} build --out {out} || echo "exit $?"
            cd {out}; sha256sum -c SHA256SUMS; wc -c < fill/out; ls -A"#
        );
        project.write("../script", script);
        let seen = project.sh("unshare --map-root-user --mount sh -e ../script").says("the disk is full");
        assert!(seen.stdout.starts_with("exit 4\nfill/out: OK\n1000\n"), "{out}: {}", seen.stdout);
        assert!(!seen.stdout.contains(".hermetic"), "{}", seen.stdout);
    }
}

#[apply(test!)]
fn a_new_folder_at_the_top_gets_the_hint_about_where_to_write() {
    let project = super::project("[step.a]\nrun = 'mkdir /install'");
    project.hermetic(&["build"]).exits(1).says("a step can write only in /src");
}
