//! Zips, jars and their relatives.

use super::{build, same_either_way};
use crate::harness::need;

#[apply(test!)]
fn a_zip_keeps_its_content_links_comments_and_odd_names() {
    need(&["zip", "unzip", "python3"]);
    let project = same_either_way(
        r#"
        mkdir -p t/empty t/sub; seq 5000 > 't/sub/a b é'; echo latin > "t/$(printf 'caf\351')"
        echo 'echo ran' > t/run; chmod +x t/run; cp t/run t/suid; chmod 4750 t/suid; ln -s run t/link; age t
        list t | zip -qy ../in/plain.zip -@; echo remark | zip -qz ../in/plain.zip
        list t ! -type l | zip -q - -@ | cat > ../in/piped.zip
        list t | zip -qy -fz ../in/forced64.zip -@
        # With bzip2, zip's guess at whether a member is text follows the member before it.
        find t | sort | zip -qy -Z bzip2 ../in/bzip2.zip -@
        "#,
    );
    project.sh(r#"
        umask 022
        for zip in out/*.zip; do unzip -tq $zip; python3 -m zipfile -t $zip; done
        unzip -qK out/plain.zip -d x; diff -r --no-dereference work/t x/t; unzip -z out/plain.zip | grep remark
        test "$(stat -c %a x/t/run x/t/suid x/t/sub x/t/sub/a* | xargs)" = '755 4750 755 644'
        TZ=UTC unzip -Z -T out/plain.zip t/run | grep 20000101.000000
    "#);
}

#[apply(test!)]
fn members_whose_place_has_a_meaning_keep_it() {
    need(&["zip", "unzip", "python3"]);
    let (project, output) = build(
        r#"
        mkdir -p META-INF BOOT-INF/lib; echo application/epub+zip > mimetype
        touch A META-INF/MANIFEST.MF META-INF/LICENSE BOOT-INF/lib/y BOOT-INF/lib/z
        zip -qX0 ../in/book.epub mimetype A
        zip -q ../in/app.jar META-INF/LICENSE BOOT-INF/lib/z BOOT-INF/lib/y META-INF/MANIFEST.MF A META-INF
        python3 -W ignore -c 'if 1:
            import zipfile
            with zipfile.ZipFile("../in/twice.zip", "w") as z:
                for name, text in [("b", "old"), ("a", ""), ("b", "new")]: z.writestr(name, text)
            with zipfile.ZipFile("../in/aligned.zip", "w") as z:
                for name in "ba":
                    info = zipfile.ZipInfo(name, (2020, 1, 1, 0, 0, 0)); info.extra = b"\x35\xd9\x03\0\0\0\0"
                    z.writestr(info, name)'
        "#,
    );
    output.succeeds();
    let names = |file| project.sh(&format!("unzip -Z1 out/{file} | xargs")).stdout;
    assert_eq!(names("book.epub"), "mimetype A\n");
    assert_eq!(
        names("app.jar"),
        "META-INF/ META-INF/MANIFEST.MF A BOOT-INF/lib/z BOOT-INF/lib/y META-INF/LICENSE\n"
    );
    assert_eq!(names("twice.zip"), "a b b\n");
    assert_eq!(names("aligned.zip"), "b a\n");
    project.sh("unzip -p out/twice.zip b").prints("oldnew");
    project.sh("unzip -Z -T out/aligned.zip a").prints("20000101.000000");
    project.sh("test $(wc -c < in/aligned.zip) = $(wc -c < out/aligned.zip)");
}

#[apply(test!)]
fn a_zip_behind_a_script_or_a_program_still_runs() {
    need(&["zip", "unzip", "unzipsfx", "python3"]);
    let project = same_either_way(
        r#"
        mkdir app; echo 'import lib' > app/__main__.py; echo 'print("ran")' > app/lib.py; age app
        python3 -m zipapp app -p '/usr/bin/env python3' -o ../in/tool
        list app -type f | zip -qj z.zip -@
        (echo '#!/usr/bin/env python3'; cat z.zip) > ../in/joined
        cat "$(command -v unzipsfx)" z.zip > ../in/sfx; zip -qA ../in/sfx; chmod +x ../in/*
        "#,
    );
    project.sh("out/tool; out/joined; out/sfx -p lib.py").prints("ran\nran\nprint(\"ran\")");
}

#[apply(test!)]
fn java_runs_a_jar() {
    need(&["jar", "javac", "java"]);
    let project = same_either_way(
        r#"
        echo 'class M { public static void main(String[] a) { System.out.print("ran"); } }' > M.java
        javac M.java; age .; jar cfe ../in/m.jar M $(list M.java M.class)
        "#,
    );
    project.sh("java -jar out/m.jar").prints("ran");
}
