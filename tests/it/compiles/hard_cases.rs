//! Edits that a cache of compiles can overlook, and calls that it must leave alone.

use super::{build, build_as_if_clean, counts, project};
use crate::conformance::{Runner, Runtime, on_every_runtime};

on_every_runtime!(no_edit_is_overlooked, large_outputs_are_replayed_side_by_side);

/// A name, what makes its files, what the step runs, and an edit. Each has a folder, where `a.c` uses `N` from `n.h`.
const CASES: &[[&str; 4]] = &[
    ["header", "", "gcc -c a.c", "echo '#define N 2' >n.h"],
    ["shadow", "mkdir x y; mv n.h y", "gcc -Ix -Iy -c a.c", "echo '#define N 2' >x/n.h"],
    ["new-folder", "mkdir y; mv n.h y", "gcc -Ix -Iy -c a.c", "mkdir x; echo '#define N 2' >x/n.h"],
    [
        "new-subfolder",
        "mkdir x; echo '#include <sys/types.h>' >>a.c",
        "gcc -Ix -c a.c",
        "mkdir x/sys; echo 'int m = 1;' >x/sys/types.h",
    ],
    ["unshadow", "mkdir y; echo '#define N 2' >y/n.h", "gcc -Iy -c a.c", "rm n.h"],
    [
        "shadows-system",
        "printf '#include <errno.h>\\n#define N EIO\\n' >n.h",
        "gcc -I. -c a.c",
        "echo '#define EIO 2' >errno.h",
    ],
    [
        "has-include",
        "printf '#if __has_include(\"m.h\")\\nint m = 1;\\n#endif\\n' >>a.c",
        "gcc -c a.c",
        ": >m.h",
    ],
    [
        "incbin",
        "echo 1 >d; printf '#define B(x) asm(\".inc\" \"bin \" #x)\\nB(\"d\");\\n' >>a.c",
        "gcc -c a.c",
        "echo 2 >d",
    ],
    ["asm-include", "echo '.byte 1' >i; echo '.include \"i\"' >a.s", "gcc -c a.s", "echo '.byte 2' >i"],
    [
        "precompiled",
        "echo '#define N 3' >p.h",
        "gcc -x c-header p.h -o n.h.gch; gcc -c a.c; rm n.h.gch",
        "echo '#define N 2' >p.h",
    ],
    ["symlink", "mv n.h 1; echo '#define N 2' >2; ln -s 1 n.h", "gcc -c a.c", "ln -sf 2 n.h"],
    [
        "linked-folder",
        "mkdir 1 2; mv n.h 1; echo '#define N 2' >2/n.h; ln -s 1 x",
        "gcc -Ix -c a.c",
        "ln -sfn 2 x",
    ],
    [
        "absolute",
        "mkdir y; mv n.h y",
        "gcc -isystem /opt/../src/absolute/x -isystem $PWD/y -c a.c",
        "mkdir x; echo '#define N 2' >x/n.h",
    ],
    ["options-file", "echo -DM=1 >f; echo 'int m = M;' >>a.c", "gcc @f -c a.c", "echo -DM=2 >f"],
    [
        "specs",
        "printf '*cpp:\\n+ -DM=1\\n' >f; echo 'int m = M;' >>a.c",
        "gcc -specs=f -c a.c",
        "sed -i s/1/2/ f",
    ],
    [
        "variable",
        "mkdir 1 2; mv n.h 1; echo '#define N 2' >2/n.h; echo 1 >f",
        "env -i CPATH=$(cat f) $(which gcc) -c a.c",
        "echo 2 >f",
    ],
    ["generated", "mv n.h f", "cp f /tmp/n.h; gcc -I/tmp -c a.c; rm /tmp/n.h", "echo '#define N 2' >f"],
    [
        "rewritten",
        "echo 1 >f",
        "for n in 1 $(cat f); do echo \"#define N $n\" >n.h; touch -d @9 n.h; gcc -c a.c; done",
        "echo 2 >f",
    ],
    [
        "own-time",
        "echo 'char t[] = __TIMESTAMP__;' >>a.c; echo 5 >f",
        "touch -d @$(cat f) a.c; gcc -c a.c",
        "echo 6 >f",
    ],
    ["dependencies", ": >m.h", "gcc -MD -MP -c a.c", "echo '#include \"m.h\"' >>n.h"],
    [
        "side-files",
        "",
        "gcc -g -gsplit-dwarf -save-temps --coverage -frandom-seed=1 -fstack-usage -c a.c",
        "echo '#define N 2' >n.h",
    ],
    [
        "own-input",
        "",
        "cp a.c /tmp/own.c; cp n.h /tmp; gcc -c /tmp/own.c -o a.o; rm /tmp/own.c /tmp/n.h",
        "echo 'int m = 1;' >>a.c",
    ],
    ["piped", "", "gcc -pipe -c a.c", "echo '#define N 2' >n.h"],
    ["printed", "", "gcc -E a.c >a.txt", "echo '#define N 2' >n.h"],
    ["warning", "echo '#warning 1' >>a.c", "gcc -c a.c 2>a.txt", "sed -i 's/ing 1/ing 2/' a.c"],
    ["error", "echo '#error 1' >>n.h", "gcc -c a.c 2>a.txt || echo $? >>a.txt", "sed -i '$d' n.h"],
    ["mask", "echo 22 >f", "umask $(cat f); gcc -c a.c; stat -c %a a.o >a.txt", "echo 77 >f"],
    [
        "library",
        "",
        "gcc -fPIC -c a.c; ar rc libn.a a.o; gcc -shared -un -o a.so -L. -ln; rm libn.a a.o",
        "echo '#define N 2' >n.h",
    ],
    ["linker-script", "echo 'm = 1;' >f", "gcc -shared -o a.so a.c f", "echo 'm = 2;' >f"],
    [
        "own-assembler",
        "mkdir x",
        "gcc -Bx -c a.c",
        "printf '#!/bin/sh\\nexec as --defsym m=1 \"$@\"\\n' >x/as; chmod +x x/as",
    ],
    [
        "hard-link",
        "echo : >f",
        ": >a.o; . ./f; gcc -S a.c -o a.o; cat b.o >a.txt || :; rm a.o",
        "echo 'ln a.o b.o' >f",
    ],
    ["name", "mv a.c 'é x.c'", "gcc -c *.c -o a.o", "echo '#define N 2' >n.h"],
];

