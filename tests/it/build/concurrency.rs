//! Builds that overlap each other, or edits.

use super::gate::{Gate, Started};
use super::{COPIED, build, project, statuses};
use crate::conformance::eventually;
use crate::fixture::Project;

fn gated_copy(gate: &Gate) -> Project {
    project(&format!("[step.copy]\nrun = '{}; cp in out'\noutputs = ['out']", gate.wait()))
}

#[apply(test!)]
fn an_edit_during_a_build_and_its_revert_leave_no_wrong_result() {
    let gate = Gate::new();
    let project = gated_copy(&gate);
    project.write("in", "old");
    let first = Started::new(&mut project.command(&["build", "--out", "../first"]));
    gate.holds(1);
    project.write("in", "new");
    let second = Started::new(&mut project.command(&["build", "--out", "../second"]));
    gate.holds(2);
    project.write("in", "old");
    gate.open();
    first.finish().succeeds();
    second.finish().succeeds();
    assert_eq!(project.read("../first/copy/out"), "old");
    assert_eq!(project.read("../second/copy/out"), "new");

    for content in ["old", "new"] {
        project.write("in", content);
        assert_eq!(build(&project, &[]), "copy:cached");
        assert_eq!(project.read(COPIED), content);
    }
}

#[apply(test!)]
fn eight_builds_at_once_run_the_step_once() {
    let gate = Gate::new();
    let project = gated_copy(&gate);
    project.write("in", "one");
    let mut builds: Vec<Started> = (0..8)
        .map(|number| {
            // A file and not a pipe, so that the test can see who waits.
            let mut command = std::process::Command::new("sh");
            let hermetic = project.command(&[]);
            command
                .args(["-c", &format!("exec \"$0\" build --json 2> ../log{number}")])
                .arg(hermetic.get_program());
            command.envs(hermetic.get_envs().filter_map(|(name, value)| Some((name, value?))));
            Started::new(command.current_dir(&project.dir))
        })
        .collect();
    gate.holds(1);
    let waits = |number: &usize| {
        std::fs::read_to_string(project.outside(&format!("log{number}")))
            .is_ok_and(|log| log.contains("being built already"))
    };
    eventually("seven builds wait", || (0..8).filter(waits).count() == 7);
    assert!(!builds.iter_mut().any(Started::has_ended));
    gate.open();

    let mut results: Vec<String> =
        builds.into_iter().map(|build| statuses(&build.finish().succeeds().json())).collect();
    results.sort();
    assert_eq!(results, [&["copy:built"][..], &["copy:cached"; 7]].concat());
    project.sh("cd hermetic-out; sha256sum -c SHA256SUMS");
}

#[apply(test!)]
fn a_file_that_keeps_changing_never_gives_a_result_for_other_bytes() {
    let project = super::copying("0");
    let stop = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..3).cycle().take_while(|_| !stop.load(std::sync::atomic::Ordering::Relaxed)) {
                project.write("in", round.to_string());
                std::thread::sleep(std::time::Duration::from_millis(3));
            }
        });
        // These may fail, since the source never holds still.
        (0..12).for_each(|_| drop(project.hermetic(&["build", "--no-cache"])));
        stop.store(true, std::sync::atomic::Ordering::Relaxed);
    });
    for content in ["0", "1", "2", ""] {
        project.write("in", content);
        build(&project, &[]);
        assert_eq!(project.read(COPIED), content);
    }
}
