//! Past a limit the answer gets coarser and says so, and it is still "different".

use super::archives::gzip;
use super::differences;
use crate::fixture::Project;

#[apply(test!)]
fn nesting_stops_at_sixteen() {
    let nested = |depth| {
        let project = Project::empty();
        for name in ["a", "b"] {
            project.write(name, (0..depth).fold(name.as_bytes().to_vec(), |bytes, _| gzip(&bytes)));
        }
        project.hermetic(&["diff", "a", "b"]).exits(3)
    };
    nested(16).prints("line 1\n  - a\n  + b");
    nested(17).prints("nested deeper than the limit of 16");
}

#[apply(test!)]
fn expansion_stops_at_its_limit() {
    let project = Project::empty();
    // Frames add up: 8 GiB from a file of under a megabyte, were it all expanded.
    let bomb = zstd::encode_all(&vec![0; 4 << 20][..], 1).unwrap().repeat(1 << 11);
    for name in ["a", "b"] {
        project.write(name, [bomb.clone(), zstd::encode_all(name.as_bytes(), 1).unwrap()].concat());
    }
    project.hermetic(&["diff", "a", "b"]).exits(3).prints("it expands to more than");
}

#[apply(test!)]
fn a_damaged_archive_is_compared_as_bytes() {
    let project = Project::empty();
    let whole = gzip("some text\n".repeat(1000).as_bytes());
    project.write("a", &whole).write("b", &whole[..whole.len() - 12]);
    project.hermetic(&["diff", "a", "b"]).exits(3).prints("compared as plain bytes, since it is damaged");
}

#[apply(test!)]
fn lists_are_cut_short() {
    let project = Project::empty();
    for name in ["a", "b"] {
        project.write(&format!("{name}.txt"), (0..99).map(|n| format!("{n}\n{name}\n")).collect::<String>());
        (0..1100).for_each(|n| _ = project.write(&format!("{name}/{n}"), name));
    }
    let found = differences(&project, "a.txt", "b.txt");
    assert_eq!((found.len(), &found[20]["what"]), (21, &"the list for this part stops at 20 places".into()));
    let found = differences(&project, "a", "b");
    assert_eq!((found.len(), &found[1000]["what"]), (1001, &"the list stops at 1000 differences".into()));
}
