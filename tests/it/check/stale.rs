//! Generated files that are committed, and older in the checkout than what they are made from.

use serde_json::Value;

use super::{each, one_step};

/// The warnings of a project whose `table` holds `committed`, and is dated `age` before its source.
fn warnings(generator: &str, committed: &str, age: &str) -> Value {
    let project = one_step("shell", "make -C sub; cp sub/table out");
    project.write("sub/Makefile", format!("table: source\n\t{generator} < $< > new && mv new $@\n"));
    project.write("sub/source", "new\n").write("sub/table", committed);
    project.sh(&format!("touch -r sub/source -d '{age} ago' sub/table"));
    project.hermetic(&["check", "--json"]).succeeds().json()["jobs"][0]["warnings"].clone()
}

#[apply(test!)]
fn one_that_make_would_change_is_named() {
    let found = warnings("cat", "old\n", "0.01 seconds");
    assert_eq!(each(&found, "kind"), ["stale-file"]);
    assert!(
        each(&found, "message")[0].contains("renew `sub/table`, and the outputs would differ"),
        "{found}"
    );
}

#[apply(test!)]
fn one_that_is_right_or_newer_is_not() {
    assert!(each(&warnings("cat", "new\n", "1 hour"), "kind").is_empty());
    assert!(each(&warnings("cat", "old\n", "-1 hour"), "kind").is_empty());
}

#[apply(test!)]
fn a_missing_generator_matters_unless_the_files_were_cloned_together() {
    let found = warnings("no-such-generator", "old\n", "1 hour");
    assert!(each(&found, "message")[0].contains("`sub/table`, which fails in this toolchain"), "{found}");
    assert!(each(&warnings("no-such-generator", "old\n", "0.01 seconds"), "kind").is_empty());
}
