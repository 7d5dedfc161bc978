//! Root and an unprivileged user get the same sandbox.

use std::fs;
use std::process::Command;

use super::{seen, step, wrapped};
use crate::fixture::{BINARY, repository};
use crate::harness::{need, need_root};

const VIEW: &str = "id; stat -c '%n %a %u:%g' / /bin/sh /src /src/lib /src/lib/a /tmp $HOME /dev/shm
    grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status; ls -f lib; rm -r lib; mkdir lib; ls -A lib
    mkdir -p locked/in /tmp/locked/in; chmod 0 locked /tmp/locked; touch locked/x 2>/dev/null || echo refused";

#[apply(test!)]
fn an_unprivileged_user_sees_what_root_sees() {
    let project = step(VIEW);
    project.write("lib/b", "").write("lib/a", "").write("lib/c", "");
    let first = seen(&project, "");
    assert!(
        first.contains("CapBnd:\t0000000000000000\n") && first.ends_with("a\nb\nc\nrefused\n"),
        "{first}"
    );
    need_root("building as two users");
    need(&["setpriv"]);

    // The user can read neither the repository nor the shared cache, so gets copies of what is needed.
    let lock = fs::read_to_string(repository("lockfiles/shell.lock")).unwrap();
    for hash in
        lock.lines().filter_map(|line| line.strip_prefix("sha256 = ")).map(|hash| hash.trim_matches('"'))
    {
        let blob = format!("v1/blobs/{}/{hash}", &hash[..2]);
        project.write(&format!("../own-cache/{blob}"), fs::read(project.cache.join(&blob)).unwrap());
    }
    project.write("lockfiles/shell.lock", lock);
    fs::copy(BINARY, project.outside("hermetic")).unwrap();
    project.sh("rm -r hermetic-out ../lockfiles; chmod 755 ..; chown -R 54321:54321 . ../own-cache");

    let mut build = Command::new(project.outside("hermetic"));
    build
        .args(["build", "--runtime", "native", "--offline", "--cache-dir", "../own-cache"])
        .current_dir(&project.dir);
    build.env("HERMETIC_CONFIG", project.outside("config.toml"));
    let user = ["setpriv", "--reuid", "54321", "--regid", "54321", "--groups", "54322,54323"];
    wrapped(&user, "exec \"$@\"", &build).succeeds();
    assert_eq!(project.read("hermetic-out/it/seen"), first);
    assert_eq!(fs::read_dir(project.outside("own-cache/v1/tmp")).unwrap().count(), 0);
}
