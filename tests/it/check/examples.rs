//! Every example is reproducible.

use crate::fixture::{Project, repository};

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn every_example_passes() {
    let folders = std::fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = folders.filter(|folder| folder.join("hermetic.toml").exists()).collect();
    assert!(!examples.is_empty());
    for folder in examples {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let output = Project::example(name).hermetic(&["check"]);
        assert_eq!(output.code, Some(0), "{name}:\n{}{}", output.stdout, output.stderr);
        assert!(!(output.stdout + &output.stderr).contains("RPATH"), "{name} has an RPATH into the sandbox");
    }
}
