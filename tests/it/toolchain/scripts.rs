//! `[[run]]` and `[source]` in a definition: what a script may do, and what the lock pins of it.

use super::{LOCK, from_shipped, probe, seen};
use crate::conformance::Runtime;
use crate::fixture::{Output, Project, run};
use crate::image::samples::busybox_layer;
use crate::image::without_root;

/// An empty cache, and a `t.toml` with a small root on its first line and `rest` after it.
pub fn project(rest: &str) -> Project {
    let project = Project::empty();
    let files = busybox_layer().dir("etc").file("etc/motd", "old\n").file("etc/obsolete", "");
    let files = files.file("usr/share/doc/a", "").file("usr/share/man/b", "").symlink("lib", "usr/share");
    project.write("root.tar", [&files.0[..], &[0; 1024]].concat());
    define(&project, rest);
    project
}

fn define(project: &Project, rest: &str) {
    project.write("t.toml", format!("image = 'rootfs:root.tar'\n{rest}\n"));
}

/// A project whose toolchain copies `word`, a source, to `/word`, and whose step prints that.
pub fn with_word(word: &str) -> Project {
    let project =
        project("source.word = { url = 'word', license = 'MIT' }\n[[run]]\nscript = 'cp word /word'");
    project.write("word", word).hermetic(LOCK).succeeds();
    probe(&project, "cat /word");
    project
}

/// The numbers of the scripts that a command ran.
pub fn ran(output: &Output) -> String {
    let mut numbers =
        Vec::from_iter(output.stderr.split("running [[run]] script ").skip(1).map(|rest| &rest[..1]));
    numbers.dedup();
    numbers.concat()
}

/// As vendors ship them: a shell script with a tar after it, whose files have another owner.
const INSTALLER: &str = r#"#!/bin/sh
[ "$(id -u)" = 0 ] || { echo run me as root; exit 1; }
set -e; work=$(mktemp -d); sed '1,/^PAYLOAD$/d' "$0" | tar -xzf - -C "$work"
mkdir -p /opt /etc/profile.d /var/log; mv "$work/sdk-1.0" /opt; chown -R 0:50 /opt/sdk-1.0
ln -s sdk-1.0 /opt/sdk; ln /opt/sdk/bin/tool /opt/sdk/bin/alias; chmod 555 /opt/sdk/bin; mkdir -m 0 /opt/sdk/shut
echo 'export SDK=/opt/sdk' >/etc/profile.d/sdk.sh; echo new >>/etc/motd; date >/var/log/sdk.log
rm -r /etc/obsolete /usr/share/doc /usr/share/man /lib; ln -s /opt/sdk /usr/share/man; mkdir /lib; : >/lib/own
exit
PAYLOAD
"#;

