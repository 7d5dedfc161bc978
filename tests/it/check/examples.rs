//! The examples are reproducible. Those with `[wheels]` come without locks; `wheels::native` checks such a project.

use crate::fixture::{Project, repository};

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn every_example_with_its_locks_passes() {
    let folders = std::fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    let has_locks = |text: String| !text.contains("[wheels]");
    let examples: Vec<_> = folders
        .filter(|folder| std::fs::read_to_string(folder.join("hermetic.toml")).is_ok_and(has_locks))
        .collect();
    assert!(!examples.is_empty());
    for folder in examples {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let output = Project::example(name).hermetic(&["check"]);
        assert_eq!(output.code, Some(0), "{name}:\n{}{}", output.stdout, output.stderr);
        assert!(!(output.stdout + &output.stderr).contains("RPATH"), "{name} has an RPATH into the sandbox");
    }
}
