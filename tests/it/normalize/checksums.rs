//! Checksums that a rewrite would make stale.

use super::build;
use crate::fixture::Project;
use crate::harness::need;

const ARCHIVE: &str = "echo a > a; tar -czf a.tgz a\n";

#[apply(test!)]
fn a_checksum_in_another_output_fails_the_step() {
    need(&["tar", "gzip", "openssl", "zip"]);
    for (script, holder, algorithm) in [
        ("sha256sum a.tgz > ../in/sums", "sums", "SHA-256"),
        ("md5sum --tag a.tgz | tr a-f A-F > ../in/sums", "sums", "MD5"),
        // Across the boundary between two reads.
        ("(head -c 65500 /dev/zero; sha1sum a.tgz) > ../in/program", "program", "SHA-1"),
        (r#"echo "\"sha512-$(openssl sha512 -binary a.tgz | base64 -w0)\"" > ../in/lock"#, "lock", "SHA-512"),
        ("sha256sum a.tgz > sums; zip -q ../in/b.zip sums", "b.zip!/sums", "SHA-256"),
    ] {
        let (_, output) = build(&format!("{ARCHIVE}{script}; cp a.tgz ../in"));
        let cause = format!("`out/{holder}` holds the {algorithm} checksum that `out/a.tgz` had before");
        output.exits(1).says(&cause).says("normalize = false");
    }
}

#[apply(test!)]
fn an_initramfs_beside_its_sums_and_a_debian_upload_stay_as_they_are() {
    need(&["tar", "gzip", "cpio"]);
    let initramfs = "echo a > a; echo a | cpio --quiet -o -H newc | gzip > a.tgz\n";
    for (archive, list) in [(initramfs, "sums"), (ARCHIVE, "a_1_amd64.changes")] {
        let (project, output) = build(&format!("{archive}sha256sum a.tgz > ../in/{list}; cp a.tgz ../in"));
        output.succeeds().says(&format!("`out/a.tgz` was left as it is, because `out/{list}` holds"));
        project.sh(&format!("cd out; sha256sum -c {list}"));
    }
}

#[apply(test!)]
fn so_does_the_checksum_of_a_member() {
    need(&["tar", "gzip"]);
    let (_, output) = build(&format!("{ARCHIVE}sha256sum a.tgz > ../in/sums; tar -cf ../in/b.tar a.tgz"));
    output.exits(1).says("checksum that `out/b.tar!/a.tgz` had before");
}

#[apply(test!)]
fn a_checksum_in_the_same_archive_pins_the_member() {
    need(&["tar", "gzip"]);
    let (project, output) =
        build(&format!("{ARCHIVE}sha256sum a.tgz > sums; tar -cf ../in/b.tar sums a.tgz"));
    output
        .succeeds()
        .says("`out/b.tar!/a.tgz` was left as it is, because `out/b.tar!/sums` holds its SHA-256");
    project.sh("tar -xvf out/b.tar; sha256sum -c sums").prints("a.tgz\nsums\n");
}

#[apply(test!)]
fn a_later_step_can_hold_the_checksum() {
    let project = Project::new(
        r#"lock = "shell.lock"
[step.pack]
run = "echo a > a; sha256sum a > a.sum; tar -czf a.tgz a"
outputs = ["a.tgz", "a.sum"]
[step.release]
needs = ["pack"]
run = "cp /in/pack/a.tgz .; sha256sum a.tgz > sums"
outputs = ["a.tgz", "sums"]
"#,
    );
    project.hermetic(&["build"]).succeeds();
    project.sh("cd hermetic-out/release; sha256sum -c sums");
}
