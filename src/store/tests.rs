//! What the store does about damage, and what gc may take.

use std::fs;
use std::time::Duration;

use super::*;
use crate::base::{Cause, Digest};

#[test]
fn a_damaged_blob_is_never_given_out_and_makes_the_store_hash_the_others() {
    let temp = tempfile::tempdir().unwrap();
    let store = Store::quiet(temp.path());
    let [first, second] = [b"one", b"two"].map(|bytes| store.put_bytes(bytes).unwrap());
    [first, second].iter().for_each(|blob| fs::write(store.blob_path(blob.digest), "bad").unwrap());
    assert!(store.has(second), "only its size has been looked at");
    assert_eq!(store.read_blob(first.digest).unwrap_err().cause, Cause::CacheDamage);
    assert!(!store.has(first) && !store.has(second));
}

#[test]
fn gc_takes_every_cached_area_but_not_what_another_user_has_marked() {
    let temp = tempfile::tempdir().unwrap();
    let cx = Context::quiet(&Store::quiet(temp.path()), true);
    let entry = |area| match area {
        Area::Blobs => cx.store.blob_path(Digest::of("")),
        _ => cx.store.entry(area, Digest::of("")),
    };
    Area::ALL.iter().for_each(|&area| cx.store.write(&entry(area), b"content").unwrap());
    let cached_after_gc = || {
        // What changed in the clock tick in which gc starts is spared.
        std::thread::sleep(Duration::from_millis(20));
        gc::collect(&cx, gc::Limit { above: 0, down_to: 0, since: None }).unwrap();
        Vec::from_iter(Area::ALL.iter().filter(|&&area| area.category().is_some() && entry(area).exists()))
    };
    std::thread::sleep(Duration::from_millis(20));
    let other = Store::quiet(temp.path());
    other.mark_used(&entry(Area::Roots));
    assert_eq!(cached_after_gc(), [&Area::Roots]);
    drop(other);
    assert!(cached_after_gc().is_empty() && entry(Area::EngineLeases).exists());
}
