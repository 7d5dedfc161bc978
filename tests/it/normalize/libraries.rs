//! `ar` archives: they must still link or install.

use super::same_either_way;
use crate::harness::need;

/// Both objects define `pick`, so the program's result shows their order.
const OBJECTS: &str = r#"
echo 'int pick(void) { return 0; }' > z_first_with_a_long_name.c; echo 'int pick(void) { return 1; }' > a.c
echo 'int pick(void); int main(void) { return pick(); }' > main.c
cc -c z*.c a.c; age .
"#;

#[apply(test!)]
fn gnu_and_thin_libraries_link() {
    need(&["cc", "ar"]);
    let script = "ar qcsU ../in/gnu.a z*.o a.o; ar qcsUT thin.a z*.o a.o; mv thin.a ../in";
    same_either_way(&[OBJECTS, script].concat())
        .sh("cp out/*.a work; cd work; for library in gnu.a thin.a; do cc main.c $library; ./a.out; done");
}

#[apply(test!)]
fn bsd_and_import_libraries_keep_their_symbols() {
    need(&["cc", "llvm-ar", "llvm-dlltool", "llvm-nm"]);
    // LLVM leaves an import object's time at zero, where Microsoft's tools fill it in.
    let script = r#"
        llvm-ar --format=bsd qcsU ../in/bsd.a z*.o a.o
        printf 'LIBRARY x.dll\nEXPORTS\nentry\n' > x.def; llvm-dlltool -m i386:x86-64 -d x.def -l ../x.lib
        LC_ALL=C sed "s/\x00\x00\xff\xff\x00\x00\x64\x86..../\x00\x00\xff\xff\x00\x00\x64\x86$NUMBER$NUMBER/" \
            ../x.lib > ../in/x.lib
    "#;
    let project = same_either_way(&[OBJECTS, script].concat());
    project
        .sh("cmp x.lib out/x.lib; llvm-nm --print-armap out/bsd.a")
        .prints("pick in z_first_with_a_long_name.o");
}

#[apply(test!)]
fn dpkg_reads_a_package() {
    need(&["dpkg-deb", "md5sum"]);
    let project = same_either_way(
        r#"
        mkdir -p p/DEBIAN p/usr/bin; chmod 755 p/DEBIAN; echo 'echo ran' > p/usr/bin/tool; chmod +x p/usr/bin/tool
        printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' > p/DEBIAN/control
        (cd p; md5sum usr/bin/tool > DEBIAN/md5sums); age p
        for z in gzip xz zstd; do SOURCE_DATE_EPOCH=17000000$NUMBER dpkg-deb --root-owner-group -Z$z -b p ../in/$z.deb; done
        "#,
    );
    project
        .sh("for z in gzip xz zstd; do dpkg-deb -R out/$z.deb $z; (cd $z; md5sum --quiet -c DEBIAN/md5sums; usr/bin/tool); done")
        .prints("ran\nran\nran\n");
}