fn with_installer() -> Project {
    let project = project(
        "source.'sdk.run'.url = 'sdk.run'\nenv.PATH = '/opt/sdk/bin:${PATH}'\ncheck = 'tool'\n\
         [[run]]\nscript = 'sh sdk.run'",
    );
    project.write("sdk.run", INSTALLER).write("sdk-1.0/bin/tool", "#!/bin/sh\necho tool 1.0\n");
    project.sh("chmod 755 sdk-1.0 sdk-1.0/bin sdk-1.0/bin/tool
        tar --mtime=@5 --owner=123 --group=456 --numeric-owner -c sdk-1.0 | gzip -n >>sdk.run");
    probe(
        &project,
        ". /etc/profile.d/sdk.sh; $SDK/bin/alias; cat /etc/motd; echo /etc/obs* /usr/share/* /lib/* /var/log/*
        readlink /usr/share/man; stat -c '%a %Y' /opt/sdk/bin/tool",
    );
    project
}

#[apply(test!)]
fn an_installer_gives_one_toolchain_for_any_user_umask_and_runtime() {
    let expected =
        "tool 1.0\nold\nnew\n/etc/obs* /usr/share/man /lib/own /var/log/*\n/opt/sdk\n755 946684800\n";
    let (first, second, third) = (with_installer(), with_installer(), with_installer());
    first.hermetic(LOCK).succeeds();
    assert_eq!(seen(&first, first.hermetic(&["build"])), expected);

    run(&mut without_root(&second, &second.command(LOCK))).succeeds();
    assert_eq!(second.read("t.lock"), first.read("t.lock"));

    let docker = Runtime::Docker.runner();
    let built = docker.hermetic(third.write("t.lock", first.read("t.lock")), &["build"]);
    assert_eq!(ran(&built), "1");
    assert_eq!(seen(&third, built), expected);
    assert_eq!(third.read("hermetic-out/receipt.json"), first.read("hermetic-out/receipt.json"));
    docker.hermetic(&third, &["lock", "--update", "t.toml"]).succeeds().says("up to date");
}

#[apply(test!)]
fn a_library_that_is_built_by_hand_is_found_with_no_flag() {
    let project = from_shipped("gcc7");
    project
        .write("lib/answer.c", "int answer(void) { return 42; }")
        .write("lib/answer.h", "int answer(void);");
    project.write(
        "lib/configure",
        "printf '%s\\n\\t%s\\n' install: 'cc -shared -fPIC -Wl,-soname,libanswer.so.1 -o libanswer.so.1 answer.c \
         && cc -c answer.c && ar rcU libanswer.a answer.o && ln -s libanswer.so.1 libanswer.so \
         && cp -P lib* /usr/local/lib && cp answer.h /usr/local/include' >Makefile",
    );
    project.sh("chmod +x lib/configure; tar cf lib.tar lib");
    let more = "[source.lib]\nurl = 'lib.tar'\nstrip-components = 1\n\
                [[run]]\nscript = 'cd lib && ./configure && make install && ldconfig'";
    project.write("t.toml", project.read("t.toml") + more).hermetic(LOCK).succeeds();
    probe(
        &project,
        "printf '#include <answer.h>\\n#include <iostream>\\nint main() { std::cout << answer(); }' >m.cc
        sed -i '1s/.*/extern \"C\" {\\n&\\n}/' m.cc; c++ m.cc -lanswer; ./a.out; ldd a.out | grep -o ' /usr/local[^ ]*'",
    );
    for runtime in [Runtime::Native, Runtime::Docker] {
        let built = runtime.runner().hermetic(&project, &["build", "--no-cache"]);
        assert_eq!(seen(&project, built), "42 /usr/local/lib/libanswer.so.1\n");
    }
}

#[apply(test!)]
fn a_first_script_that_is_added_inside_a_lock_opens_usr_local_too() {
    let project = from_shipped("gcc7");
    project.hermetic(LOCK).succeeds();
    project.write("t.lock", project.read("t.lock") + "\n[[definition.run]]\nscript = ': >/made'\n");
    project.hermetic(&["lock", "t.lock"]).succeeds();
    assert!(project.read("t.lock").contains("/usr/local/lib/pkgconfig"));
}

#[apply(test!)]
fn a_script_changes_no_other_toolchain_in_the_cache() {
    let project = project("");
    probe(&project, "cat /etc/motd; stat -c %a /etc/obsolete");
    let [first, second] = ["echo a >>/etc/motd; chmod 600 /etc/obsolete", "echo b >>/etc/motd"]
        .map(|script| format!("[[run]]\nscript = '{script}'\n"));
    let plain = (String::new(), "old\n644\n");
    let one = (first.clone(), "old\na\n600\n");
    for (scripts, expected) in [&plain, &(first + &second, "old\na\nb\n600\n"), &one, &plain] {
        define(&project, scripts);
        project.hermetic(LOCK).succeeds();
        let built = project.hermetic(&["build", "--no-cache"]);
        assert!(!built.stderr.contains("warning"), "{}", built.stderr);
        assert_eq!(seen(&project, built), *expected);
    }
    project.hermetic(&["cache", "verify"]).succeeds();
}

#[apply(test!)]
fn only_a_changed_script_and_those_after_it_run_again() {
    let project = project("");
    let write = |words: [&str; 3]| {
        define(
            &project,
            &words.map(|word| format!("[[run]]\nscript = '''\necho {word} >>/log\n'''\n")).concat(),
        );
    };
    write(["a", "b", "c"]);
    assert_eq!(ran(&project.hermetic(LOCK).succeeds()), "123");
    probe(&project, "cat /log");
    project.write("t.toml", format!("\u{feff}{}", project.read("t.toml").replace('\n', "\r\n")));
    assert_eq!(ran(&project.hermetic(LOCK).succeeds().says("up to date")), "");
    project.sh("rm -r ../cache/v1/roots");
    assert_eq!(ran(&project.hermetic(&["build"]).succeeds()), "");

    write(["a", "x", "c"]);
    project.hermetic(&["build"]).exits(2).says("t.lock is stale");
    assert_eq!(ran(&project.hermetic(LOCK).succeeds().says("~ script 2")), "23");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "a\nx\nc\n");

    project.write("t.lock", project.read("t.lock").replace("echo x", "echo y")).sh("rm t.toml");
    project.hermetic(&["build"]).exits(2).says("the lock is stale: this script").says("t.lock:");
}

