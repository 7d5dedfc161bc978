//! The same bytes from another path, another cache and another user.

use std::fs;

use crate::fixture::{BINARY, Project, repository};
use crate::harness::{need, need_root};

/// Each build assembles its own toolchain in a cache that holds nothing but the downloads, unless
/// `download` leaves even those to it.
fn root_and_a_user_build_the_same_cuda10(download: bool) {
    need_root("building as two users");
    need(&["setpriv"]);
    let project = Project::example("cuda10");
    let lock = fs::read_to_string(repository("lockfiles/cuda10.lock")).unwrap();
    let mut offline = "";
    if !download {
        project.hermetic(&["fetch"]).succeeds();
        for hash in
            lock.lines().filter_map(|line| line.strip_prefix("sha256 = ")).map(|hash| hash.trim_matches('"'))
        {
            let blob = format!("v1/blobs/{}/{hash}", &hash[..2]);
            let copy = project.outside("user's cache").join(&blob);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(project.cache.join(&blob), copy).unwrap();
        }
        offline = "--offline";
    }
    let root_cache = if download { "../empty" } else { "../cache" };
    project.write("lockfiles/cuda10.lock", lock).sh(&format!(
        r#"export HERMETIC_CONFIG=$PWD/../config.toml; cp {BINARY} ../hermetic; chmod 755 ..; rm ../lockfiles
        (umask 027; cp -R . "../another checkout"); mkdir -p "../user's cache"
        chown -R 54321:54321 "../another checkout" "../user's cache"
        ../hermetic build --lock cuda10.lock --cache-dir {root_cache}
        (cd "../another checkout"; HOME=$PWD/../none setpriv --reuid 54321 --regid 54321 --clear-groups \
            ../hermetic build --lock cuda10.lock --cache-dir "../user's cache" {offline})
        diff -r --exclude observations.json hermetic-out "../another checkout/hermetic-out"
        cd "../another checkout/hermetic-out"; sha256sum -c SHA256SUMS; test -z "$(find . ! -user 54321)""#
    ));
    assert!(project.read("hermetic-out/kernels/saxpy.ptx").contains(".entry saxpy"));
}

#[apply(test!)]
fn from_two_paths_two_caches_and_two_users() {
    root_and_a_user_build_the_same_cuda10(false);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn from_two_empty_caches() {
    root_and_a_user_build_the_same_cuda10(true);
}
