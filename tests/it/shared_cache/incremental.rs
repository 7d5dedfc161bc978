//! A result that rests on a step's `caches` stays on its machine, unless asked for.

use super::runner::Runner;
use super::servers::Shared;

const MANIFEST: &str = r#"lock = "shell.lock"
[step.lib]
caches = ["/kept"]
run = "cat word >>/kept/words; cp /kept/words ."
outputs = ["words"]
[step.app]
needs = ["lib"]
inputs = []
run = "cp /in/lib/words ."
outputs = ["words"]
"#;

#[apply(test!)]
fn it_is_pushed_only_on_request_and_stays_marked() {
    let shared = Shared::folder();
    let runner = |word| {
        let runner = shared.admit(Runner::new(word));
        runner.write("hermetic.toml", MANIFEST);
        runner
    };
    let first = runner("1");
    first.build(&["--push"]).all("pushed");
    first.write("word", "2");
    assert!(first.build(&["--push"]).all("built").stderr.contains("--push-incremental"));
    first.build(&["--push"]).all("cached");
    runner("2").build(&[]).all("built");

    first.build(&["--push-incremental"]).all("pushed");
    let second = runner("2");
    let pulled = second.build(&[]).all("pulled");
    assert!(["lib", "app"].iter().all(|name| pulled.job(name)["incremental"] == true));
    assert_eq!(second.read("hermetic-out/app/words"), "12");

    second.build(&["--no-cache", "--push"]).all("pushed");
    first.build(&["--push-incremental"]).all("cached");
    let third = runner("2");
    assert_eq!(third.build(&[]).all("pulled").job("app")["incremental"], false);
    assert_eq!(third.read("hermetic-out/app/words"), "2");
}
