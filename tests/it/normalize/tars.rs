//! Tars in every dialect and compression, and plain gzip.

use super::{build, same_either_way};
use crate::harness::need;

const TREE: &str = r#"
long=$(printf 'n%.0s' $(seq 90))
mkdir -p t/empty t/sub; seq 90000 > 't/sub/a b é'; echo latin > "t/$(printf 'caf\351')"
echo 'echo ran' > t/run; chmod +x t/run; ln -s run t/link; ln t/run t/a-twin; ln t/run t/sub/z-twin
pack() { age t; list t | tar -c --no-recursion --owner=$OWNER --group=$OWNER --numeric-owner -T - "$@"; }
"#;

/// Unpacks each tar, and compares it with the tree.
const CHECK: &str = r#"
umask 022
for tar in out/*; do
    rm -rf x; mkdir x; tar -xf $tar -C x --warning=no-unknown-keyword 2> errors
    diff errors /dev/null; diff -r --no-dereference work/t x/t
    test "$(stat -c '%a %h %Y' x/t/run)" = '755 3 946684800'
done
"#;

#[apply(test!)]
fn every_compression() {
    need(&["tar", "gzip", "bzip2", "xz", "zstd"]);
    let script = r#"
        pack --format=v7 -f ../in/v7.tar; pack -f t.tar
        gzip -$THREADS -c t.tar > ../in/t.tgz; bzip2 -$THREADS -c t.tar > ../in/t.tar.bz2
        xz -0 -T$THREADS -c t.tar > ../in/t.tar.xz; zstd -qT$THREADS -c t.tar > ../in/t.tar.zst
    "#;
    same_either_way(&[TREE, script].concat()).sh(CHECK);
}

#[apply(test!)]
fn long_names_and_sparse_files_in_every_dialect() {
    need(&["tar", "python3"]);
    let script = r#"
        mkdir t/$long; echo split > t/$long/$long
        mkdir -p t/$long/é/$long; echo deep > t/$long/é/$long/$long; ln -s $long/$long t/far
        ln t/$long/$long t/near; truncate -s 40M t/holes
        for n in $(seq 30); do echo $n | dd of=t/holes bs=1M seek=$n conv=notrunc status=none; done
        pack -S --format=gnu -f ../in/gnu.tar
        for v in 0.0 0.1 1.0; do pack -S --sparse-version=$v --format=pax -f ../in/pax-$v.tar; done
        python3 -m tarfile -c ../in/python.tar t
    "#;
    let project = same_either_way(&[TREE, script].concat());
    project.sh(CHECK);
    project.sh("for tar in gnu pax-1.0; do
            test $(wc -c < out/$tar.tar) -lt 2000000; python3 -m tarfile -e out/$tar.tar $tar; cmp work/t/holes $tar/t/holes
        done");
}

#[apply(test!)]
fn what_has_a_meaning_is_kept() {
    need(&["tar", "git"]);
    let (project, output) = build(
        r#"
        mkdir tmp real; chmod 1777 tmp; touch suid plain a; chmod 4750 suid; chmod 400 plain
        tar -cf ../in/modes.tar --owner=www:33 --group=www:33 tmp suid plain
        tar -cf ../in/attributes.tar --format=pax --pax-option=SCHILY.xattr.user.note:=kept a
        echo old > b; tar -cf ../in/twice.tar b a; echo new > b; tar -rf ../in/twice.tar b
        ln -s real link; touch real/file; tar -cf ../in/through.tar --no-recursion real link link/file
        git init -q; git add a b; git commit -qm one; git archive -o ../in/git.tar HEAD
        "#,
    );
    output.succeeds();
    project
        .sh("tar -tvf out/modes.tar | awk '{print $1, $2, $6}'")
        .prints("-r-------- www/www plain\n-rwsr-x--- www/www suid\ndrwxrwxrwt www/www tmp/\n");
    project.sh("grep -a SCHILY.xattr.user.note=kept out/attributes.tar");
    project.sh("tar -tf out/twice.tar; tar -xOf out/twice.tar b").prints("a\nb\nb\nold\nnew\n");
    project.sh("tar -tf out/through.tar").prints("real/\nlink\nlink/file\n");
    project.sh("test $(git get-tar-commit-id < out/git.tar) = $(git -C work rev-parse HEAD)");
}

#[apply(test!)]
fn plain_gzip_loses_only_its_times() {
    need(&["gzip"]);
    let project =
        same_either_way("seq 999 > a; echo b > b; age .; gzip -9c a > ../in/a.gz; gzip -c a b > ../in/ab.gz");
    project.sh("cat work/a work/a work/b > all; gzip -dc out/a.gz out/ab.gz | cmp - all");
    project.sh("test $(cmp -l in/a.gz out/a.gz | wc -l) -le 4");
}

#[apply(test!)]
fn archives_inside_archives() {
    need(&["tar", "gzip", "zip", "unzip", "ar"]);
    let project = same_either_way(
        "echo core > core; age .; ar qcU lib.a core; age .; tar -czf inner.tgz lib.a; age .
        zip -q middle.zip inner.tgz; age .; tar -czf ../in/outer.tgz middle.zip",
    );
    project.sh("tar -xf out/outer.tgz; unzip -q middle.zip; tar -xf inner.tgz; ar p lib.a").prints("core");
}