#[apply(test!)]
fn a_changed_source_makes_the_lock_stale() {
    let project = with_word("one");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "one");
    project.write("word", "two").hermetic(&["build"]).exits(3).says("t.lock is stale: word");
    project.hermetic(&["image", "export", "t.lock", "-o", "../i.tar"]).exits(3).says("t.lock is stale");
    project.hermetic(&["lock"]).succeeds().says("~ source word");
    assert_eq!(seen(&project, project.hermetic(&["build"])), "two");

    project.write("other", "three").write("t.toml", project.read("t.toml").replace("'word'", "'other'"));
    project.hermetic(&["build"]).exits(2).says("t.lock is stale");
    project.hermetic(&["lock", "t.toml", "-o", "deep/t.lock"]).succeeds();
    project.sh("rm -r ../cache");
    assert_eq!(seen(&project, project.hermetic(&["build", "--lock", "deep/t.lock"])), "three");
}

#[apply(test!)]
fn lock_with_no_argument_loses_no_edit_of_a_script() {
    let project = with_word("one");
    let edit = |file: &str, from: &str, to: &str| {
        project.write(file, project.read(file).replace(from, to));
    };
    edit("t.toml", "cp word", "echo two >");
    project.hermetic(&["lock"]).succeeds();
    assert_eq!(seen(&project, project.hermetic(&["build"])), "two\n");

    let lock = project.read("t.lock");
    project.write("t.lock", lock.split_once("\n[[run]]").unwrap().0);
    edit("t.toml", "echo two", "echo three");
    project.hermetic(&["lock"]).exits(2).says("either may hold an edit");

    edit("t.toml", "echo three", "echo two");
    project.write("t.lock", lock.replace("echo two", "echo four")).hermetic(&["lock"]).succeeds();
    assert_eq!(seen(&project, project.hermetic(&["build"])), "four\n");
}

#[apply(test!)]
fn a_script_that_is_not_reproducible_is_not_locked() {
    for command in ["date", "head -c8 /dev/urandom", "echo $JOBS", "echo $$"] {
        let project = project(&format!("[[run]]\nscript = 'echo 1 >/etc/same; {command} >/etc/stamp'"));
        let refused =
            project.hermetic(LOCK).exits(3).says("script 1 is not reproducible").says("t.toml:3:10");
        assert!(!refused.says("/etc/stamp").stderr.contains("\n  /etc/same"));
        assert!(!project.path("t.lock").exists());
    }
}

#[apply(test!)]
fn a_layer_that_its_script_does_not_make_is_refused() {
    let project = with_word("honest");
    let pin = |project: &Project| project.read("t.lock").rsplit_once("size = ").unwrap().1.to_owned();
    let (lock, honest) = (project.read("t.lock"), pin(&project));
    project.write("word", "forged").hermetic(LOCK).succeeds();
    project.write("t.lock", lock.replace(&honest, &pin(&project))).write("word", "honest");

    project.hermetic(&["build"]).succeeds();
    project.hermetic(&["verify", "--rebuild"]).exits(3).says("did not make what the lock pins");
    project.sh("rm -r ../cache");
    project.hermetic(&["build"]).exits(3).says("did not make what the lock pins").says("t.lock:");
}

#[apply(test!)]
fn a_script_that_installs_where_nothing_is_kept_gets_a_warning() {
    project("[[run]]\nscript = 'mkdir $HOME/sdk'").hermetic(LOCK).succeeds().says("script 1 changed nothing");
}

#[apply(test!)]
fn mistakes_name_their_line_and_keep_the_old_lock() {
    let project = with_word("one");
    let good = project.read("t.lock");
    for (rest, code, line, cause) in [
        ("[[run]]\nscript = 'echo oh no; false; :'", 1, 3, "script 1 failed (exit status 1)"),
        ("[[run]]\nscript = 'exit 9$(grep -c : /proc/net/dev)'", 1, 3, "status 91"),
        ("[[run]]\nscript = ' '", 2, 3, "the script is empty"),
        ("[[run]]\nscript = ':'\nnetwork = true", 2, 4, "network"),
        ("[source.a]\nurl = 'absent'\n[[run]]\nscript = ':'", 4, 2, "absent"),
        ("[source.a]\nurl = 'https://me:secret@a.test/a'", 2, 2, "login"),
        ("source.a = { git = '.', history = true }", 2, 2, "history"),
    ] {
        define(&project, rest);
        project.hermetic(LOCK).exits(code).says(&format!("t.toml:{line}:")).says(cause);
        assert_eq!(project.read("t.lock"), good);
    }
}
