//! The scripts of the GitHub Action and the GitLab template, run as a runner would. `ci/lint` checks their YAML.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::fixture::{BINARY, Output, Project, repository, run};
use crate::harness::need;
use crate::native::manifest;

/// A runner that says it restricts user namespaces, and whose `sudo` only takes a note.
fn runner() -> Project {
    need(&["git"]);
    let project = Project::new(&manifest("cat /proc/sys/kernel/random/uuid"));
    project
        .write("../bin/sysctl", "#!/bin/sh\necho 1\n")
        .write("../bin/sudo", "#!/bin/sh\necho sudo \"$@\"\n");
    project.sh("chmod +x ../bin/*; mkdir ../temp; git init -q");
    project
}

fn script(project: &Project, program: impl AsRef<Path>, args: &[&str], variables: &[(&str, &str)]) -> Output {
    let (stand_ins, built) = (project.outside("bin"), Path::new(BINARY).parent().unwrap());
    let path = format!("{}:{}:{}", stand_ins.display(), built.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new(program.as_ref());
    command.args(args).current_dir(&project.dir).env("PATH", path).envs(variables.iter().copied());
    command.env("HERMETIC_CACHE", &project.cache).env("HERMETIC_CONFIG", project.outside("config.toml"));
    command.env("RUNNER_TEMP", project.outside("temp")).env("GITHUB_OUTPUT", project.outside("output"));
    run(command.env("CI_PROJECT_DIR", &project.dir).env_remove("GITHUB_STEP_SUMMARY"))
}

fn step(project: &Project, name: &str, variables: &[(&str, &str)]) -> Output {
    script(project, repository("ci/github/steps"), &[name], variables)
}

const LIFTED: &str = "sudo -n sysctl -w kernel.apparmor_restrict_unprivileged_userns=0";

#[apply(test!)]
fn the_action_lifts_the_restriction_only_where_it_may() {
    let project = runner();
    for (input, environment, lifts) in [
        ("auto", "github-hosted", true),
        ("auto", "self-hosted", false),
        ("true", "self-hosted", true),
        ("false", "github-hosted", false),
    ] {
        let variables = [("INPUT_ALLOW_NAMESPACES", input), ("RUNNER_ENVIRONMENT", environment)];
        let said = step(&project, "allow-namespaces", &variables).succeeds().stdout;
        assert_eq!((said.contains(LIFTED), said.contains("::notice::")), (lifts, !lifts), "{variables:?}");
    }
    step(&project, "allow-namespaces", &[("INPUT_ALLOW_NAMESPACES", "yes")]).exits(2);
    project.write("../bin/sudo", "#!/bin/sh\nexit 127\n");
    step(&project, "allow-namespaces", &[("INPUT_ALLOW_NAMESPACES", "true")]).succeeds().prints("::notice::");
    project.write("../bin/sysctl", "#!/bin/sh\nexit 1\n");
    assert_eq!(
        step(&project, "allow-namespaces", &[("INPUT_ALLOW_NAMESPACES", "true")]).succeeds().stdout,
        ""
    );
}

#[apply(test!)]
fn the_action_downloads_a_release_and_compiles_any_other_commit() {
    use crate::image::server::{Reply, Server};
    need(&["curl"]);
    let project = runner();
    project.write("../bin/cargo", "#!/bin/sh\necho compiling\n").sh(
        "cd ..; chmod +x bin/cargo; mkdir -p page/v1.0.0; cd page/v1.0.0; echo released > hermetic
        tar czf hermetic-build-x86_64-unknown-linux-gnu-v1.0.0.tgz hermetic; echo arm > hermetic
        tar czf hermetic-build-aarch64-unknown-linux-gnu-v1.0.0.tgz hermetic; sha256sum * > SHA256SUMS",
    );
    let page = project.outside("page");
    let server = Server::start(move |request| {
        let file = request
            .target
            .strip_prefix("/team/tool/releases/download/")
            .map(|path| fs::read(page.join(path)));
        file.and_then(Result::ok).map_or(Reply::new(404, ""), |bytes| Reply::new(200, bytes))
    });
    let (address, path) = (format!("http://{}", server.host), project.outside("path"));
    let install = |reference| {
        project.sh("rm -rf ../temp/hermetic");
        let place = [
            ("GITHUB_SERVER_URL", &address[..]),
            ("ACTION_REPOSITORY", "team/tool"),
            ("ACTION_REF", reference),
        ];
        step(
            &project,
            "install",
            &[&place[..], &[("GITHUB_PATH", path.to_str().unwrap()), ("no_proxy", "*")]].concat(),
        )
    };
    install("main").succeeds().prints("compiling");
    install("v2.0.0").succeeds().prints("compiling");
    assert_eq!(install("v1.0.0").succeeds().stdout, "");
    assert_eq!(project.read("../temp/hermetic/program/bin/hermetic"), "released\n");
    project.sh("echo >> ../page/v1.0.0/hermetic-build-x86_64-unknown-linux-gnu-v1.0.0.tgz");
    install("v1.0.0").exits(3);
    project.write("../bin/uname", "#!/bin/sh\necho aarch64\n").sh("chmod +x ../bin/uname");
    install("v1.0.0").succeeds();
    assert_eq!(project.read("../temp/hermetic/program/bin/hermetic"), "arm\n");
}

#[apply(test!)]
fn with_the_actions_results_a_new_runner_needs_no_toolchain() {
    need(&["jq"]);
    let (first, second) = (runner(), runner());
    let variables = [
        ("INPUT_JOBS", "it"),
        ("INPUT_FLAGS", "--out 'the $(out)'\n-k"),
        ("INPUT_MAX_RESULTS_MB", "100"),
        ("USES_CACHE", "true"),
    ];
    first.sh("mkdir ../temp/hermetic; ln -s ../../cache ../temp/hermetic/cache");
    for name in ["survey", "keys", "fetch", "build"] {
        step(&first, name, &variables).succeeds();
    }
    let outputs = first.read("../output");
    let outputs: BTreeMap<&str, &str> = outputs.lines().filter_map(|line| line.split_once('=')).collect();
    assert_eq!(Vec::from_iter(outputs.keys().copied()), ["out", "receipt", "results", "toolchains"]);
    assert!(outputs["out"].ends_with("/the $(out)"));

    step(&second, "keys", &variables).succeeds();
    assert!(second.read("../output").contains(outputs["results"]));
    second.sh(&format!("cp -R '{}' ../temp/hermetic", first.outside("temp/hermetic/results").display()));
    step(&second, "build", &variables).succeeds().says("pulled");
    assert_eq!(second.read("the $(out)/receipt.json"), fs::read_to_string(outputs["receipt"]).unwrap());
    assert!(!second.outside("temp/hermetic/cache/v1/roots").exists());

    first.write("hermetic.toml", manifest("exit 1"));
    step(&first, "build", &variables).exits(1);
}

#[apply(test!)]
fn the_gitlab_job_keeps_its_results_out_of_the_source() {
    #[derive(serde::Deserialize)]
    struct Job {
        variables: BTreeMap<String, String>,
        script: Vec<String>,
    }
    let template = fs::read_to_string(repository("ci/gitlab/hermetic.yml")).unwrap();
    let job = &serde_saphyr::from_str::<BTreeMap<String, Job>>(&template).unwrap()[".hermetic-build"];
    let pipeline = |project: &Project, more: &[(&str, &str)]| {
        let defaults = job.variables.iter().map(|(name, value)| (&name[..], &value[..]));
        let variables: Vec<_> = defaults.chain(more.iter().copied()).collect();
        script(project, "sh", &["-ec", &job.script.join("\n")], &variables)
    };
    let (first, second) = (runner(), runner());
    assert!(!pipeline(&first, &[]).succeeds().says("pushed").stdout.contains(LIFTED));
    second.sh(&format!("mkdir .hermetic; cp -R '{}' .hermetic", first.path(".hermetic/results").display()));
    pipeline(&second, &[("HERMETIC_ALLOW_NAMESPACES", "true")]).succeeds().says("pulled").prints(LIFTED);
    assert_eq!(second.read("hermetic-out/it/seen"), first.read("hermetic-out/it/seen"));
    assert!(second.read(".hermetic/summary.md").contains("| it | cached, pulled |"));
    pipeline(&second, &[("HERMETIC_ARGS", "absent")]).exits(2);
}
