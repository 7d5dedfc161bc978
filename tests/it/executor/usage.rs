//! Mistakes in the flags, and services that cannot run the job.

use super::{build, client, cluster, configure};
use crate::casd::{Casd, Relay};
use crate::fixture::{Project, run};
use crate::native::manifest;

#[apply(test!)]
fn bad_flags_are_refused_before_anything_is_contacted() {
    let project = Project::new(&manifest("true"));
    let url = format!("grpc://{}", Relay::to(project.outside("nothing")).host);
    for (args, cause) in [
        (&["--executor", &url.replace("grpc", "https")][..], "not the address of a gRPC service"),
        (&["--executor", &url, "--offline"], "--offline forbids"),
        (&["--executor", &url, "--gpus", "0"], "--gpu-platform"),
        (&["--executor", &url, "--platform", "pool"], "NAME=VALUE"),
        (&["--platform", "pool=large"], "--executor"),
    ] {
        project.hermetic(&[&["build"], args].concat()).exits(2).says(cause);
    }
    let mut command = project.command(&["build", "--executor", &url]);
    let refused = run(command.env("HERMETIC_EXECUTOR_HEADERS", "Bearer secret")).exits(2).says("NAME=VALUE");
    assert!(!refused.stderr.contains("secret"));
    run(project.command(&["build", "--executor="]).env("HERMETIC_EXECUTOR", &url)).succeeds();
}

#[apply(test!)]
fn a_service_that_is_down_or_only_a_cache_stops_the_build() {
    let casd = Casd::start();
    let project = client(&casd, &manifest("true"));
    build(&project, &casd, &[]).exits(4).says("it is a cache, and runs no jobs");
    let url = casd.url.clone();
    drop(casd);
    project.hermetic(&["build", "--executor", &url]).exits(4).says(&format!("error: executor {url}"));
}

#[apply(test!)]
fn a_worker_that_cannot_start_the_program_says_why() {
    let casd = cluster(&[]);
    let project = client(&casd, &manifest("true"));
    configure(&project, &casd.url, "worker-binary = 'absent'");
    build(&project, &casd, &[]).exits(2).says(project.outside("absent").to_str().unwrap());
    configure(&project, &casd.url, "worker-binary = '/bin/true'");
    build(&project, &casd, &[]).exits(4).says("its worker could not run the job").says("static");
}
