//! A cache folder that a CI service has archived, and unpacked elsewhere for another user.

use std::fs;

use super::independent;
use crate::fixture::BINARY;
use crate::harness::need;
use crate::shared_cache::runner::MANIFEST;

/// What it sees of the toolchain is in its output.
const LOOK: &str = r#"[step.look]
inputs = ["word"]
run = "stat -Lc '%n %a %Y' /opt/base/bin /opt/base/bin/bash /etc/passwd /src/word >seen"
outputs = ["seen"]
"#;

#[apply(test!)]
fn it_gives_hits_and_the_same_toolchain_wherever_it_is_unpacked() {
    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        need(&["setpriv"]);
    }
    let first = independent("w");
    first.write("hermetic.toml", format!("{MANIFEST}{LOOK}"));
    first.build(&["--offline"]);
    let receipt = first.receipt();
    fs::copy(BINARY, first.outside("hermetic")).unwrap();
    first.sh(
        "rm -r hermetic-out; cd ..; tar cf all.tar project cache; rm -r cache; chmod a+rx . all.tar hermetic",
    );

    let user = if is_root { "setpriv --reuid 54321 --regid 54321 --clear-groups" } else { "" };
    let build = "../../hermetic build --offline --json --runtime native --cache-dir ../cache";
    // The first keeps all that can be kept. The second loses modes and times, as some archivers do.
    for (name, unpack, assembles) in [("kept é", "xpf", false), ("lossy", "xmf", true)] {
        let run = |script: &str| {
            first.write("../script", format!("umask 077; cd '../{name}'; {script}"));
            first.sh(&format!(
                "mkdir -p -m 777 '../{name}'; HERMETIC_CONFIG=/dev/null {user} sh -es <../script"
            ))
        };
        let hits = run(&format!("tar {unpack} ../all.tar --no-same-owner; cd project; {build}")).json();
        assert!(hits["jobs"].as_array().unwrap().iter().all(|job| job["status"] == "cached"), "{hits}");
        let root = || run("stat -c '%i %w' cache/v1/roots/*").stdout;
        let unpacked = root();
        run(&format!("cd project; {build} --no-cache"));
        assert_eq!(first.read(&format!("../{name}/project/hermetic-out/receipt.json")), receipt);
        assert_eq!(root() != unpacked, assembles);
        run(
            "../hermetic cache verify --cache-dir cache; ../hermetic cache gc --max-size 0 --cache-dir cache",
        );
    }
}
