//! `stabilize`.

use super::{each, step_with};
use crate::conformance::{Runner, on_every_runtime};

const ALL: &str = "stabilize = ['clock', 'kernel', 'cores', 'folder-order']";
const CLOCK: &str = "stabilize = ['clock']";

on_every_runtime!(a_step_and_its_shell_see_fixed_facts);

fn a_step_and_its_shell_see_fixed_facts(runner: &Runner) {
    let run = r#"exec > out
        date '+%F %T'; sleep 0.0$(( $$ % 9 )); date +%s
        uname -rv; cat /proc/version /proc/sys/kernel/osrelease
        echo $JOBS $(nproc) $(nproc --all) $(grep -c ^processor /proc/cpuinfo) $(cat /sys/devices/system/cpu/online)
        mkdir d; touch d/c d/a d/e d/b d/d; echo $(find d -type f)"#;
    let project = step_with("shell", run, ALL);
    runner.hermetic(&project, &["build"]).succeeds();
    assert_eq!(
        project.read("hermetic-out/one/out"),
        "2000-01-01 00:00:00\n946684800\n5.4.0 #1 SMP\nLinux version 5.4.0 #1 SMP\n5.4.0\n1 1 1 1 0\nd/a d/b d/c d/d d/e\n"
    );
    runner.hermetic(&project, &["shell", "one", "--", "uname", "-r"]).succeeds().prints("5.4.0\n");
    runner.hermetic(&project, &["check"]).succeeds();
}

#[apply(test!)]
fn a_fact_that_is_not_asked_for_is_not_fixed() {
    let project = step_with("shell", "echo $(date +%F) $(uname -r) > out", CLOCK);
    let verdict = project.hermetic(&["check", "--json"]).exits(3).json();
    assert_eq!(each(&verdict["jobs"][0]["causes"], "cause"), ["kernel"]);
}

#[apply(test!)]
fn make_and_a_scripts_loops_work_under_the_fixed_clock() {
    let run = r#"exec > out 2>&1
        printf 'b: a\n\tcp a b\n' > Makefile
        touch a; sleep 0.02; make; make
        sleep 0.02; touch -d "@$(date +%s.%N)" a; make
        now() { date +%s | cat; }
        end=$(( $(now) + 1 )); while [ $(now) -lt $end ]; do sleep 0.1; done
        bash -c 'while [ $SECONDS -lt 1 ]; do sleep 0.1; done'
        timeout 0.1 sleep 60 || date +%T"#;
    let project = step_with("shell", run, &format!("{CLOCK}\ntimeout = 600"));
    project.hermetic(&["build"]).succeeds();
    assert_eq!(project.read("hermetic-out/one/out"), "cp a b\nmake: 'b' is up to date.\ncp a b\n00:00:00\n");
}

#[apply(test!)]
fn timed_waits_last_and_polling_ends() {
    let project =
        step_with("gcc7", "cc waits.c -pthread -o waits; ./waits > out", &format!("{CLOCK}\ntimeout = 600"));
    project.write("waits.c", include_str!("waits.c"));
    project.hermetic(&["build"]).succeeds();
    assert_eq!(project.read("hermetic-out/one/out"), "946684800\n");
}

#[apply(test!)]
fn what_gets_past_it_is_still_caught() {
    let tool = r#"#include <stdio.h>
        #include <sys/utsname.h>
        #include <time.h>
        int main(void) {
            struct utsname names;
            time_t now = time(0);
            return uname(&names) || printf("%s %.10s %s", names.release, ctime(&now), ctime(&now) + 20) < 0;
        }"#;
    let project = step_with("gcc7", "cc -static tool.c -o tool; ./tool > out", ALL);
    project.write("tool.c", tool);
    let before = project.read("hermetic.toml");
    let verdict = project.hermetic(&["check", "--fix", "--json"]).exits(3).json();
    let causes = &verdict["jobs"][0]["causes"];
    assert_eq!(each(causes, "cause"), ["clock", "kernel"]);
    assert!(each(causes, "cure").iter().all(|cure| !cure.contains("stabilize")), "{causes:#}");
    assert_eq!(project.read("hermetic.toml"), before);
}
