//! `hermetic cache verify` and `evict`.

use super::blob;
use crate::shared_cache::runner::{Runner, sha256};

#[apply(test!)]
fn damage_is_named_removed_and_made_anew() {
    let runner = Runner::new("sound");
    let built = runner.build(&[]);
    let receipt = runner.receipt();
    runner.hermetic(&["cache", "verify"]).succeeds().prints("3 results");

    let [lib, a, b] = ["lib", "app/a", "app/b"].map(|name| built.key(name));
    runner.write(&blob(&sha256("sound")), "SOUND").sh(&format!("cd ../cache/v1/results; cp {a} {b}"));
    let found =
        runner.hermetic(&["cache", "verify"]).exits(3).prints(&sha256("sound")).prints(&lib).prints(&b);
    assert!(!found.stdout.contains(&a));
    runner.hermetic(&["cache", "verify"]).succeeds();
    runner.build(&[]).is("built cached built");
    assert_eq!(runner.receipt(), receipt);
}

#[apply(test!)]
fn evict_forgets_only_what_is_named() {
    let runner = Runner::new("w");
    let key = runner.build(&[]).job("lib")["key"].as_str().unwrap().to_owned();
    runner.hermetic(&["cache", "evict", "app/b"]).succeeds().prints("app/b: evicted here");
    runner.build(&[]).is("cached cached built");
    runner.hermetic(&["cache", "evict", &key]).succeeds().prints("evicted here");
    runner.hermetic(&["cache", "evict", "app"]).exits(2).says("name the key itself");
    runner.hermetic(&["cache", "evict", "lob"]).exits(2).says("`lib`");
    runner.build(&[]).is("built cached cached");
}
