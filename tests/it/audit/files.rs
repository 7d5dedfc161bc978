//! `verify` with no flag: the files against their receipt.

use serde_json::json;

use super::{COPY, MADE, RECEIPT, built, edit_json, flip, hermetic, unbuilt};

#[apply(test!)]
fn intact_files_pass_anywhere_with_no_project_and_no_cache() {
    let project = built(COPY);
    project.sh("mv hermetic-out '../dé ja'; rm -r ../cache hermetic.toml");
    for args in
        [&["verify", "../dé ja"][..], &["verify", "../dé ja/receipt.json"], &["-C", "../dé ja", "verify"]]
    {
        project.hermetic(args).succeeds().prints("verified: files intact (1 artifact)");
    }
    assert!(!project.cache.exists());
    project.sh(
        r"cd ../d*a; printf '\357\273\277' > bom; sed 's/$/\r/' receipt.json >> bom; mv bom receipt.json",
    );
    project.hermetic(&["verify", "../dé ja"]).succeeds();
}

#[apply(test!)]
fn changed_missing_and_extra_files_are_each_named() {
    let project = built("run = 'mkdir made; cd made; for f in a b c d; do echo $f > $f; done; ln -s a l'");
    project.sh("cd hermetic-out/main/made; touch -r a ../../../stamp; cp d ../../../d; ln -sf ../../../d d");
    flip(&project.path("hermetic-out/main/made/a"), 0);
    project
        .sh("cd hermetic-out/main/made; touch -r ../../../stamp a; rm b; chmod +x c; ln -sf c l; touch new");

    let report = hermetic(&project, "verify --json").exits(3).says("changed: main/made/a").json();
    let problems = report["problems"].as_array().unwrap().iter();
    let found: Vec<_> = problems.map(|problem| json!([problem["kind"], problem["path"]])).collect();
    let expected =
        ["changed a", "missing b", "changed c", "changed d", "changed l", "extra new"].map(|line| {
            line.split_once(' ').map(|(kind, name)| json!([kind, format!("main/made/{name}")])).unwrap()
        });
    assert_eq!(found, expected);
    assert_eq!((&report["ok"], &report["level"]), (&json!(false), &json!(null)));
}

#[apply(test!)]
fn odd_names_survive_sha256sum_and_stay_text() {
    let project = built(
        r#"run = 'mkdir made; cd made; for f in "$(printf "a\nverified")" "b\\n" " c  é"; do echo x > "$f"; done'"#,
    );
    assert_eq!(
        project.sh("cd hermetic-out; sha256sum --strict -c SHA256SUMS").stdout.matches(": OK").count(),
        3
    );
    hermetic(&project, "verify").succeeds().prints("3 artifacts");
    project.write("hermetic-out/main/made/a\nverified", "y\n");
    hermetic(&project, "verify").exits(3).says(r"changed: main/made/a\nverified");
}

#[apply(test!)]
fn a_receipt_that_is_empty_or_unsound_is_refused() {
    let project = built(COPY);
    let whole = project.read(RECEIPT);
    for (field, value, code, cause) in [
        ("/jobs", json!([]), 3, "lists no job"),
        ("/jobs/0/artifacts", json!([]), 3, "lists no artifact"),
        ("/jobs/0/action/run", json!("other"), 3, "does not have the id that it claims"),
        ("/jobs/0/artifacts/0/path", json!("main/../../a.txt"), 2, "contains `..`"),
        ("/jobs/0/artifacts/0/path", json!("/main/made"), 2, "is absolute"),
        ("/jobs/0/artifacts/0/path", json!("other/made"), 2, "outside its job's folder"),
        ("/version", json!(2), 2, "upgrade hermetic"),
    ] {
        project.write(RECEIPT, &whole);
        edit_json(&project, RECEIPT, |receipt| *receipt.pointer_mut(field).unwrap() = value);
        hermetic(&project, "verify").exits(code).says(cause);
    }
    for text in ["", "{}", &whole[..whole.len() / 2]] {
        project.write(RECEIPT, text);
        assert_eq!(hermetic(&project, "verify --json").exits(2).says("not a receipt").json()["ok"], false);
    }
    project.sh(&format!("truncate -s 1T {RECEIPT}"));
    hermetic(&project, "verify").exits(2).says("limit of 512 MiB");
}

#[apply(test!)]
fn one_file_is_found_by_content_unless_it_has_another_artifacts_name() {
    let project = built("run = 'mkdir made; echo 1 > made/debug; echo 2 > made/release'");
    project.sh("cp hermetic-out/main/made/debug ../renamed; cp ../renamed ../release; echo 3 > ../other");
    hermetic(&project, "verify --artifact ../renamed").succeeds().prints("the file is main/made/debug");
    hermetic(&project, "verify --artifact ../release").exits(3).says("changed: ../release");
    hermetic(&project, "verify --artifact ../other").exits(3).says("no artifact of the receipt");
}

#[apply(test!)]
fn strict_needs_the_source_and_builds_nothing() {
    let project = unbuilt(COPY);
    hermetic(&project, "verify --strict").exits(2).says("need --source");
    assert!(!project.path(MADE).exists());
}
