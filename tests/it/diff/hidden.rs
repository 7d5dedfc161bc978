//! A real change shows beside any number of harmless ones, and past every limit.

use super::causes;
use crate::fixture::Project;
use crate::harness::need;

/// The last line ends with `content`, and `text` is shown.
#[track_caller]
fn assert_shown(project: &Project, a: &str, b: &str, text: &str) {
    let said = project.hermetic(&["diff", a, b]).exits(3).prints(text).stdout;
    assert!(said.ends_with(", content\n"), "{said:.3000}");
}

#[apply(test!)]
fn dates_crowd_out_nothing_in_a_file_or_a_folder() {
    let project = Project::empty();
    for (name, day, value) in [("a", "2024-01-02", "yes"), ("b", "2025-03-04", "no")] {
        let (date, last) = (format!("# built {day}\n"), format!("verify={value}\n"));
        project.write(&format!("{name}.apart"), format!("{date}same\n").repeat(30) + &last);
        project.write(&format!("{name}.block"), date.repeat(150) + &last + &date.repeat(30));
        project.write(&format!("{name}.added"), date.repeat(30) + &last.repeat(value.len()) + &date);
        project.write(&format!("{name}.large"), format!("{date}{}{last}", "filler filler\n".repeat(400_000)));
        project.write(&format!("{name}.long"), format!("{date}{day} {} {last}", "x".repeat(500)));
        project.write(&format!("{name}.binary"), format!("\0{date}\0").repeat(30) + &format!("{last:12}"));
        (0..1100).for_each(|n| _ = project.write(&format!("{name}.folder/{n}"), &date));
        project.write(&format!("{name}.folder/z"), &last);
    }
    for form in ["apart", "block", "added", "large", "long", "binary", "folder"] {
        assert_shown(&project, &format!("a.{form}"), &format!("b.{form}"), "verify=no");
    }
}

#[apply(test!)]
fn dates_far_apart_are_only_dates() {
    let project = Project::empty();
    for (name, day) in [("a", "2024-01-02\n"), ("b", "2025-03-04\n")] {
        project.write(name, format!("{day}{}{day}", "filler filler\n".repeat(400_000)));
    }
    assert_eq!(causes(&project, "a", "b"), ["timestamp: line 1", "timestamp: line 400002"]);
}

#[apply(test!)]
fn a_longer_path_hides_no_other_byte() {
    let project = Project::empty();
    project.write("a", b"\x06\0\0\0/src/a\0\x01\x03\x02").write("b", b"\x0b\0\0\0/home/src/a\0\x01\x03\x02");
    assert_eq!(causes(&project, "a", "b"), ["path: text at 0x4"]);
    project.write("b", b"\x0b\0\0\0/home/src/a\0\x01\x09\x02");
    assert_shown(&project, "a", "b", "+ 09 02");
}

#[apply(test!)]
fn times_and_a_umask_hide_nothing_in_an_archive() {
    need(&["tar", "zip"]);
    let project = Project::empty();
    project.sh("umask 022; mkdir t; touch t/1 t/2 t/3; touch -d @1500000000 t/*; pack='tar --format=pax --sort=name -c'
        $pack -f a.tar t/*; zip -q a.zip t/*; touch t/*
        $pack -f attribute.tar --pax-option=SCHILY.xattr.security.capability:=x t/*
        $pack -f appended.tar t/*; echo payload >> appended.tar
        rm t/3; ln -s 1 t/3; zip -qy link.zip t/*
        rm t/3; touch t/3; chmod 664 t/*; chmod 4755 t/3; $pack -f modes.tar t/*");
    let diff = |a, b| project.hermetic(&["diff", a, b]).exits(3);
    diff("a.tar", "attribute.tar").prints("permissions: a.tar > t/1 > extended attributes");
    diff("a.tar", "modes.tar").prints("permissions: a.tar > t/3 > mode\n  - 0644\n  + 4755");
    assert_shown(&project, "a.tar", "appended.tar", "(after the last member) > only in B");
    assert_shown(&project, "a.zip", "link.zip", "t/3 > type");
}
