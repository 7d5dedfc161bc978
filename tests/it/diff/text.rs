//! Plain text and plain bytes.

use super::{causes, differences};
use crate::fixture::Project;

#[apply(test!)]
fn equal_files_exit_with_zero() {
    let project = Project::empty();
    project.write("a", "same\n").write("b", "same\n");
    assert_eq!(project.hermetic(&["diff", "a", "b"]).succeeds().stdout, "the same\n");
    assert_eq!(project.hermetic(&["diff", "a", "b", "--json"]).succeeds().json()["same"], true);
}

#[apply(test!)]
fn shows_each_changed_line_with_its_number_and_kind() {
    let project = Project::empty();
    let filler = "filler\n".repeat(100_000);
    project.write("a", format!("{filler}at 10:00:01\nin /tmp/x1\nsame\nn = 1\n"));
    project.write("b", format!("{filler}at 11:30:02\nin /tmp/y22\nsame\nn = 2\n"));
    assert_eq!(
        project.hermetic(&["diff", "a", "b"]).exits(3).stdout,
        "timestamp: a > line 100001\n  - at 10:00:01\n  + at 11:30:02\n\
         path: a > line 100002\n  - in /tmp/x1\n  + in /tmp/y22\n\
         content: a > line 100004\n  - n = 1\n  + n = 2\n\
         different: timestamp, path, content\n"
    );
}

#[apply(test!)]
fn shows_differences_that_the_eye_would_miss() {
    let project = Project::empty();
    project.write("unix", "x\n").write("dos", "x\r\n").write("bare", "x").write("empty", "");
    project.write("acute", b"caf\xe9\n").write("grave", b"caf\xe8\n");
    project.hermetic(&["diff", "unix", "dos"]).exits(3).prints("+ x\\r\n");
    project.hermetic(&["diff", "unix", "bare"]).exits(3).prints("line break on one side only");
    project.hermetic(&["diff", "empty", "unix"]).exits(3).prints("+ x\n");
    project.hermetic(&["diff", "acute", "grave"]).exits(3).prints("- caf\\xe9\n  + caf\\xe8");
}

#[apply(test!)]
fn shuffled_lines_are_an_order() {
    let project = Project::empty();
    project.write("a", "head\nx\ny\nz\n").write("b", "head\nz\nx\ny\n");
    assert_eq!(causes(&project, "a", "b"), ["order: order of the lines from line 2"]);
}

#[apply(test!)]
fn finds_places_far_apart_in_a_large_file() {
    let project = Project::empty();
    let mut bytes = vec![0; 20 << 20];
    bytes[64..72].copy_from_slice(&1_600_000_000u64.to_le_bytes());
    project.write("a", &bytes);
    bytes[64..72].copy_from_slice(&1_600_000_060u64.to_le_bytes());
    bytes[19 << 20] = 0xab;
    project.write("b", &bytes);
    assert_eq!(
        causes(&project, "a", "b"),
        ["timestamp: a number at 0x40 that reads as a time", "content: bytes at 0x1300000"]
    );
    assert_eq!(differences(&project, "a", "b")[1]["b"], "ab");
}