fn no_edit_is_overlooked(runner: &Runner) {
    let run = |[name, _, command, _]: &[&str; 4]| {
        format!("(cd {name}; {command}; rm -f a.c; mkdir ../out/{name}; cp a.* ../out/{name})\n")
    };
    let project = project("gcc12.lock", &String::from_iter(CASES.iter().map(run)));
    for [name, set_up, ..] in CASES {
        project
            .write(&format!("{name}/a.c"), "#include \"n.h\"\nint n = N;\n")
            .write(&format!("{name}/n.h"), "#define N 1\n");
        project.sh(&format!("cd {name}; {set_up}"));
    }
    let first = build(runner, &project);
    let [hits, misses, uncached] = counts(&first);
    assert_eq!(uncached, 0, "{}", first.stderr);
    project.sh("cp -r hermetic-out/c/out ../first");
    let second = build(runner, &project);
    assert_eq!(counts(&second), [hits + misses, 0, 0], "{}", second.stderr);
    project.sh("diff -r ../first hermetic-out/c/out");

    CASES.iter().for_each(|[name, .., edit]| drop(project.sh(&format!("cd {name}; {edit}"))));
    build_as_if_clean(runner, &project);
    for [name, ..] in CASES {
        project.sh(&format!("if diff -r ../first/{name} ../clean/c/out/{name}; then exit 1; fi"));
    }
}

#[apply(test!)]
fn a_call_that_cannot_be_accounted_for_runs_each_time_and_says_why() {
    let calls = [
        ("echo 'int a;' | gcc -xc -c - -o out/input.o", "it reads its standard input"),
        ("gcc -march=native -c a.c -o out/native.o", "this machine's processor"),
        ("gcc -c a.c -include <(echo 'int b;') -o out/pipe.o", "it names one of its open files"),
        (
            "mkfifo fifo; echo 'int c;' >fifo & gcc -c a.c -include fifo -o out/fifo.o",
            "fifo, which is no ordinary file",
        ),
        ("gcc -Bslow -c a.c -o out/date.o", "date, which is no part of a compiler"),
        ("gcc -Bjobs -c a.c -o out/jobs.o", "jobs/as may do what no trace shows"),
        ("cp $(which as) /tmp; gcc -B/tmp -c a.c -o out/own.o", "/tmp/as, which is not the toolchain's"),
        ("gcc -O2 -fopt-info-all=out/log -c a.c", "it adds to /src/out/log"),
        ("echo 1 >old.d; chmod a-w old.d; gcc -MD -c a.c -o old.o || :", "it could not write /src/old.d"),
        ("echo '#pragma once' | tee p.h >q.h; gcc -include p.h -include q.h -c a.c", "`#pragma once`"),
        ("cp $(which cat) my-cc; ./my-cc a.c", "the program is not the toolchain's"),
        ("gcc -Bedits -c edited.c -o out/edited.o", "edited.c"),
    ];
    let script = String::from_iter(calls.map(|(call, _)| format!("{call}\n")));
    let project = project("gcc12.lock", "bash -e calls.sh");
    project.write("calls.sh", script).write("a.c", "int a = 1;\n").write("edited.c", "int a = 1;\n");
    for (folder, line) in
        [("slow", "date >/dev/null"), ("jobs", ": $JOBS"), ("edits", "echo 'int b;' >edited.c")]
    {
        project.write(&format!("{folder}/as"), format!("#!/bin/sh\n{line}\nexec as \"$@\"\n"));
    }
    project.sh("chmod +x */as");
    let native = Runtime::Native.runner();
    build(&native, &project);
    let built = build_as_if_clean(&native, &project);
    assert_eq!(counts(&built), [0, 0, calls.len() as u64], "{}", built.stderr);
    let reasons = Vec::from_iter(built.stderr.lines().filter(|line| line.contains(" is uncached: ")));
    for ((call, reason), line) in calls.into_iter().zip(reasons) {
        assert!(line.contains(reason), "{call}: {line}");
    }
}

