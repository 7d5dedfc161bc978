//! `--collect` and `--index`.

use crate::fixture::Project;
use crate::harness::need;
use crate::toolchain::pypi::publish;

const STEPS: &str = "lock = 'shell.lock'
[step.a]
run = 'mkdir -p lib/deep; cat word >lib/deep/libone.so.1; ln -s deep/libone.so.1 lib/libone.so; : >\"lib/[é] *\"'
outputs = ['lib']
[step.hidden]
run = 'echo >hidden'
outputs = ['hidden']
publish = false
";

#[apply(test!)]
fn the_published_files_are_collected_and_are_no_source() {
    need(&["git"]);
    for has_git in [false, true] {
        let project = Project::new(STEPS);
        project.write("word", "one").write("flat/notes", "mine");
        if has_git {
            project.sh("git init -q; git add .; git commit -qm one");
        }
        let collect = || project.hermetic(&["build", "--collect", "flat", "--json"]).succeeds().json();
        collect();
        assert_eq!(project.sh("LC_ALL=C ls flat").stdout, "[é] *\nlibone.so\nlibone.so.1\nnotes\n");
        assert_eq!(project.read("flat/libone.so"), "one");
        assert_eq!(collect()["jobs"][0]["status"], "cached");
        assert!(!has_git || project.sh("git status --porcelain").stdout.is_empty());

        project.write("word", "two");
        collect();
        assert_eq!([project.read("flat/libone.so"), project.read("flat/notes")], ["two", "mine"]);
    }
}

#[apply(test!)]
fn nothing_is_collected_if_two_files_have_one_name_or_a_users_file_is_in_the_way() {
    let project =
        Project::new(&format!("{STEPS}[step.b]\nrun = 'cat word >libone.so.1'\noutputs = ['lib*']\n"));
    project.write("word", "one").write("flat/.gitignore", "*").write("flat/libone.so.1", "mine");
    let collect = |step: &[&str]| project.hermetic(&[&["build", "--collect", "flat"], step].concat());
    collect(&[]).exits(2).says("two files of one name: a/lib/deep/libone.so.1 and b/libone.so.1");
    collect(&["a"]).exits(2).says("flat/libone.so.1 is in the way");
    assert_eq!(project.sh("ls flat; cat flat/*").stdout, "libone.so.1\nmine");

    project.sh("rm flat/libone.so.1");
    for word in ["one", "two"] {
        project.write("word", word);
        collect(&["a"]).succeeds();
        assert_eq!([project.read("flat/libone.so.1"), project.read("flat/.gitignore")], [word, "*"]);
    }
    project.hermetic(&["build", "--collect", "."]).exits(2).says("give --collect a folder of its own");
    project.hermetic(&["build", "a", "--collect", "flat", "--index", "simple"]).exits(2).says("no wheel");
}

#[apply(test!)]
fn pip_and_uv_install_each_variant_from_its_index_and_check_the_hash() {
    need(&["ci-python", "uv"]);
    let project = Project::new("lock = 'shell.lock'\n[step.a]\nrun = 'cp in/* .'\noutputs = ['*.whl']\n");
    let release = |versions: &[&str]| {
        project.sh("rm -rf in; mkdir in");
        for version in versions {
            let wheel = publish(&project, "demo", version, "Requires-Python: >=3, <4\n");
            project.sh(&format!("cp '{}' in", wheel.display()));
        }
        project
            .hermetic(&["build", "--collect", "../my site/files", "--index", "../my site/simple"])
            .succeeds();
    };
    release(&["1+cu128"]);
    release(&["2+cpu", "2+cu128", "3"]);
    let install = |tool: &str, variant: &str, requirement: &str| {
        let index = format!("file://{}/simple/{variant}", project.outside("my%20site").display());
        format!(
            "rm -rf to; {tool} install -q --no-cache-dir --target to --index-url {index} {requirement} && ls to"
        )
    };
    let pip = "env PIP_FIND_LINKS= ci-python -m pip";
    for tool in [pip, "uv pip"] {
        project.sh(&install(tool, "cpu", "demo")).prints("demo-2+cpu.dist-info");
        project.sh(&install(tool, "cu128", "demo==1")).prints("demo-1+cu128.dist-info");
        project.sh(&install(tool, "", "demo")).prints("demo-3.dist-info");
    }
    assert!(
        project.read("../my site/simple/demo/index.html").contains("data-requires-python=\"&gt;=3, &lt;4\"")
    );
    project.sh("echo >>\"$(ls ../my*/files/demo-3-*.whl)\"");
    project.sh(&format!("! ( {} )", install(pip, "", "demo"))).says("DO NOT MATCH THE HASHES");
}
