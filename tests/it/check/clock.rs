//! The shifted clock must not itself upset a build.

use super::{each, one_step, took_effect};

#[track_caller]
fn passes(lock: &str, run: &str) {
    let output = one_step(lock, run).hermetic(&["check", "--json"]).succeeds();
    assert!(took_effect(&output.json()["jobs"][0], "clock"), "{}", output.stdout);
}

#[apply(test!)]
fn make_and_tar_see_file_times_that_agree_with_the_clock() {
    passes(
        "shell",
        r#"exec > out 2>&1
        printf 'b: a\n\tcp a b\n' > Makefile
        touch -d now a; sleep 0.02; make; make
        sleep 0.02; touch a; make
        tar cf t.tar a b; mkdir d; tar xf t.tar -C d; cp -p a c
        [ a -nt c ] || [ a -ot c ] || echo copied
        find a b c d/a -mmin +1 -o -newermt '1 minute'
        touch -d @1500000000 a; stat -c %Y a"#,
    );
}

#[apply(test!)]
fn a_time_that_is_set_reads_back_wherever_it_lies() {
    let now = jiff::Timestamp::now().as_second();
    let [soon, shifted] = [10, 410].map(|days| now + days * 86_400);
    passes("shell", &format!("touch -d @{soon} a; touch -d @{shifted} b; stat -c %Y a b > out"));
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn pythons_timed_waits_end_and_its_bytecode_stays_fresh() {
    passes(
        "py36",
        r#"echo 'x = 1' > m.py; python -c 'import m'
        python -v -c 'import m' 2>&1 | grep -c 'matches /src/m.py' > out
        timeout 20 python -c '
import os, threading, time
assert abs(os.stat("m.py").st_mtime - time.time()) < 60
assert not threading.Event().wait(0.01)
def spin():
    while True: pass
threading.Thread(target=spin, daemon=True).start()
time.sleep(0.01)'"#,
    );
}

#[apply(test!)]
fn a_step_that_minds_the_library_is_checked_without_it() {
    let project = one_step("shell", "echo \"$LD_PRELOAD\" > out");
    let output = project.hermetic(&["check"]).succeeds();
    output.prints("not varied: clock: the step behaves differently under a preloaded library");
}

#[apply(test!)]
fn the_seconds_that_escape_the_library_are_still_the_clock() {
    let project = one_step("shell", "env -u LD_PRELOAD date +%s%N > out");
    let verdict = project.hermetic(&["check", "--json"]).exits(3).json();
    assert_eq!(each(&verdict["jobs"][0]["causes"], "cause"), ["clock"]);
}
