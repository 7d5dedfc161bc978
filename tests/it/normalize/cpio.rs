//! cpio archives, and the initramfs images that are made of them.

use super::{build, built, same_either_way};
use crate::harness::need;

const TREE: &str = r#"
mkdir -p t/empty t/sub; seq 9000 > 't/sub/a b é'; echo 'echo ran' > t/run; chmod +x t/run; mkfifo -m 644 t/pipe
ln -s run t/link; ln t/run t/a-twin; ln t/run t/sub/z-twin; touch t/none; ln t/none t/nothing
cp t/run t/copy; ln t/copy outside; age t; gzip -c t/run > t/run.gz; ln t/run.gz t/twin.gz
pack() { age t; list t | cpio --quiet -o -R $OWNER:$OWNER "$@"; }
"#;

#[apply(test!)]
fn every_dialect_keeps_its_content_and_hard_links() {
    need(&["cpio", "bsdtar", "gzip", "xz", "zstd"]);
    let script = r#"
        for format in newc crc odc; do pack -H $format > ../in/$format; done
        for z in gzip xz zstd; do $z -$THREADS < ../in/newc > ../in/newc.$z; done
        list t | bsdtar -cnf ../in/libarchive --format=newc --uid $OWNER --gid $OWNER -T -
    "#;
    same_either_way(&[TREE, script].concat()).sh(r#"
        umask 022
        check() {
            diff errors /dev/null; diff -r --no-dereference -x pipe -x '*.gz' ../work/t t; test -p t/pipe
            test "$(stat -c '%a %h %Y' t/run)" = '755 3 946684800'; test t/run -ef t/sub/z-twin
            test t/none -ef t/nothing; test $(stat -c %h t/copy) = 1; gzip -dc t/twin.gz | cmp - t/run; rm -r t
        }
        mkdir x; cd x
        for archive in newc crc odc libarchive; do cpio --quiet -im < ../out/$archive 2> errors; check; done
        for archive in ../out/*; do bsdtar -xf $archive 2> errors; check; done
    "#);
}

#[apply(test!)]
fn each_part_of_an_initramfs_is_normalised_in_its_place() {
    need(&["cpio", "gzip", "xz", "zstd", "unmkinitramfs", "python3"]);
    let project = same_either_way(
        r#"
        part() { rm -rf p; mkdir p; echo $1 > p/$1; echo $1 > p/same; age p; (cd p; list . | cpio --quiet -o -H newc -R $OWNER:$OWNER); }
        (part microcode; part main | zstd -$THREADS) > ../in/early
        (part one | gzip -$THREADS; part two | gzip -$THREADS) > ../in/twice
        (part one | xz -$THREADS; part two | gzip -$THREADS) > ../in/mixed; truncate -s %4 ../in/mixed; part three >> ../in/mixed
        "#,
    );
    project.sh("unmkinitramfs out/early x; cat x/early/same x/main/same").prints("microcode\nmain\n");
    project
        .sh("gzip -dc out/twice > both; (for part in 1 2; do cpio --quiet -i --to-stdout same; done) < both")
        .prints("one\ntwo\n");
    project
        .sh(r#"python3 -c 'if 1:
        import lzma, zlib
        whole = rest = open("out/mixed", "rb").read()
        for name, decoder in (b"one", lzma.LZMADecompressor()), (b"two", zlib.decompressobj(31)):
            assert name in decoder.decompress(rest)
            rest = decoder.unused_data
        rest = rest.lstrip(b"\0")
        assert (len(whole) - len(rest)) % 4 == 0
        open("last", "wb").write(rest)'; cpio -i --to-stdout same < last"#)
        .prints("three\n");
}

#[apply(test!)]
fn a_device_keeps_its_numbers_and_an_update_its_order() {
    need(&["cpio", "fakeroot"]);
    let project = built(
        "fakeroot sh -ec 'mknod console c 5 1; for f in newc odc; do echo console | cpio -o -H $f > ../in/$f; done'
        touch sw-description b a; printf '%s\n' sw-description b a | cpio -o -H crc > ../in/update.swu",
    );
    for format in ["newc", "odc"] {
        project.sh(&format!("cpio -tv < out/{format} | xargs")).prints("5, 1 Jan 1 2000 console");
    }
    project.sh("cpio -t < out/update.swu").prints("sw-description\nb\na\n");
}

#[apply(test!)]
fn what_is_damaged_or_has_more_after_it_is_left() {
    need(&["cpio"]);
    let (project, output) = build(
        "echo text > a; echo a | cpio -o -H crc > good; sed s/text/test/ good > ../in/flipped
        (cat good; echo '#BOOTCONFIG') > ../in/more",
    );
    output
        .succeeds()
        .says("`out/flipped` was left as it is, because it is not a valid cpio file")
        .says("`out/more` was left as it is, because other data follows its last member");
    project.sh("diff -r in out/");
}

#[apply(test!)]
fn an_rpm_still_verifies() {
    need(&["rpmbuild", "rpm", "tar"]);
    let project = built(
        r#"
        printf '%s\n' 'Name: p' 'Version: 1' 'Release: 1' 'Summary: s' 'License: MIT' 'BuildArch: noarch' %description d \
            %install 'mkdir %{buildroot}/etc; echo key > %{buildroot}/etc/key' %files '%attr(600,-,-) /etc/key' > p.spec
        rpmbuild --quiet --define "_topdir $PWD" -bb p.spec; cp RPMS/noarch/*.rpm ../in/p.rpm
        tar -czf ../in/all.tgz -C ../in p.rpm
        "#,
    );
    project.sh("tar -xf out/all.tgz; cmp p.rpm in/p.rpm; rpm --dbpath $PWD/db -K p.rpm out/p.rpm");
    project.sh("rpm --dbpath $PWD/db -qlvp out/p.rpm").prints("-rw-------");
}
