//! From a manifest's text to its jobs, or to the place of its mistake.

use super::*;
use crate::base::Document;

fn plan(text: &str) -> Result<Plan> {
    Plan::new(&Manifest::parse(Document::new("hermetic.toml", text))?, &[])
}

fn cube(side: usize) -> String {
    let axis = format!("{:?}", Vec::from_iter(0..side));
    format!("[step.a]\nmatrix = {{ x = {axis}, y = {axis}, z = {axis} }}\nrun = ''")
}

#[test]
fn a_job_needs_the_jobs_that_agree_with_it_and_comes_after_them() {
    let steps = "[step.wheel]\nneeds = ['core']\nmatrix = { py = [2, 3], cuda = [9, 10] }\nrun = ''
        exclude = [{ py = 2, cuda = 10 }]\n[step.core]\nmatrix.cuda = [9, 10]\nrun = ''";
    let plan = plan(steps).unwrap();
    let names =
        |jobs: Vec<JobId>| Vec::from_iter(jobs.iter().map(|&id| plan.jobs[id].name.as_str())).join(" ");
    let select = |names: Vec<String>, only| plan.select(&Selection { names, only }).unwrap();
    assert_eq!(names(select(vec![], vec![])), "core/9 core/10 wheel/2-9 wheel/3-9 wheel/3-10");
    assert_eq!(names(select(vec!["wheel/3-10".into()], vec![])), "core/10 wheel/3-10");
    assert_eq!(names(select(vec![], vec![("cuda".into(), "9".into())])), "core/9 wheel/2-9 wheel/3-9");
}

#[test]
fn a_matrix_may_come_close_to_the_limit() {
    assert_eq!(plan(&cube(27)).unwrap().jobs.len(), 19_683);
}

#[test]
fn a_mistake_points_at_its_place() {
    let step = |keys: &str| format!("[step.a]\nrun = ':'\n{keys}");
    for (text, place, message) in [
        ("[steps.a]\nrun = 'true'".into(), "1:2", "did you mean `step`"),
        ("[step.a]\nrun =\u{a0}'true'".into(), "2:6", "U+00A0 only looks like a space"),
        ("[step.'../a']\nrun = 'true'".into(), "1:7", "cannot name a job's folder"),
        ("[step.SHA256SUMS]\nrun = 'true'".into(), "1:7", "kept for hermetic's own files"),
        ("[step.a]\nmatrix.x = [1]\nrun = 'echo {{x.y}}'".into(), "3:13", "undefined where x is \"1\""),
        (step("outputs = ['../x']"), "3:12", "stay inside"),
        (step("timeout = 'soon'"), "3:11", "expected a time"),
        (step("matrix = { x = ['a-b', 'a'], y = ['c', 'b-c'] }"), "3:24", "both named `a-b-c`"),
        (step("matrix.python = [3.10]"), "3:17", "put this number in quotes"),
        (step("matrix.x = ['$(id)']"), "3:13", "cannot name a job's folder"),
        (step("matrix.x = [1]\nexclude = [{ x = 2 }]"), "4:18", "has no value `2`"),
        (
            step("matrix.x = [1]\n[step.b]\nmatrix.x = [2]\nneeds = ['a']\nrun = ':'"),
            "6:10",
            "no job with x = \"2\"",
        ),
        (cube(1000), "1:7", "the limit of 20000"),
    ] {
        let error = plan(&text).err().unwrap();
        let before = Vec::from_iter(text[..error.place.as_ref().unwrap().span.start].split('\n'));
        let found = format!("{}:{}", before.len(), before.last().unwrap().chars().count() + 1);
        let said = format!("{error} {}", error.hints.join(" "));
        assert!(error.exit_code() == 2 && found == place && said.contains(message), "{found}: {said}");
    }
}
