//! Files that must not change, and the notice that says why.

use super::build;
use crate::harness::need;

#[apply(test!)]
fn signed_damaged_and_look_alike_files_pass_with_a_notice() {
    need(&["zip", "tar", "gzip", "ar", "python3"]);
    let (project, output) = build(
        r#"
        mkdir META-INF p.dist-info; seq 999 > a; touch META-INF/KEY.SF p.dist-info/RECORD.jws _gpgorigin
        zip -q z.zip a; tar -cf t.tar a; cd ../in; w=../work
        (cd $w; zip -q ../in/signed.jar a META-INF/*; zip -q ../in/signed.whl a p.dist-info/*)
        ar qcU signed.deb $w/a $w/_gpgorigin
        python3 -c 'if 1:
            data = open("../work/z.zip", "rb").read()
            at = data.rindex(b"PK\1\2")
            moved = data[at:-6] + (at + 48).to_bytes(4, "little") + data[-2:]
            open("signed.apk", "wb").write(data[:at] + bytes(32) + b"APK Sig Block 42" + moved)
            open("flipped.zip", "wb").write(data[:200] + bytes([data[200] ^ 1]) + data[201:])'
        gzip -c $w/t.tar > detached.tgz; echo signature > detached.tgz.asc
        (cd $w; zip -qP secret ../in/secret.zip a)
        head -c 300 detached.tgz > short.tar.gz; cat $w/t.tar $w/t.tar > joined.tar
        printf 'PK\3\4 is how it starts' > look-alike; echo '<html>' > page.zip
        "#,
    );
    let mut output = output.succeeds();
    project.sh("diff -r in out/");
    for (name, reason) in [
        ("signed.jar", "it is signed"),
        ("signed.whl", "it is signed"),
        ("signed.deb", "it is signed"),
        ("signed.apk", "it is signed"),
        ("detached.tgz", "`out/detached.tgz.asc` signs it"),
        ("secret.zip", "it is encrypted"),
        ("flipped.zip", "it is not a valid zip file"),
        ("short.tar.gz", "it is not a valid gz file"),
        ("joined.tar", "other data follows its last member"),
        ("look-alike", "it is not a valid zip file"),
        ("page.zip", "it is not a valid zip file"),
    ] {
        output = output.says(&format!("`out/{name}` was left as it is, because {reason}"));
    }
}

#[apply(test!)]
fn a_signed_member_stays_while_its_archive_is_rewritten() {
    need(&["tar", "gzip"]);
    let (project, output) =
        build(r#"n=$(printf 'a\033b'); touch $n $n.gz.sig; gzip $n; tar -cf ../in/t.tar *"#);
    output.succeeds().says(r"`out/t.tar!/a\u{1b}b.gz` was left as it is");
    project
        .sh("if cmp -s in/t.tar out/t.tar; then exit 1; fi; mkdir x; tar -xf out/t.tar -C x; diff -r work x");
}

#[apply(test!)]
fn a_step_can_switch_it_off() {
    need(&["tar"]);
    let (project, output) = build("touch a; tar -cf ../in/t.tar a");
    output.succeeds();
    assert_ne!(project.sh("cksum < in/t.tar").stdout, project.sh("cksum < out/t.tar").stdout);
    project.write("hermetic.toml", project.read("hermetic.toml") + "normalize = false\n");
    project.hermetic(&["build"]).succeeds();
    project.sh("cmp in/t.tar out/t.tar");
}
