//! Finding the cause in a program, and not the addresses that moved with it.

use super::causes;
use crate::fixture::Project;
use crate::harness::need;

/// Builds `a` and `b` with the given arguments, and returns the causes of their difference.
fn between(a: &str, b: &str) -> Vec<String> {
    let project = Project::empty();
    project
        .write(
            "main.c",
            "#include <stdio.h>\nint one(void), two(void);\nconst char note[] = NOTE;\n\
                          int main(void) { puts(note); puts(\"after\"); return one() + two(); }\n",
        )
        .write("one.c", "int one(void) { return VALUE; }\n")
        .write("two.c", "int two(void) { return 2; }\n");
    let cc = "cc -w -O1 -Wl,--build-id -DNOTE='\"note\"' -DVALUE=1";
    project.sh(&format!("{cc} -o a main.c {a}; {cc} -o b main.c {b}"));
    causes(&project, "a", "b")
}

#[track_caller]
fn assert_only(found: &[String], start: &str, end: &str) {
    assert!(matches!(found, [only] if only.starts_with(start) && only.ends_with(end)), "{found:#?}");
}

#[apply(test!)]
fn names_the_section_and_the_symbol() {
    let note = |text: &str| format!("one.c two.c -DNOTE='\"{text}\"'");
    let found = between(&note("on Jan  5 2024 10:00:00"), &note("on Mar 15 2025 11:30:00"));
    assert_only(&found, "timestamp: .rodata > text at", "in `note`");
    let found = between(&note("/src"), &note("/home/someone/with/a/much/longer/path/to/the/source"));
    assert_only(&found, "path: .rodata > text at", "in `note`");
    let found = between(&note("pid 99"), &note("pid 31007"));
    assert_only(&found, "process-id: .rodata > text at", "in `note`");
    assert_only(&between("one.c two.c", "one.c two.c -DVALUE=7"), "content: .text > bytes at", "in `one`");
}

#[apply(test!)]
fn names_the_link_order() {
    assert_eq!(between("one.c two.c", "two.c one.c"), ["order: order of the symbols"]);
}

#[apply(test!)]
fn a_build_id_is_the_cause_only_when_nothing_else_differs() {
    let id = |digits| format!("one.c two.c -Wl,--build-id=0x{digits}");
    assert_eq!(between(&id("11223344"), &id("55667788")), ["build-id: .note.gnu.build-id > the linker's id"]);
}

#[apply(test!)]
fn finds_the_build_folder_in_compressed_debug_information() {
    let flags = |folder| format!("one.c two.c -g -gz -fdebug-prefix-map=$PWD={folder}");
    let found = between(&flags("/build/first"), &flags("/home/someone/second"));
    assert!(!found.is_empty() && found.iter().all(|found| found.starts_with("path: .debug_")), "{found:#?}");
}

#[apply(test!)]
fn names_the_time_in_a_windows_program() {
    need(&["objcopy"]);
    let project = Project::empty();
    project.write("x.c", "int main(void) { return 0; }\n");
    project.sh("cc -o x x.c; objcopy -O pei-x86-64 -j .text -j .data x a.exe");
    let mut bytes = std::fs::read(project.path("a.exe")).unwrap();
    let header = usize::from(bytes[0x3c]);
    bytes[header + 8..][..4].copy_from_slice(&1_600_000_000u32.to_le_bytes());
    project.write("b.exe", bytes);
    assert_eq!(causes(&project, "a.exe", "b.exe"), ["timestamp: time in the PE header"]);
}
