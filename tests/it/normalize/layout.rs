//! Order, alignment, frames and length, where a reader depends on them.

use super::{build, built, same_either_way};
use crate::harness::need;

#[apply(test!)]
fn a_dump_can_be_restored() {
    need(&["pg_config", "pg_dump", "pg_restore", "unshare"]);
    // PostgreSQL refuses to run as root.
    let project = built(
        r#"
        unshare --map-user=1 --map-group=1 sh -ec '
            PATH=$(pg_config --bindir):$PATH; export PGHOST=$PWD PGUSER=u PGDATABASE=postgres
            initdb -N -A trust -U u db; pg_ctl -w -D db -l log -o "-k $PWD -c listen_addresses=" start
            trap "pg_ctl -D db stop" EXIT
            psql -c "create table t as select 4242 a"; pg_dump -Ft > ../in/db.tar'
        "#,
    );
    project.sh("pg_restore -f - out/db.tar").prints("\n4242\n");
    project.sh("TZ=UTC tar -tvf out/db.tar toc.dat").prints("2000-01-01");
}

#[apply(test!)]
fn packages_that_are_read_as_streams_keep_their_order() {
    need(&["tar"]);
    for names in
        ["./debian-binary ./data ./control", "+CONTENTS +COMMENT bin", "version manifest header data"]
    {
        let project = built(&format!("touch {names}; tar -czf ../in/package {names}"));
        assert_eq!(project.sh("tar -tf out/package | xargs").stdout.trim(), names);
    }
}

#[apply(test!)]
fn an_apk_that_needed_no_padding_stays_aligned() {
    need(&["zip", "unzip", "zipalign"]);
    // Times are in extra fields too, and each stored member happens to start at a multiple of 4.
    let project = same_either_way(
        "umask 022; printf 1234 > zz; echo table > resources.arsc; seq 999 > AndroidManifest.xml; age .
        zip -q -n zz:.arsc a.zip zz resources.arsc AndroidManifest.xml; zipalign -c 4 a.zip; cp a.zip ../in/app",
    );
    project.sh("zipalign -c 4 out/app; unzip -tq out/app; unzip -Z1 out/app").prints("zz\nresources.arsc\n");
}

#[apply(test!)]
fn zstd_keeps_its_frames() {
    need(&["zstd", "pzstd", "tar"]);
    let (project, output) = build(
        r#"
        seq 9999 > a; tar -cf t.tar a; frame() { printf '\136\052\115\030\004\0\0\0SEEK'; }
        (zstd < t.tar; frame) > ../in/last.zst; (frame; zstd < t.tar) > ../in/first.zst; pzstd -q t.tar -o ../in/parallel.zst
        split -b 20k --filter=zstd t.tar > ../in/several.zst; (frame; zstd < a) > ../in/text.zst
        "#,
    );
    let mut output = output.succeeds();
    assert!(!output.stderr.contains("text.zst` was left"), "{}", output.stderr);
    for name in ["last", "first", "parallel", "several"] {
        output = output.says(&format!("`out/{name}.zst` was left as it is, because it has skippable frames"));
    }
    project.sh("diff -r in out/; cd work; echo changed >> a; tar -c a | pzstd -q > ../other.zst");
    project.hermetic(&["diff", "out/parallel.zst", "other.zst"]).prints("changed");
}

#[apply(test!)]
fn a_block_size_or_a_fixed_size_stays() {
    need(&["tar", "bsdtar", "cpio", "gzip", "xz"]);
    let project = same_either_way(
        r#"
        seq 999 > a; age a; pack() { tar -c --owner=$OWNER --group=$OWNER --numeric-owner "$@" a; }
        pack -b 128 > ../in/blocks; pack > ../in/disk; pack -z > ../in/gzip; pack -J > ../in/xz
        echo a | cpio --quiet -o -H newc -R 0:0 > ../in/cpio; truncate -s 32K ../in/disk ../in/gzip ../in/xz ../in/cpio
        bsdtar -cz --uid 0 --gid 0 --numeric-owner -f - a | cat > ../in/tape
        "#,
    );
    project.sh("for f in $(ls in); do test $(wc -c < in/$f) = $(wc -c < out/$f); bsdtar -xOf out/$f | cmp - work/a; done");
}

#[apply(test!)]
fn what_describes_its_own_bytes_is_left() {
    need(&["tar", "gzip", "zip"]);
    let (project, output) = build(
        r#"
        touch .PKGINFO .MTREE .SIGN.key CHECKSUM; seq 999 > a; tar -czf contents.tar.gz a; zip -q z.zip a
        tar -cf ../in/arch .MTREE .PKGINFO a; tar -cf ../in/hex CHECKSUM contents.tar.gz
        tar -cf first .SIGN.key; tar -cf second .PKGINFO; gzip -c first second > ../in/alpine
        (printf '#!/bin/sh\ntail -c %s "$0" | funzip; exit\n' $(wc -c < z.zip); cat z.zip) > ../in/sized
        (printf '#!/bin/sh\nsum=%s\n' $(sha256sum < z.zip | cut -c-64); cat z.zip) > ../in/summed
        "#,
    );
    let mut output = output.succeeds();
    for (name, reason) in [
        ("arch", "its `.MTREE` lists"),
        ("hex", "its `CHECKSUM` covers"),
        ("alpine", "each of its streams signs the next"),
        ("sized", "what comes before its first member may depend on its length"),
        ("summed", "`out/summed` holds its SHA-256"),
    ] {
        output = output.says(&format!("`out/{name}` was left as it is, because {reason}"));
    }
    project.sh("diff -r in out/");
}

#[apply(test!)]
fn a_package_of_archs_is_sorted_only_if_its_description_stays_first() {
    need(&["tar"]);
    let project =
        built("touch .PKGINFO a b; tar -cf ../in/plain .PKGINFO b a; tar -cf ../in/dotted .PKGINFO ./b ./a");
    assert_eq!(
        project.sh("tar -tf out/plain; tar -tf out/dotted").stdout,
        ".PKGINFO\na\nb\n.PKGINFO\n./b\n./a\n"
    );
}

#[apply(test!)]
fn an_image_still_matches_its_digests() {
    need(&["umoci", "skopeo"]);
    let project = built(
        "mkdir files; echo b > files/b; umoci init --layout oci; umoci new --image oci:t
        umoci insert --rootless --image oci:t files /files
        skopeo copy -q oci:oci:t oci-archive:../in/oci.tar; skopeo copy -q oci:oci:t docker-archive:../in/docker.tar",
    );
    project.sh(
        "skopeo copy -q oci-archive:out/oci.tar dir:a; skopeo copy -q docker-archive:out/docker.tar dir:b",
    );
}
