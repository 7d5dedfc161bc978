//! The shifted clock must not itself upset a build.

use super::{each, one_step, step_with, took_effect};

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

const REFUSE: &str = "if grep -q /.hermetic/check /proc/self/maps; then exit 1; fi";

#[apply(test!)]
fn a_step_that_minds_the_library_is_checked_without_it() {
    let output = one_step("shell", &format!("{REFUSE}; date -d @0 > out")).hermetic(&["check"]).succeeds();
    output.prints("not varied: clock: the step fails under a preloaded library");
    one_step("shell", "grep -c /.hermetic/check /proc/self/maps > out || true")
        .hermetic(&["check"])
        .succeeds();
}

#[apply(test!)]
fn its_local_time_is_varied_all_the_same() {
    let project = one_step("shell", &format!("{REFUSE}; date +%F | sha256sum > out"));
    project.hermetic(&["check"]).exits(3).prints("cause: clock");
}

#[apply(test!)]
fn a_sanitized_program_takes_the_library() {
    let run = "echo 'int main(void) { return 0; }' > t.c; cc -fsanitize=address t.c -o t; ./t; echo > out";
    passes("cmake", run);
}

#[apply(test!)]
fn the_seconds_that_escape_the_library_are_still_the_clock() {
    let project = one_step("gcc7", "cc -static t.c -o t; ./t > out");
    project.write(
        "t.c",
        "#include <stdio.h>\n#include <time.h>\nint main(void) { printf(\"%ld\\n\", time(0)); }\n",
    );
    let verdict = project.hermetic(&["check", "--json"]).exits(3).json();
    assert_eq!(each(&verdict["jobs"][0]["causes"], "cause"), ["clock"]);
}

#[apply(test!)]
fn a_number_that_equals_the_year_is_no_cause() {
    let year: u32 = jiff::Timestamp::now().strftime("%Y").to_string().parse().unwrap();
    let project = one_step("shell", &format!("expr {} + 1 > out", year - 1));
    let verdict = project.hermetic(&["check", "--json"]).succeeds().json();
    assert_eq!(each(&verdict["jobs"][0]["warnings"], "kind"), ["maybe-year"]);
}

#[apply(test!)]
fn todays_epoch_is_no_fault_and_does_not_hide_the_clock() {
    let today = format!("env = {{ SOURCE_DATE_EPOCH = '{}' }}", jiff::Timestamp::now().as_second());
    let project = step_with("shell", "date -d @$SOURCE_DATE_EPOCH '+%s, %F, (c) %Y' > out", &today);
    let verdict = project.hermetic(&["check", "--json"]).succeeds().json();
    assert!(each(&verdict["jobs"][0]["warnings"], "kind").is_empty(), "{verdict:#}");

    let project = step_with("gcc7", "cc -static t.c -o t; ./t > out", &today);
    let tool = r#"#include <stdio.h>
        #include <time.h>
        int main(void) {
            char day[99];
            time_t now = time(0);
            return !strftime(day, sizeof day, "%F", localtime(&now)) || puts(day) < 0;
        }"#;
    project.write("t.c", tool).hermetic(&["check"]).exits(3).prints("cause: clock");
}
