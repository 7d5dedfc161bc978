//! What a new user meets around the build: completions, man pages, schemas, colour and defaults.

mod schema;

use std::process::Command;

use crate::fixture::{BINARY, Project, run};
use crate::harness::need;

#[apply(test!)]
fn bash_completes_commands_flags_and_values() {
    let project = Project::empty();
    project.write("script", project.hermetic(&["completions", "bash"]).succeeds().stdout);
    let complete = r#"source ./script
        COMP_WORDS=(hermetic $1) COMP_CWORD=$(wc -w <<<"$1")
        _hermetic hermetic "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    for (typed, offered) in
        [("ver", "verify"), ("w", "why"), ("build --kee", "--keep-going"), ("build --runtime d", "docker")]
    {
        let output = run(Command::new("bash").args(["-c", complete, "-", typed]).current_dir(&project.dir));
        assert_eq!(output.succeeds().stdout.trim(), offered);
    }
    project.hermetic(&["completions", "csh"]).exits(2).says("bash");
}

#[apply(test!)]
fn fish_completes_and_zsh_reads_its_script() {
    need(&["fish", "zsh"]);
    let project = Project::empty();
    for shell in ["fish", "zsh"] {
        project.write(shell, project.hermetic(&["completions", shell]).succeeds().stdout);
    }
    project
        .sh("export HOME=$PWD; fish --no-config -c 'source ./fish; complete -C \"hermetic build --kee\"'")
        .prints("--keep-going\tAfter a failure");
    project
        .sh("zsh -fec 'autoload compinit; compinit -Du; source ./zsh; echo $_comps[hermetic]'")
        .prints("_hermetic");
}

#[apply(test!)]
fn every_command_has_a_man_page_with_its_examples() {
    need(&["groff"]);
    let project = Project::empty();
    project.hermetic(&["man", "man pages/man1"]).succeeds();
    let page = |name: &str| {
        let shown =
            project.sh(&format!("groff -man -rLL=500n -ww -Tascii -P-cbou 'man pages/man1/{name}.1'"));
        assert_eq!(shown.stderr, "", "{name}");
        shown
    };
    let top = page("hermetic").prints("EXIT CODES").stdout;
    assert!(top.lines().next().unwrap().contains("hermetic manual"), "{top}");
    let help = project.hermetic(&["--help"]).succeeds().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter_map(|line| line[2..].split(' ').next());
    let commands: Vec<_> = listed.filter(|name| !["", "help"].contains(name)).collect();
    assert!(commands.contains(&"build"), "{help}");
    for command in commands {
        assert!(top.contains(&format!("hermetic-{command}(1)")), "{top}");
        page(&format!("hermetic-{command}")).prints(&format!("hermetic {command}"));
    }
    page("hermetic-build").prints("HERMETIC_RUNTIME").prints(" hermetic build --lock cuda10.lock\n");
    page("hermetic-image-export").prints("--base");

    project.write("file", "").hermetic(&["man", "file"]).exits(2).says("cannot create file");
}

#[apply(test!)]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    need(&["script"]);
    let project = Project::empty();
    project.write("hermetic.toml", "lokc = 1\n");
    for args in ["--help", "bulid", "plan", "-C nowhere plan"] {
        let coloured = |variables: &str| {
            let terminal = format!("script -qc \"'{BINARY}' {args}\" /dev/null");
            let shown =
                project.sh(&format!("env -i PATH=\"$PATH\" TERM=xterm {variables} {terminal}")).stdout;
            assert!(shown.contains("error") || shown.contains("Usage"), "{shown}");
            shown.contains('\x1b')
        };
        assert!(coloured(""), "{args}");
        assert!(!coloured("NO_COLOR=1") && !coloured("NO_COLOR=1 CLICOLOR_FORCE=1"), "{args}");
    }
}

#[apply(test!)]
fn log_needs_no_name_where_one_job_is_meant() {
    let project = Project::new("lock = 'shell.lock'\n[step.a]\nrun = 'echo from a'\n");
    let add = |step: &str| {
        let manifest =
            project.read("hermetic.toml") + &format!("[step.{step}]\nrun = 'echo from {step}; false'\n");
        project.write("hermetic.toml", manifest);
    };
    project.hermetic(&["build"]).succeeds();
    project.hermetic(&["log"]).succeeds().prints("from a");
    add("b");
    project.hermetic(&["log"]).exits(2).says("no job has failed");
    project.hermetic(&["build"]).exits(1);
    project.hermetic(&["log"]).succeeds().prints("from b");
    add("c");
    project.hermetic(&["build", "--keep-going"]).exits(1);
    project.hermetic(&["log"]).exits(2).says("2 jobs have failed").says("such as `b`");
}
