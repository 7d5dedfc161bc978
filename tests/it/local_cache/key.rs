//! `hermetic key`.

use crate::shared_cache::runner::{MANIFEST, Runner};

fn keys(runner: &Runner, args: &[&str]) -> [String; 2] {
    let printed = runner.hermetic(&[&["key", "--json"], args].concat()).succeeds().json();
    ["toolchains", "results"].map(|name| printed[name].as_str().unwrap().to_owned())
}

#[apply(test!)]
fn keys_are_the_same_on_every_machine_before_and_after_a_build() {
    let [toolchains, results] = keys(&Runner::bare("w"), &[]);
    let other = Runner::new("w");
    other.write("hermetic.toml", format!("\u{feff}# a note\n{MANIFEST}").replace('\n', "\r\n"));
    other.write("README", "no input").sh("chmod 600 word");
    other.build(&[]);
    let print = |args: &[&str]| other.hermetic(args).succeeds().stdout;
    assert_eq!(print(&["key"]), format!("toolchains={toolchains}\nresults={results}\n"));
    assert_eq!(print(&["key", "--toolchains"]), toolchains + "\n");
    assert_eq!(print(&["key", "--results"]), results + "\n");
}

#[apply(test!)]
fn each_key_follows_what_it_names() {
    let runner = Runner::bare("w");
    let first = keys(&runner, &[]);
    let same = |args: &[&str]| {
        let now = keys(&runner, args);
        [now[0] == first[0], now[1] == first[1]]
    };
    assert_eq!(same(&["--only", "kind=a"]), [true, false]);
    assert_eq!(same(&["--lock", "gcc7.lock"]), [false, false]);
    runner.write("word", "edited");
    assert_eq!(same(&[]), [true, false]);
    runner.write("word", "w").write("hermetic.toml", MANIFEST.replace("seq 1000", "seq 1001"));
    assert_eq!(same(&[]), [true, false]);
    runner.write("hermetic.toml", MANIFEST);
    assert_eq!(same(&[]), [true, true]);
}
