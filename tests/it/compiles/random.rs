//! Seeded edits to headers, include paths, flags, variables and links.

use super::{build_as_if_clean, counts, project};
use crate::conformance::Runtime;
use crate::dice::Dice;

const FOLDERS: [&str; 4] = ["p", "q", "r", "link"];
const HEADERS: [&str; 4] = ["a", "b", "c", "d"];
const SCRIPT: &str = r#". ./variables
for source in *.c; do
  gcc $(cat paths flags) -idirafter last -MMD -c $source -o out/$source.o 2>out/$source.txt || echo $? >>out/$source.txt
done
"#;

/// Few values, so that an earlier state often comes back.
fn edit(dice: &mut Dice) -> String {
    let (folder, other, header) = (*dice.pick(&FOLDERS[..3]), *dice.pick(&FOLDERS), *dice.pick(&HEADERS));
    let (value, file) = (dice.below(3), format!("{folder}/{header}.h"));
    let text = match dice.below(5) {
        0 => format!("#include_next <{header}.h>\\nint next_{header}_{value} = 1;"),
        1 => format!("#if __has_include(<{other}/{header}.h>)\\nint has_{header} = 1;\\n#endif"),
        2 => format!("#warning {value}"),
        _ => format!("int {header} = {value} + M;"),
    };
    match dice.below(9) {
        0..3 => format!("mkdir -p {folder}; rm -f {file}; printf '#pragma once\\n{text}\\n' >{file}"),
        3 => format!("rm -rf {}", if dice.one_in(4) { folder } else { &file }),
        4 => format!("mkdir -p {folder}; ln -sf ../last/{}.h {file}", dice.pick(&HEADERS)),
        5 => format!("ln -sfn {folder} link"),
        6 => format!(
            "echo -I. {} {other} -I/src/{folder} -I{} >paths",
            dice.pick(&["-I", "-isystem"]),
            dice.pick(&FOLDERS)
        ),
        7 => format!("echo -DM={value} {} >flags", dice.pick(&["", "-O2", "-g", "-Werror"])),
        _ => format!("echo export {}={other} >variables", dice.pick(&["CPATH", "C_INCLUDE_PATH"])),
    }
}

fn edits_give_a_clean_builds_bytes(runtime: Runtime, seed: u8, rounds: usize) {
    let (runner, project, mut dice) = (runtime.runner(), project("gcc12.lock", SCRIPT), Dice::new(seed));
    project.write("variables", "").write("paths", "-Ip -I/src/q -Ilink").write("flags", " -DM=0");
    for (header, next) in HEADERS.iter().zip(HEADERS.iter().cycle().skip(1)) {
        project.write(&format!("last/{header}.h"), format!("#pragma once\nint last_{header} = M;\n"));
        project.write(&format!("{header}.c"), format!("#include <{header}.h>\n#include \"{next}.h\"\n"));
    }
    let mut all = [0; 3];
    for _ in 0..rounds {
        project.sh(&edit(&mut dice));
        let new = counts(&build_as_if_clean(&runner, &project));
        all = std::array::from_fn(|index| all[index] + new[index]);
    }
    assert!(all[0] > rounds as u64 / 2 && all[1] > rounds as u64 / 2 && all[2] == 0, "{all:?}");
}

#[apply(test!)]
fn in_brief() {
    edits_give_a_clean_builds_bytes(Runtime::Native, 1, 25);
}

#[apply(test!)]
#[ignore = "slow: ci/full runs it"]
fn at_length() {
    edits_give_a_clean_builds_bytes(Runtime::Native, 2, 200);
    edits_give_a_clean_builds_bytes(Runtime::Docker, 3, 30);
}
