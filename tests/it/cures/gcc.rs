//! gcc's dates, LTO's section names and gcov's stamps.

use std::collections::BTreeSet;

use super::{project, report, steady_report};

/// gcc 7 takes its seed before it reads the source, and later ones after.
const LOCKS: [&str; 2] = ["gcc7.lock", "cuda12.lock"];

#[apply(test!)]
fn the_date_survives_a_cleared_environment() {
    let script = r#"echo '__DATE__ __TIME__' > date.c
for language in c c++; do env -i PATH="$PATH" gcc -x $language -E -P date.c; done
env -i PATH="$PATH" SOURCE_DATE_EPOCH=86401 gcc -E -P date.c
(unset SOURCE_DATE_EPOCH; gcc -E -P date.c | grep -c 2009 || :)"#;
    for lock in LOCKS {
        assert_eq!(
            report(&project(lock, "env.SOURCE_DATE_EPOCH = '1234567891'", script)),
            "\"Feb 13 2009\" \"23:31:31\"\n\"Feb 13 2009\" \"23:31:31\"\n\"Jan  2 1970\" \"00:00:01\"\n0\n"
        );
    }
}

/// The objects differ only in a folder, a macro, or a source that was rewritten.
#[apply(test!)]
fn lto_objects_are_steady_and_can_be_joined() {
    let script = r#"mkdir a b
echo 'int NAME(void) { return VALUE; }' | tee f.c a/f.c > b/f.c
echo '#include <stdio.h>
int one(void), two(void), three(void), four(void), five(void);
int main(void) { printf("%d\n", one() + two() + three() + four() + five()); }' > main.c
cc() { env -i PATH="$PATH" gcc -O2 -g -flto "$@"; }
printf '#define NAME one\n#define VALUE 1\n' > a/own.h; printf '#define NAME two\n#define VALUE 20\n' > b/own.h
for folder in a b; do (cd $folder; cc -include own.h -I$(mktemp -d) -g0 -c f.c); done
cc -DNAME=three -DVALUE=300 -c f.c; mv f.o 3.o
echo 'int four(void) { return 4000; }' > f.c; cc -c f.c; mv f.o 4.o
echo 'int five(void) { return 50000; }' > f.c; cc -c f.c; mv f.o 5.o
gcc-ar rcsD all.a a/f.o b/f.o 3.o 4.o 5.o; cc main.c all.a -o archived; ./archived
for object in a/f.o b/f.o 3.o 4.o 5.o; do readelf -SW $object | grep -o 'lto_.symtab.[0-9a-f]*'; done
ld -r a/f.o b/f.o 3.o 4.o 5.o -o all.o; cc -g0 main.c all.o -o joined; ./joined
sha256sum all.a all.o archived"#;
    for lock in LOCKS {
        let report = steady_report(&project(lock, "", script));
        let names = BTreeSet::from_iter(report.lines().filter(|line| line.starts_with("lto_")));
        assert_eq!((report.matches("54321\n").count(), names.len()), (2, 5), "{report}");
    }
}

#[apply(test!)]
fn lto_names_follow_headers_and_pipes_and_partial_links() {
    let script = r#"echo '#include "made.h"' > f.c
for name in a b; do
    echo "int $name(void) { return 1; }" > made.h; gcc -flto -c f.c; mv f.o $name.o
    echo "int piped_$name(void) { return 1; }" | gcc -flto -x c -c - -o f.o; mv f.o piped-$name.o
    gcc -flto -r $name.o piped-$name.o -o f.o; mv f.o joined-$name.o
done
readelf -SW *.o | grep -o 'lto_.symtab.[0-9a-f]*' | sort -u | wc -l; sha256sum *.o"#;
    let report = steady_report(&project("cuda12.lock", "", script));
    assert!(report.starts_with("6\n"), "{report}");
}

#[apply(test!)]
fn coverage_is_steady_and_counts_only_the_last_compile() {
    let script = r#"echo 'int main(void) { return 0; }' | tee a.c > b.c
for round in 1 2; do gcc --coverage -c a.c b.c; gcc --coverage a.o -o a; ./a; ./a; done
gcov a.c > /dev/null; grep main a.c.gcov | cut -d: -f1 | tr -d ' '
for notes in *.gcno; do od -An -j8 -N4 -tx4 $notes; done | sort -u | wc -l
sha256sum a a.o b.o *.gcno
gcc -fprofile-use -ftest-coverage -c a.c; test -f a.gcda
gcc -fprofile-generate -c b.c; sha256sum b.o"#;
    for lock in LOCKS {
        let report = steady_report(&project(lock, "", script));
        assert!(report.starts_with("2\n2\n"), "{report}");
    }
}

/// The library knows a compiler by its name, so it leaves a copy under another name alone.
#[apply(test!)]
fn what_was_reproducible_keeps_its_bytes() {
    let script = r#"echo 'static int n; int f(void) { return n++; }' > f.c
mkdir plain; cp $(gcc -print-prog-name=cc1) plain/other; ln -s other plain/cc1
export LD_LIBRARY_PATH=$(dirname $(command -v gcc))/../lib
for flags in -O2 '-flto -frandom-seed=mine' '--coverage -frandom-seed=mine' -flto; do
    gcc -g $flags -c f.c; mv f.o cured.o; gcc -Bplain/ -g $flags -c f.c
    if [ "$(sha256sum < f.o)" = "$(sha256sum < cured.o)" ]; then echo same; else echo other; fi
done"#;
    for lock in LOCKS {
        assert_eq!(report(&project(lock, "", script)), "same\nsame\nsame\nother\n");
    }
}
