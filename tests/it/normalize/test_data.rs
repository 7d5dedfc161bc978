//! Archives that are data for tests, whose bytes are what they test.

use super::build;
use crate::fixture::Project;
use crate::harness::need;

#[apply(test!)]
fn an_archive_from_the_source_is_packed_and_passed_on_as_it_is() {
    need(&["zip", "unzip", "tar"]);
    let project = Project::new(
        r#"lock = "shell.lock"
[step.pack]
run = "cp dated.zip renamed.zip; echo made > made; gzip made; tar -czf src.tgz renamed.zip made.gz; mkdir testdata; cp dated.zip testdata"
outputs = ["src.tgz", "testdata"]
[step.release]
needs = ["pack"]
inputs = ["other"]
run = "cp /in/pack/src.tgz .; tar -cf all.tar src.tgz"
outputs = ["src.tgz", "all.tar"]
"#,
    );
    project.sh("echo other > other; zip -q dated.zip other");
    let output = project.hermetic(&["build"]).succeeds();
    assert!(!output.stderr.contains("left as it is"), "{}", output.stderr);
    project.sh("cd hermetic-out; tar -xOf pack/src.tgz renamed.zip | cmp - ../dated.zip
        cmp pack/testdata/dated.zip ../dated.zip; cmp pack/src.tgz release/src.tgz
        tar -xOf release/all.tar | cmp - pack/src.tgz
        test $(tar -xOf pack/src.tgz made.gz | od -An -j4 -N4 -tu4) = 0");
}

#[apply(test!)]
fn so_is_one_in_a_folder_of_test_data() {
    need(&["zip", "tar"]);
    let (project, output) =
        build("mkdir -p p/testdata; touch a; zip -q p/testdata/a.zip a; tar -cf ../in/p.tar p");
    output
        .succeeds()
        .says("`out/p.tar!/p/testdata/a.zip` was left as it is, because it is in a folder of test data");
    project.sh("tar -xOf out/p.tar | cmp - work/p/testdata/a.zip");
}
