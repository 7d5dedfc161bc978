//! What the library does to a small program with the name of one of NVIDIA's.

use crate::conformance::{Runner, on_every_runtime};
use crate::fixture::Project;

on_every_runtime!(it_gives_these_ids_and_spares_signals);

/// A step that compiles the stand-in to `other`, and then runs `script` with its output kept.
pub fn project(lock: &str, script: &str) -> Project {
    let project = Project::new(&format!(
        "lock = '{lock}'\n[step.s]\noutputs = ['report']\nrun = '''
gcc stand-in.c -o other; touch /tmp/now; exec 3>&2 > report 2>&1; trap 'test $? = 0 || cat report >&3' EXIT
{script}\n'''"
    ));
    project.write("stand-in.c", include_str!("stand-in.c"));
    project
}

#[track_caller]
pub fn report(project: &Project) -> String {
    project.hermetic(&["build"]).succeeds();
    project.read("hermetic-out/s/report")
}

const GOLDEN: &str = "\
nvcc: id 1174653451, time real, signals 2
nvcc.real: id 1174653451, time real, signals 2
cudafe++: id 1815545551, time fixed, signals 2
cicc: id 1815545551, time fixed, signals 2
ptxas: id real, time fixed, signals 2
nvlink: id real, time fixed, signals 2
gcc: id real, time real, signals 2
id 1174653451, time real, signals 2
id 2087853523, time fixed, signals 2
";

/// The programs are compiled natively, so that an engine need load only the small toolchain.
fn it_gives_these_ids_and_spares_signals(runner: &Runner) {
    let project = Project::new(
        r##"[step.made]
lock = "gcc7.lock"
inputs = ["stand-in.c"]
run = "gcc stand-in.c -o lazy; gcc -pie -fPIE -fno-plt -Wl,-z,now,-z,relro stand-in.c -o sealed"
outputs = ["lazy", "sealed"]
[step.s]
lock = "shell.lock"
needs = ["made"]
outputs = ["report"]
run = '''
touch /tmp/now; exec > report; printf '# 1 "/tmp/%s/a.h"\nint a;\n' $$ > a.ii
for name in nvcc nvcc.real cudafe++ cicc ptxas nvlink gcc; do
    cp /in/made/lazy $name; printf "$name: "; ./$name a.ii
done
cp -f /in/made/sealed nvcc; env -i ./nvcc -I include --threads=$JOBS a.ii
echo 'int b;' >> a.ii; ./cicc a.ii
'''
"##,
    );
    project.write("stand-in.c", include_str!("stand-in.c")).hermetic(&["build", "made"]).succeeds();
    runner.hermetic(&project, &["build"]).succeeds();
    assert_eq!(project.read("hermetic-out/s/report"), GOLDEN);
}

/// Calls that differ only in a search folder have one id, as do calls whose hashes collide.
#[apply(test!)]
fn calls_with_one_id_take_turns() {
    let report = report(&project(
        "gcc7.lock",
        "cp other nvcc
for folder in a a a b c d; do ./nvcc hold -I$folder >> ids & all=\"$all $!\"; done
for one in $all; do wait $one; done; uniq -c ids",
    ));
    assert!(report.trim().starts_with("6 ") && report.lines().count() == 1, "{report}");
}

#[apply(test!)]
fn an_id_that_cannot_be_locked_stops_the_call() {
    project("gcc7.lock", "cp other nvcc; mkdir /tmp/.hermetic-nvcc; ./nvcc")
        .hermetic(&["build"])
        .exits(1)
        .says("cannot lock /tmp/.hermetic-nvcc");
}
