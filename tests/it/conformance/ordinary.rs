//! What works on a distribution's builder works in a step.

use super::{Runner, Runtime, on_every_runtime, probe, report};
use crate::fixture::Project;

on_every_runtime!(
    calls_end_as_for_a_plain_user,
    modes_and_empty_folders_reach_the_next_step,
    the_epoch_dates_the_files
);

fn calls_end_as_for_a_plain_user(runner: &Runner) {
    let project = probe("./ordinary; cat /sys/class/net/lo/mtu; echo seen >/dev/stderr", "");
    project.write("ordinary.c", include_str!("ordinary.c")).sh("cc -static -o ordinary ordinary.c");
    assert_eq!(
        report(runner, &project).replace('\n', " "),
        "own=ok unchanged=ok chown=EPERM lchown=EPERM fchown=EPERM fchownat=EPERM \
         seteuid=ok setuid=EPERM setresgid=EPERM getgroups=EINVAL 127.0.0.1=0 ::1=0 /src=1 /src/made=1 /tmp=1 65536 "
    );
}

/// Unlike `mv`, `ln` does not copy when the kernel refuses, and the kernel's rule is the same as for `rename`.
fn linking() -> Project {
    probe(
        r#"for folder in ${TMPDIR:-/tmp /var/tmp $HOME}; do
            echo made > $folder/file; ln $folder/file linked; mv -v $folder/file moved; rm linked moved
        done"#,
        "",
    )
}

#[apply(test!)]
fn natively_a_file_is_renamed_from_any_temporary_folder_into_the_source() {
    for runtime in [Runtime::Native, Runtime::NativeCopy] {
        assert_eq!(report(&runtime.runner(), &linking()).matches("renamed").count(), 3);
    }
}

#[apply(test!)]
fn an_engine_gives_a_cure_for_that_which_works() {
    let (runner, project) = (Runtime::Docker.runner(), linking());
    let cure = "export TMPDIR=/src/.tmp; mkdir $TMPDIR";
    runner.hermetic(&project, &["build"]).exits(1).says(cure);
    project.write(
        "hermetic.toml",
        project.read("hermetic.toml").replace("run = '''", &format!("run = '''{cure}")),
    );
    assert_eq!(report(&runner, &project).matches("renamed").count(), 1);
}

fn modes_and_empty_folders_reach_the_next_step(runner: &Runner) {
    let project = probe(
        "cd /in/stage; find . -mindepth 1 -printf '%p %y %m\n' | sort",
        r#"needs = ["stage"]
[step.stage]
outputs = ["way/root", "way/*.key", "!**/junk"]
run = '''
mkdir -p way/root/log/app way/root/tmp way/root/fixed way/root/swept way/other; cd way
touch a.key root/helper root/fixed/text root/swept/junk root/shadow
chmod 600 a.key; chmod 4711 root/helper; chmod 1777 root/tmp; chmod 0 root/shadow
chmod 444 root/fixed/text; chmod 555 root/fixed; chmod 2750 root; chmod 700 .
'''"#,
    );
    assert_eq!(
        report(runner, &project),
        "./way d 700\n./way/a.key f 600\n./way/root d 2750\n./way/root/fixed d 555\n./way/root/fixed/text f 444\n\
         ./way/root/helper f 4711\n./way/root/log d 755\n./way/root/log/app d 755\n./way/root/shadow f 400\n\
         ./way/root/swept d 755\n./way/root/tmp d 1777\n"
    );
    // No setuid file is left where another user could run it.
    assert_eq!(project.sh("stat -c %a hermetic-out/stage/way/root/helper").stdout, "755\n");
}

fn the_epoch_dates_the_files(runner: &Runner) {
    let project = probe(
        "echo $SOURCE_DATE_EPOCH $(stat -c %Y . text left.o /in/first/made)",
        "needs = ['first']\n[step.first]\nrun = 'touch made'\noutputs = ['made']",
    );
    let manifest = project.write("text", "").write("left.o", "").read("hermetic.toml");
    for (epoch, seconds) in [("'2024-02-29'", 1_709_164_800), ("1999-12-31T23:59:59-01:00", 946_688_399)] {
        project.write("hermetic.toml", format!("epoch = {epoch}\n{manifest}"));
        let older = seconds - 86_400;
        assert_eq!(report(runner, &project), format!("{seconds} {seconds} {seconds} {older} {seconds}\n"));
    }
}