#[apply(test!)]
fn a_compile_that_reads_the_clock_is_not_cached() {
    let project =
        project("gcc12.lock", "unset SOURCE_DATE_EPOCH; gcc -c plain.c; gcc -c dated.c; cp plain.o out");
    project.write("plain.c", "int a;\n").write("dated.c", "char t[] = __TIME__;\n");
    let native = Runtime::Native.runner();
    build(&native, &project);
    assert_eq!(counts(&build(&native, &project).says("dated.c may ask for the date")), [1, 0, 1]);
}

#[apply(test!)]
fn a_cleared_environment_gets_the_date_that_the_step_has_now() {
    let project = project("gcc12.lock", "env -i PATH=$PATH gcc -c a.c -o out/a.o");
    let (manifest, native) = (project.read("hermetic.toml"), Runtime::Native.runner());
    project.write("a.c", "char date[] = __DATE__;\n");
    for (date, counted) in [("1000000000", [0, 1, 0]), ("1000000000", [1, 0, 0]), ("1200000000", [0, 1, 0])] {
        project.write("hermetic.toml", format!("{manifest}env = {{ SOURCE_DATE_EPOCH = '{date}' }}\n"));
        assert_eq!(counts(&build_as_if_clean(&native, &project)), counted);
    }
}

#[apply(test!)]
fn a_damaged_record_or_file_is_a_miss() {
    let project = project("gcc12.lock", "gcc -c a.c; sha256sum <a.o >out/sum");
    project.write("a.c", format!("char a[] = {:?};\n", project.dir));
    let native = Runtime::Native.runner();
    build(&native, &project);
    let object =
        format!("$(find ../cache/v1/blobs/ -name '*{}')", &project.read("hermetic-out/c/out/sum")[2..64]);
    for damage in
        ["sed -i s/a.c/b.c/ $(find ../cache/v1/compiles -type f)", &format!("sed -i s/ELF/elf/ {object}")]
    {
        project.sh(damage);
        assert_eq!(counts(&build_as_if_clean(&native, &project)), [0, 1, 0], "{damage}");
        assert_eq!(counts(&build(&native, &project)), [1, 0, 0], "{damage}");
    }
}

#[apply(test!)]
fn each_probe_of_a_configure_script_is_kept() {
    let project = project(
        "gcc12.lock",
        "for n in $(seq 9); do echo \"int a$n;\" >conftest.c; gcc -c conftest.c; done; : >out/done",
    );
    let native = Runtime::Native.runner();
    build(&native, &project);
    assert_eq!(counts(&build(&native, &project)), [9, 0, 0]);
}

fn large_outputs_are_replayed_side_by_side(runner: &Runner) {
    let script =
        "bash -c 'cat <(sleep 1; gcc -E a.c) <(gcc -E -P a.c)' | sha256sum >out/sum; gcc -c a.c -o out/a.o";
    let project = project("gcc12.lock", script);
    project.write("a.c", format!("char large[9000000] = {{{}}};\n", "29, 30,\n".repeat(200_000)));
    build(runner, &project);
    assert_eq!(counts(&build_as_if_clean(runner, &project)), [3, 0, 0]);
}

#[apply(test!)]
fn a_compile_that_is_told_to_end_prints_its_warnings_and_clears_up() {
    let script = "export TMPDIR=/src/out; mkfifo fifo; gcc -c a.c & exec 3>fifo; kill $!; wait $! || echo $? >out/code";
    let project = project("gcc12.lock", script);
    project.write("a.c", "#warning early\n#include \"fifo\"\n");
    build(&Runtime::Native.runner(), &project).says("#warning early");
    assert_eq!(project.sh("cd hermetic-out/c/out; ls; cat code").stdout, "code\n143\n");
}

#[apply(test!)]
fn two_calls_that_write_one_file_at_once_are_not_kept() {
    let project = project(
        "gcc12.lock",
        "mkdir a b; for name in a b; do g++ -MD -MF $name/../both.d -c slow.cc -o out/$name.o & done; wait",
    );
    project.write("slow.cc", "#include <regex>\nstd::regex any(\".\");\n");
    build(&Runtime::Native.runner(), &project);
    assert_eq!(project.sh("ls ../cache/v1/compiles").stdout, "");
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn nothing_is_kept_that_a_damaged_toolchain_made() {
    let (project, native) = (project("gcc12.lock", "gcc -c a.c -o out/a.o"), Runtime::Native.runner());
    project.sh("cd ../cache/v1; rm roots locks packages layers");
    project.hermetic(&["shell", "--", "true"]).succeeds();
    project.write("a.c", "#include <iso646.h>\n");
    project.sh("for header in $(find ../cache/v1/roots -name iso646.h); do chmod u+w $header; echo 'int damage = 1;' >>$header; done");
    build_as_if_clean(&native, &project).says("a.c is uncached: the toolchain is damaged");
}
