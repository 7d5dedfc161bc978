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

#[apply(test!)]
fn a_longer_path_hides_no_change_of_code_data_or_pointers() {
    let project = Project::empty();
    project.write(
        "p.c",
        "int puts(const char *), allow(void), deny(void);\n\
         const char *where(void) { return PATH; }\n\
         const int limit = LIMIT; const char *const words[] = {\"first\", \"other\"};\n\
         int (*hook)(void) = HOOK;\n\
         int main(int count, char **_) { puts(where()); puts(WORD); puts(\"plain\"); puts(\"fancy\");\n\
           return count > MOST ? CALL() : hook() + (&limit)[count] + *words[count]; }\n",
    );
    project.write("q.c", "int allow(void) { return 0; }\nint deny(void) { return 1; }\n");
    let usual = r#"-w -O1 -DLIMIT=3 -DHOOK=deny -DCALL=deny -DMOST=3 -DWORD='"plain"'"#;
    for form in ["q.c", "q.c -s", "q.c -no-pie -fno-pie", "q.c -shared -fPIC -s", "-c"] {
        project.sh(&format!(r#"cc {usual} -DPATH='"/build/p.c"' p.c {form} -o a"#));
        let kinds = |change: &str| {
            project
                .sh(&format!(r#"cc {usual} -DPATH='"/home/someone/longer/p.c"' {change} p.c {form} -o b"#));
            project.hermetic(&["diff", "a", "b"]).exits(3).stdout
        };
        let alone = kinds("");
        assert!(alone.ends_with("different: path\n"), "{form}\n{alone}");
        for change in [
            "-DMOST=9",
            "-DLIMIT=65",
            "-DHOOK=allow",
            "-DCALL=allow",
            r#"-DWORD='"fancy"'"#,
            "-Wl,-z,execstack -Wa,--execstack",
        ] {
            let said = kinds(change);
            assert!(
                said.ends_with("content\n") || form == "-c" && change.contains("execstack"),
                "{form} {change}\n{said}"
            );
        }
    }
}

#[apply(test!)]
fn another_link_order_or_a_time_hides_nothing() {
    let found = between("one.c two.c", "two.c one.c -DVALUE=7");
    assert!(
        found.iter().any(|found| found.starts_with("content: .text") && found.ends_with("`one`")),
        "{found:#?}"
    );
    let project = Project::empty();
    project.write("p.c", "const char at[] = AT; int main(void) { return at[0]; }\n");
    project.sh(r#"cc -DAT='"10:00:00"' p.c -o a; cc -DAT='"11:30:00"' p.c -o b; echo payload >> b"#);
    project
        .hermetic(&["diff", "a", "b"])
        .exits(3)
        .prints("(outside the sections) > only in B")
        .prints("timestamp, content");
}

#[apply(test!)]
fn one_other_string_is_found_though_it_moves_the_rest_of_its_table() {
    let project = Project::empty();
    for (name, table) in [
        ("a", r"GNU C11 7.5.0\0/tmp/tmp.06CzETywMw\0a.c\0"),
        ("b", r"/tmp/tmp.Xq81LkbbAa\0GNU C11 7.5.0\0a.c\0"),
    ] {
        project
            .write("t.s", format!(".section .debug_str\n.ascii \"{table}\"\n"))
            .sh(&format!("cc -c t.s -o {name}"));
    }
    assert_eq!(causes(&project, "a", "b"), ["path: .debug_str > text at 0xe"]);
}

#[apply(test!)]
fn a_longer_path_hides_no_plain_number_and_no_symbol() {
    let project = Project::empty();
    project.write(
        "p.c",
        "const char *where(void) { return PATH; }\nstruct { int limit; char room[4096]; } config = {LIMIT};\n\
         __attribute__((section(\".release_info\"))) int release = RELEASE;\n\
         int allow(void) { return 1; }\nint deny(void) { return 2; }\nint check(void) __attribute__((alias(CHECK)));\n\
         BINDING int spare(void) { return 3; }\n",
    );
    let cc = r#"cc -w -O1 -s -shared -fPIC -DLIMIT=100 -DRELEASE=1 -DCHECK='"deny"' -DBINDING= p.c"#;
    project.sh(&format!(r#"{cc} -DPATH='"/build/p.c"' -o a"#));
    for change in
        ["", "-DLIMIT=200", "-DRELEASE=7", r#"-DCHECK='"allow"'"#, "-DBINDING='__attribute__((weak))'"]
    {
        project.sh(&format!(r#"{cc} -DPATH='"/home/someone/longer/p.c"' {change} -o b"#));
        let said = project.hermetic(&["diff", "a", "b"]).exits(3).stdout;
        assert!(said.ends_with(if change.is_empty() { ": path\n" } else { "content\n" }), "{change}\n{said}");
    }
}
