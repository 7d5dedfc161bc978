//! What services other than `buildbox-casd` offer or demand.

use std::fs::{self, File};

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use prost::Message;
use tonic::Code;

use super::{Gate, client_of, cluster, eventually};
use crate::casd::Front;
use crate::native::manifest;

/// Builds a step that prints three lines, and is held after two until the client has made all the `reads` and
/// shown `early`. Returns the lines that it showed.
fn shown(reads: Vec<(&'static str, Code)>, early: &str) -> Vec<String> {
    let casd = cluster(&[]);
    let (front, gate) = (Front::start(&casd, reads), Gate::new());
    let script = format!("exec >&2 2>/dev/null; echo +one; echo +two; {}; echo +three", gate.script());
    let project = client_of(&front.url, &manifest(&script));
    let mut build = project.command(&["build", "--executor", &front.url]);
    let mut running = build.stderr(File::create(project.outside("screen")).unwrap()).spawn().unwrap();
    let is_shown = || front.reads_left() == 0 && project.read("../screen").contains(early);
    eventually("the stream is shown", || {
        assert!(running.try_wait().unwrap().is_none(), "{}", project.read("../screen"));
        gate.waiter().filter(|_| is_shown())
    });
    gate.open();
    assert!(running.wait().unwrap().success(), "{}", project.read("../screen"));
    assert_eq!(project.hermetic(&["log", "it"]).succeeds().stdout, "+one\n+two\n+three\n");
    project.read("../screen").lines().filter_map(|line| Some(line.split_once('+')?.1.to_owned())).collect()
}

#[apply(test!)]
fn a_log_streams_while_the_job_runs_and_resumes_and_no_line_is_shown_twice() {
    let reads = vec![("", Code::NotFound), ("+one\n+t", Code::Unavailable), ("+one\n+two\n", Code::Ok)];
    assert_eq!(shown(reads, "+two"), ["one", "two", "three"]);
}

#[apply(test!)]
fn a_stream_that_is_refused_or_wrong_costs_no_line_of_the_log() {
    assert_eq!(shown(vec![("", Code::PermissionDenied)], ""), ["one", "two", "three"]);
    assert_eq!(shown(vec![("+else\n", Code::Ok)], "+else"), ["else", "one", "two", "three"]);
}

#[apply(test!)]
fn a_step_of_ten_minutes_is_within_the_twenty_that_nativelink_allows() {
    let casd = cluster(&[]);
    let front = Front::start(&casd, Vec::new());
    let project = client_of(&front.url, &(manifest("true") + "timeout = '10m'\n"));
    project.hermetic(&["build", "--executor", &front.url]).succeeds();
    let action = api::Action::decode(&fs::read(casd.blob(&front.actions()[0])).unwrap()[..]).unwrap();
    assert!((601..=1200).contains(&action.timeout.unwrap().seconds));
}
