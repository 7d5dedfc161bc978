//! Each line of "What a step sees".

use std::collections::BTreeMap;

use super::{REPORT, Runner, Runtime, on_every_runtime, probe, report};
use crate::fixture::run;

on_every_runtime!(identity, variables, source, scratch_folders, needs, same_as_native);

fn identity(runner: &Runner) {
    let script = r#"
        echo $(id -u) $(id -g) $(id -G) $(id -un) $(uname -n) $(umask) $(pwd) $(ulimit -c) $(ulimit -s)
        grep -E '^(Cap...|NoNewPrivs|SigIgn|SigBlk):' /proc/self/status | tr -d '\t' | sed 's/:0*$/:0/' | sort | tr '\n' ' '
        echo
        echo $(tail -n +3 /proc/net/dev | cut -d: -f1) $(readlink /proc/self/fd/0) $(ls /proc/self/fd)"#;
    assert_eq!(
        report(runner, &probe(script, "")),
        "1000 1000 1000 hermetic hermetic 0022 /src 0 8192\n\
         CapAmb:0 CapBnd:0 CapEff:0 CapInh:0 CapPrm:0 NoNewPrivs:1 SigBlk:0 SigIgn:0 \n\
         lo /dev/null 0 1 2 3\n"
    );
}

fn variables(runner: &Runner) {
    let keys = r#"env = { OWN = "two words\n\"é\" $HOME=", EMPTY = "", NVIDIA_VISIBLE_DEVICES = "all" }"#;
    let project = probe(r#"tr '\0' '|' < /proc/$$/environ; refused ls /dev/nvidia*"#, keys);
    let printed = report(runner, &project);
    let mut seen: BTreeMap<_, _> =
        printed.trim_end().split_terminator('|').map(|pair| pair.split_once('=').unwrap()).collect();
    assert!(seen.remove("JOBS").unwrap().parse::<u32>().unwrap() > 0);
    assert!(seen.remove("PATH").unwrap().starts_with("/opt/base/bin:"));
    seen.retain(|name, _| !name.starts_with("CONDA_"));
    let expected = [
        ("CMAKE_INSTALL_ALWAYS", "1"),
        ("EMPTY", ""),
        ("HOME", "/home/hermetic"),
        ("HOSTNAME", "hermetic"),
        ("LANG", "C.UTF-8"),
        ("LC_ALL", "C.UTF-8"),
        ("NVIDIA_VISIBLE_DEVICES", "all"),
        ("OWN", "two words\n\"é\" $HOME="),
        ("PERL_HASH_SEED", "0"),
        ("PMIX_MCA_gds", "hash"),
        ("PYTHONHASHSEED", "0"),
        ("SOURCE_DATE_EPOCH", "946684800"),
        ("TZ", "UTC"),
    ];
    assert_eq!(seen, expected.into());
}

fn source(runner: &Runner) {
    let long = "n".repeat(150);
    let project = probe(
        r#"find . -printf '%p %y %m %U:%G %Ts %l\n' | sed 's/nnn*/N/g; s/ $//' | sort
        echo changed > plain; rm 'a, b: é/tool'; mv 'a, b: é' moved; ln plain linked; cat linked"#,
        "",
    );
    project.write("plain", "original").write("a, b: é/tool", "").write(&long, "");
    project.sh(&format!("chmod 600 plain; chmod 700 a,* a,*/tool; ln -s ./x//y/ odd; ln -s {long} far"));
    assert_eq!(
        report(runner, &project),
        ". d 755 1000:1000 946684800\n\
         ./N f 644 1000:1000 946684800\n\
         ./a, b: é d 755 1000:1000 946684800\n\
         ./a, b: é/tool f 755 1000:1000 946684800\n\
         ./far l 777 1000:1000 946684800 N\n\
         ./odd l 777 1000:1000 946684800 ./x//y/\n\
         ./plain f 644 1000:1000 946684800\n\
         changed\n"
    );
}

fn scratch_folders(runner: &Runner) {
    let project = probe(
        r#"for folder in /tmp /var/tmp "$HOME"; do
            echo $(stat -c '%n %a %u' $folder) $(ls -A $folder)
            printf '#!/bin/sh\necho ran' > $folder/program; chmod +x $folder/program; $folder/program
        done
        head -c 70000000 /dev/zero > /dev/shm/large"#,
        "",
    );
    for _ in 0..2 {
        runner.hermetic(&project, &["build", "--no-cache"]).succeeds();
        assert_eq!(
            project.read(REPORT),
            "/tmp 1777 1000\nran\n/var/tmp 1777 1000\nran\n/home/hermetic 755 1000\nran\n"
        );
    }
}

/// Outputs come back as they were made, and are the next step's input.
fn needs(runner: &Runner) {
    let project = probe(
        r#"find /in ! -type d -printf '%p %y %m %U:%G %Ts %s\n' | sort"#,
        r#"needs = ["first"]
[step.first]
outputs = ["out/lib", "out/lib.so", "out/*.txt"]
run = '''
mkdir -p out/lib; cd out
echo text > lib/a; ln lib/a lib/b; printf x > lib/tool; ln -s lib/tool lib.so; : > empty.txt; : > unwanted
chmod 500 lib/tool lib .
'''"#,
    );
    assert_eq!(
        report(runner, &project),
        "/in/first/out/empty.txt f 644 1000:1000 946684800 0\n\
         /in/first/out/lib.so l 777 1000:1000 946684800 8\n\
         /in/first/out/lib/a f 644 1000:1000 946684800 5\n\
         /in/first/out/lib/b f 644 1000:1000 946684800 5\n\
         /in/first/out/lib/tool f 500 1000:1000 946684800 1\n"
    );
}

/// Everything else that could be written into an output, compared and not spelt out.
fn same_as_native(runner: &Runner) {
    let project = probe(
        r#"cat /etc/hosts /etc/hostname /etc/resolv.conf /etc/passwd /etc/group
        tr '\0' '\n' < /proc/$$/environ | sort
        ls /dev | grep -vx -e mqueue -e core
        find /opt /bin/ /usr ! -type d -printf '%p %y %m %U:%G %s %l\n' -type f -printf '%p %Ts\n' | sort | sha256sum"#,
        "",
    );
    let native = report(&Runtime::Native.runner(), &project);
    assert!(native.contains("localhost"), "{native}");
    run(&mut runner.command(&project, &["build", "--no-cache"])).succeeds();
    assert_eq!(project.read(REPORT), native);
}
