//! Small builds with one planted cause each, and a clean twin of each that must raise no alarm.

use Expect::{Named, Removed, Warned};
use serde_json::Value;

use super::{each, took_effect};
use crate::fixture::Project;
use crate::harness::skip;

enum Expect {
    /// hermetic removes the cause. With this line in the step it does not, and `check` blames the clock.
    Removed(&'static str),
    Named(&'static str),
    Warned(&'static str),
}

/// A name, what is expected, the planted command and its twin. Both write `out`.
type Case = (&'static str, Expect, &'static str, &'static str);

const RAW: Expect = Removed("normalize = false");

#[rustfmt::skip]
const SHELL: &[Case] = &[
    ("time", Named("clock"), "date > out", "date -d @$SOURCE_DATE_EPOCH > out"),
    ("day", Named("clock"), "date +%F > out", "cat NEWS > out"),
    ("year", Named("clock"), "echo \"(c) $(date +%Y)\" > out", "seq 1900 2200 > out"),
    ("hashed-time", Named("clock"), "date +%s%N | sha256sum > out", "date +%s%N > /dev/null; sha256sum NEWS > out"),
    ("file-time", Named("clock"), "touch x; stat -c %y x > out", "stat -c %y NEWS > out"),
    ("tar-gz", RAW, "mkdir d; echo x > d/x; ln -s x d/y; tar czf out --sort=name d", "tar cf - parts --sort=name | gzip -n > out"),
    ("gzip", RAW, "echo x > x; gzip -c x > out", "echo x | gzip -n > out"),
    ("cores", Named("cores"), "echo \"#define CORES $(nproc)\" > out", "seq 4 | xargs -P $(nproc) -n 1 echo | sort > out"),
    ("jobs", Named("jobs"), "echo \"built with -j$JOBS\" > out", "make -s -j$JOBS sorted"),
    ("pid", Named("process-ids"), "echo x > /tmp/t$$; wc /tmp/t$$ > out", "echo x > /tmp/t$$; wc < /tmp/t$$ > out"),
    ("find", Named("folder-order"), "find parts -type f > out", "find parts -type f | sort > out"),
    ("made-folder", Named("folder-order"), "mkdir d; touch d/a d/b; ls -U d > out", "mkdir d; touch d/a d/b; echo d/* > out"),
    ("toolchain-folder", Named("folder-order"), "find /opt/base/bin -name 'sha*' > out", "ls /opt/base/bin/sha* > out"),
    ("du", Named("sizes"), "du -sk parts > out", "cat parts/* | wc -c > out"),
    ("folder-size", Named("sizes"), "mkdir d; stat -c %s d > out", "stat -c %s NEWS > out"),
    ("inode", Named("inodes"), "touch x; stat -c %i x > out", "touch x; ln x y; find . -samefile x | sort > out"),
    ("kernel", Named("kernel"), "uname -sr > out", "uname -sm > out"),
    ("kernel-gate", Named("kernel"), "uname -r | grep -v '^2\\.6' > /dev/null; echo > out", "uname -r > /dev/null; echo > out"),
    ("mktemp", Named("random"), "mktemp > out", "cat $(mktemp) NEWS > out"),
    ("urandom", Named("random"), "head -c 16 /dev/urandom > out", "seq 9 | shuf --random-source=NEWS > out"),
    ("race", Named("race"), "make -s -j$JOBS racing", "make -s -j$JOBS sorted"),
    ("gpu-probe", Warned("gpu-detection"), "ln -s /bin/bash nvidia-smi; ./nvidia-smi -c 'echo 8.0' > out", "# not -arch=native\necho 8.0 > out"),
];

#[rustfmt::skip]
const COMPILED: &[Case] = &[
    ("date-macro", Removed("env = { NO_EPOCH = '1' }"),
        "[ -z \"$NO_EPOCH\" ] || unset SOURCE_DATE_EPOCH; cc -c -DNOTE=__DATE__ note.c -o out", "cc -c -DNOTE=__FILE__ note.c -o out"),
    ("ar", RAW, "cc -c parts/*.c; ar rcU out b.o a.o", "cc -c parts/*.c; ar rcD out b.o a.o"),
    ("link-order", Named("folder-order"),
        "cc -c parts/*.c; ld -shared -o out $(find parts -type f -printf '%f\\n' | sed s/c$/o/)", "cc -c parts/*.c; ld -shared -o out *.o"),
    ("cores-in-binary", Named("cores"), "cc -c -DNOTE=\\\"$(nproc)\\\" note.c -o out", "nproc; cc -c -DNOTE=\\\"4\\\" note.c -o out"),
    ("kernel-in-binary", Named("kernel"), "cc -c -DNOTE=\\\"$(uname -r)\\\" note.c -o out", "cc -c -DNOTE=\\\"$(uname -s)\\\" note.c -o out"),
    ("address", Named("addresses"), "cc tool.c -o tool; ./tool address > out", "cc tool.c -o tool; ./tool constant > out"),
    ("static-day", Named("clock"), "cc -static tool.c -o tool; ./tool '%d %b %Y' | gzip -n > out", "cc -static tool.c -o tool; ./tool constant > out"),
    ("static-year", Named("clock"), "cc -static tool.c -o tool; ./tool 'built in %Y' > out", "cat LICENSE > out"),
    ("static-number", Named("clock"), "cc -static tool.c -o tool; ./tool %Y > out", "mkdir out; for n in $(seq 1990 2190); do echo $n > out/$n; done"),
    ("uuid-build-id", Named("random"), "cc -c parts/a.c; ld -shared --build-id=uuid a.o -o out", "cc -c parts/a.c; ld -shared --build-id=sha1 a.o -o out"),
    ("temp-folder", Named("random"), "cd $(mktemp -d); cc -g -c /src/parts/a.c -o /src/out", "cd $(mktemp -d); cc -g -fdebug-prefix-map=$PWD=. -c /src/parts/a.c -o /src/out"),
    ("native", Warned("native-cpu"), "make -s tuned", "make -s tuned ARCH=x86-64"),
    ("rpath", Warned("rpath"), "cc -c parts/a.c; ld -shared -rpath /opt/base/lib a.o -o x.so; tar cf out x.so", "cc -c parts/a.c; ld -shared -rpath '$ORIGIN' a.o -o out"),
];

#[rustfmt::skip]
const PYTHON: &[Case] = &[
    ("make-archive", RAW, "mkdir d; cp parts/a.c d; python -c \"import shutil; shutil.make_archive('x', 'zip', 'd')\"; mv x.zip out", "python -m zipfile -c out NEWS"),
    ("glob", Named("folder-order"), "python -c \"import glob; print(glob.glob('parts/*'))\" > out", "python -c \"import glob; print(sorted(glob.glob('parts/*')))\" > out"),
    ("hash-seed", Named("random"), "python -E -c 'print(set(map(str, range(99))))' > out", "python -c 'print(set(map(str, range(99))))' > out"),
    ("object-id", Named("addresses"), "python -c 'print(object())' > out", "python -c 'print(object)' > out"),
];

const MAKEFILE: &str = "
ARCH = native
TASKS = $(shell seq 24)
tuned: ; cc -march=$(ARCH) -c parts/a.c -o out
racing: $(TASKS:%=race%)
race%: ; sleep 0.0$$(shuf -n 1 -e 0 8); echo $* >> out
sorted: $(TASKS:%=part%) ; cat $^ > out
part%: ; echo $* > $@
";

const TOOL: &str = r#"
#include <stdio.h>
#include <string.h>
#include <time.h>
int main(int count, char **words) {
    char text[99];
    time_t now = time(0);
    strftime(text, sizeof text, words[1], strlen(words[1]) > 2 ? gmtime(&now) : localtime(&now));
    return (*words[1] == 'a' ? printf("%p\n", text) : puts(text)) < 0;
}
"#;

/// Checks a project with these steps: a name, extra lines and a command each.
fn check(lock: &str, steps: &[(String, &str, &str)], code: i32) -> Vec<Value> {
    let tables = steps.iter().map(|(name, extra, run)| {
        // NEWS holds today's date, which would excuse it in any output.
        let inputs = if run.contains("NEWS") { "" } else { ", '!NEWS'" };
        format!("[step.{name}]\ninputs = ['**'{inputs}]\noutputs = ['out']\n{extra}\nrun = '''\n{run}\n'''\n")
    });
    let project = Project::new(&format!("lock = '{lock}.lock'\n{}", tables.collect::<String>()));
    let now = jiff::Timestamp::now();
    project
        .write("NEWS", now.strftime("Released on %F.\n").to_string())
        .write("LICENSE", now.strftime("Copyright %Y the authors\n").to_string())
        .write("Makefile", MAKEFILE)
        .write("tool.c", TOOL)
        .write("note.c", "const char note[] = NOTE;\n");
    for name in ["a", "b", "c"] {
        project.write(&format!("parts/{name}.c"), format!("int {name}(void) {{ return '{name}'; }}\n"));
    }
    let verdict = project.hermetic(&["check", "--json"]).exits(code).json();
    let jobs = verdict["jobs"].as_array().unwrap();
    steps.iter().map(|(name, ..)| jobs.iter().find(|job| job["name"] == *name).unwrap().clone()).collect()
}

fn names_every_cause(lock: &str, cases: &[Case]) {
    let steps = cases.iter().map(|(name, expect, planted, _)| {
        (name.to_string(), if let Removed(switch) = expect { *switch } else { "" }, *planted)
    });
    let mut untested = Vec::new();
    for ((name, expect, ..), job) in cases.iter().zip(check(lock, &Vec::from_iter(steps), 3)) {
        let (causes, warnings) = match *expect {
            Removed(_) => (vec!["clock"], vec![]),
            Named(cause) => (vec![cause], vec![]),
            Warned(warning) => (vec![], vec![warning]),
        };
        let needed = match causes[..] {
            ["race"] => "cores",
            [cause @ ("cores" | "folder-order" | "sizes" | "inodes" | "addresses" | "kernel")] => cause,
            _ => "clock",
        };
        if !took_effect(&job, needed) {
            untested.push(format!("`{name}` needs a machine where `{needed}` can vary"));
            continue;
        }
        let found = (each(&job["causes"], "cause"), each(&job["warnings"], "kind"));
        assert_eq!(job["reproducible"], causes.is_empty(), "{job:#}");
        assert_eq!(found, (causes, warnings), "{job:#}");
    }
    if !untested.is_empty() {
        skip(&format!("the other cases passed, but {}", untested.join(", and ")));
    }
}

fn raises_no_alarm(lock: &str, cases: &[Case]) {
    let twins = cases.iter().map(|(name, _, _, twin)| (format!("{name}-twin"), "", *twin));
    let removed = cases.iter().filter(|case| matches!(case.1, Removed(_)));
    let steps: Vec<_> =
        twins.chain(removed.map(|(name, _, planted, _)| (name.to_string(), "", *planted))).collect();
    for job in check(lock, &steps, 0) {
        assert!(job["reproducible"] == true && each(&job["warnings"], "kind").is_empty(), "{job:#}");
    }
}

#[apply(test!)]
fn causes_in_scripts_are_named() {
    names_every_cause("shell", SHELL);
}

#[apply(test!)]
fn clean_scripts_pass() {
    raises_no_alarm("shell", SHELL);
}

#[apply(test!)]
fn causes_in_compiled_code_are_named() {
    names_every_cause("gcc7", COMPILED);
}

#[apply(test!)]
fn clean_compiled_code_passes() {
    raises_no_alarm("gcc7", COMPILED);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn causes_in_python_are_named() {
    names_every_cause("py36", PYTHON);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn clean_python_passes() {
    raises_no_alarm("py36", PYTHON);
}
