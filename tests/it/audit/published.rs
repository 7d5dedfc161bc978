//! Releases as people download them, and checkouts as git makes them.

use super::{UPPER, attest, built, hermetic, unbuilt};
use crate::harness::need;

const LIBRARY: &str = "run = 'mkdir -p made/lib; cd made; echo 1 > app; chmod +x app; echo 2 > lib/a.so.1; ln -s a.so.1 lib/a.so'";

#[apply(test!)]
fn a_flat_folder_verifies_and_every_change_to_it_fails() {
    let project = built(LIBRARY);
    attest(&project, "a", "");
    hermetic(&project, "sbom -o ../bom.json").succeeds();
    let download = |change: &str| {
        project.sh(&format!(
            "rm -rf ../page; mkdir ../page; cd hermetic-out
            cp receipt.json SHA256SUMS main/made/app main/made/lib/a.so.1 ../../*.json ../../page; cd ../../page
            chmod -x app; echo signature > SHA256SUMS.asc; {change}"
        ));
        hermetic(&project, "verify ../page --rebuild")
    };
    download(":").succeeds().prints("not checked: SHA256SUMS.asc\n").prints("not checked: bom.json\n");
    download("cp a.so.1 a.so; sha256sum -b app a.so.1 receipt.json > SHA256SUMS").succeeds();
    download("sha256sum bom.json >> SHA256SUMS; rm bom.json").succeeds().prints("not checked: bom.json\n");
    download("ln -s a.so.1 a.so").succeeds();
    for (change, cause) in [
        ("echo 3 > app", "changed: main/made/app"),
        ("rm app", "missing: main/made/app"),
        ("cp app a.so", "changed: main/made/lib/a.so"),
        ("ln -s app a.so", "changed: main/made/lib/a.so"),
        ("cp app install.sh", "extra: install.sh"),
        ("cp bom.json run.sh", "extra: run.sh"),
        ("sha256sum app > SHA256SUMS", "lacks the receipt's line for \"main/made/lib/a.so.1\""),
    ] {
        download(change).exits(3).says(cause);
    }
    hermetic(&project, "build --collect ../collected").succeeds();
    project.sh("cp hermetic-out/receipt.json ../collected");
    hermetic(&project, "bundle ../collected -o ../b.tar").succeeds();
    hermetic(&project, "verify --bundle ../b.tar").succeeds();
}

#[apply(test!)]
fn sums_count_by_their_lines_and_not_by_how_they_were_saved() {
    let project = built(LIBRARY);
    let sums = project.read("hermetic-out/SHA256SUMS");
    let saved = |text: String| hermetic(project.write("hermetic-out/SHA256SUMS", text), "verify");
    saved(format!("\u{feff}{}", sums.replace('\n', "\r\n"))).succeeds();
    saved(sums.trim_end().replace("  ", " *./")).succeeds();
    saved(
        sums.lines()
            .rev()
            .map(|line| format!("SHA256 ({}) = {}\n\n", &line[66..], line[..64].to_uppercase()))
            .collect(),
    )
    .succeeds();
    saved(format!("{sums}{}  main/made/app\n", "0".repeat(64)))
        .exits(3)
        .says("line 3 gives \"main/made/app\" a hash");
    saved(format!("{sums}<html>\n")).exits(3).says("line 3 is not a SHA-256 and a name");
}

#[apply(test!)]
fn line_ends_and_gits_archives_are_named_as_the_cause() {
    need(&["git"]);
    let project = unbuilt(UPPER);
    project.write("sub/.gitattributes", "*.id export-subst\ndocs export-ignore\n");
    project.write("sub/rev.id", "$Format:%h$").write("sub/docs/page", "text");
    project.sh("git init -q; git add .; git commit -qm one; git clone -q -c core.autocrlf=true . ../clone
        mkdir ../archive; git archive HEAD | tar -xC ../archive");
    let check = |source: &str, release: &str| {
        hermetic(&project, &format!("-C ../{source} verify ../{release}/hermetic-out --source --strict"))
    };
    for source in ["project", "clone", "archive"] {
        hermetic(&project, &format!("-C ../{source} build")).succeeds();
    }
    check("clone", "project").exits(3).says("CRLF here, LF in the build");
    check("project", "clone").exits(3).says("LF here, CRLF in the build");
    for (source, release) in [("archive", "project"), ("project", "archive")] {
        check(source, release).exits(3).says("it has `export-subst`").says("`export-ignore` keeps");
    }
    project.write("a.txt", "other\r\n");
    assert!(!check("project", "project").exits(3).stderr.contains("line ends"));
}
