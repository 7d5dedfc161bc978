//! After any series of changes, a cached build equals a clean one.

use std::fs;

use super::{build, manifest};
use crate::dice::Dice;
use crate::fixture::Project;

/// Few enough that changes collide, turn files into folders, and return to earlier states.
const PATHS: [&str; 7] = ["a", "b", "c.h", "lib", "lib/a", "lib/c.h", "lib/a/deep"];
const INPUTS: [&str; 4] = ["['**']", "['lib']", "['**/*.h', 'a']", "['!lib/a']"];

/// Prints all that a step can learn about its source and its variables.
const DESCRIBE: &str = r#"{ echo "$V"; find . /in ! -name out -printf '%y %m %p %l\n' | sort; find . /in -type f ! -name out -printf '%T@ %p\n' | sort; find . /in -type f ! -name out | sort | xargs -r cat; } > /tmp/out; mv /tmp/out out"#;

fn steps(inputs: [&str; 2], variable: usize) -> String {
    let step = |name, inputs, keys| {
        format!(
            "[step.{name}]\nrun = '''{DESCRIBE}; cp out {name}'''\ninputs = {inputs}\noutputs = ['{name}']\n{keys}\n"
        )
    };
    manifest(
        &(step("first", inputs[0], format!("env.V = {variable}"))
            + &step("second", inputs[1], "needs = ['first']".to_owned())),
    )
}

fn walk(seed: u8, rounds: usize) {
    let mut dice = Dice::new(seed);
    let mut below = |count: usize| dice.below(count);
    let project = Project::new(&steps([INPUTS[0]; 2], 0));
    let mut history = String::new();
    for _ in 0..rounds {
        for _ in 0..=below(3) {
            let (path, other, text) = (PATHS[below(PATHS.len())], PATHS[below(PATHS.len())], below(3));
            let room =
                format!("rm -rf {path}; d=$(dirname {path}); mkdir -p $d || {{ rm -rf lib; mkdir -p $d; }}");
            let change = match below(9) {
                0 | 1 => format!("{room}; echo {text} > {path}"),
                2 => format!("test ! -f {path} || {{ echo {text} > {path}; touch -d 2001-02-03 {path}; }}"),
                3 => format!("test ! -f {path} || chmod {} {path}", ["644", "755", "600"][text]),
                4 => format!("mv -T {path} {other} || true"),
                5 => format!("{room}; ln -s nowhere{text} {path}"),
                6 => format!("rm -rf {path}"),
                7 => "rm -rf hermetic-out/first".to_owned(),
                _ => {
                    project.write("hermetic.toml", steps([INPUTS[below(4)], INPUTS[below(4)]], text));
                    "true".to_owned()
                }
            };
            project.sh(&change);
            history += &(change + "\n");
        }
        build(&project, &[]);

        let clean = Project::new("");
        project.sh(&format!("tar -c --exclude hermetic-out . | tar -xC {}", clean.dir.display()));
        assert_eq!(build(&clean, &[]), "first:built second:built");
        for file in ["receipt.json", "first/first", "second/second"] {
            let read =
                |project: &Project| fs::read_to_string(project.path("hermetic-out").join(file)).unwrap();
            assert_eq!(read(&project), read(&clean), "seed {seed}, after:\n{history}");
        }
    }
}

#[apply(test!)]
fn a_short_walk() {
    walk(0, 25);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn long_walks() {
    (1..=5).for_each(|seed| walk(seed, 100));
}
