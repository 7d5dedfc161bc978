//! Comparing two builds by their receipts.

use crate::fixture::Project;

/// A project built into `../a`, then edited and built into `../b`.
fn built_twice() -> Project {
    let manifest = |word: &str| {
        format!(
            "lock = 'shell.lock'\n[step.same]\nrun = 'echo > out'\noutputs = ['out']\ninputs = ['fixed']\n\
             [step.pack]\nrun = 'tar czf out.tar.gz note'\noutputs = ['out.tar.gz']\nenv = {{ WORD = '{word}' }}\n"
        )
    };
    let project = Project::new(&manifest("old"));
    project
        .write("fixed", "")
        .write("note", "in /first/folder\n")
        .hermetic(&["build", "--out", "../a"])
        .succeeds();
    project.write("hermetic.toml", manifest("new")).write("note", "in /second/folder\n");
    project.hermetic(&["build", "--out", "../b"]).succeeds();
    project
}

#[apply(test!)]
fn names_the_inputs_and_descends_into_artifacts_whose_hash_holds() {
    let project = built_twice();
    let diff = |cache: &str| {
        let cache = if cache.is_empty() { project.cache.clone() } else { project.outside(cache) };
        let args = ["diff", "../a/receipt.json", "../b/receipt.json", "--report", "../r.html", "--cache-dir"];
        project.hermetic(&[&args[..], &[cache.to_str().unwrap()]].concat()).exits(3)
    };
    let inside = "path: pack > out.tar.gz > note > line 1\n  - in /first/folder\n  + in /second/folder\n";
    diff("empty").prints("content: pack > (inputs) > variable WORD\n  - old\n  + new\n").prints(inside);
    assert!(project.read("../r.html").contains("same</th><td><span class=\"tag good\">same"));

    let size = project.outside("b/pack/out.tar.gz").metadata().unwrap().len();
    project.write("../b/pack/out.tar.gz", vec![b'x'; size as usize]);
    diff("empty").prints("pack > out.tar.gz > digest (no intact copy of B is at hand)");
    diff("").prints(inside);
}

#[apply(test!)]
fn receipts_are_the_same_only_if_their_bytes_are() {
    let project = built_twice();
    project.hermetic(&["diff", "../a/receipt.json", "../a/receipt.json"]).succeeds();
    let receipt = project.read("../a/receipt.json");
    project
        .write("../spaced.json", format!("{receipt}\n"))
        .write("../forged.json", receipt.replace("old", "odd"));
    project.hermetic(&["diff", "../a/receipt.json", "../spaced.json"]).exits(3);
    let forged = project.hermetic(&["diff", "../a/receipt.json", "../forged.json"]).exits(3);
    forged.says("does not have the id that it claims").prints("\"odd\"");
}

#[apply(test!)]
fn equal_receipts_are_the_same_only_as_far_as_their_files_were_read() {
    let project = built_twice();
    let diff =
        || project.hermetic(&["diff", "../a/receipt.json", "../c/receipt.json", "--report", "../r.html"]);
    project.sh("cp -R ../a ../c");
    assert_eq!(diff().succeeds().stdout, "the same\n");
    for change in
        ["echo x > ../c/same/out", "chmod +x ../c/same/out", "rm ../c/same/out", "touch ../c/same/more"]
    {
        project.sh(&format!("rm -r ../c; cp -R ../a ../c; {change}"));
        diff().exits(3).prints("what B lists, and what lies beside it");
    }
    project.sh("rm -r ../c/same");
    diff().succeeds().prints("not compared: the files of `same`").prints("the same receipts\n");
    let page = project.read("../r.html");
    assert!(
        page.contains("files not compared")
            && page.contains("same/out</th><td><span class=\"tag warning\">not compared"),
        "{page}"
    );
}
