//! What a new lock says of conda's compilers: they add no flags, and find what every prefix holds.

use crate::base::Result;
use crate::formats::confined::Confined;
use crate::model::lock::{Compilers, Content};
use crate::model::{Env, definition};
use crate::toolchain::assemble::conda::NATIVE_TRIPLETS;
use crate::toolchain::assemble::rootfs::existing;

/// Variables that choose flags, though their names do not say so.
const FLAG_CHOICES: [&str; 3] = ["_CONDA_PYTHON_SYSCONFIGDATA_NAME", "CUDAARCHS", "TORCH_CUDA_ARCH_LIST"];
/// Parts of the names of those CMake and Meson options that are the project's to choose.
const PROJECT_OPTIONS: [&str; 7] =
    ["BUILD_TYPE", "buildtype", "FLAGS", "RPATH", "CMAKE_INSTALL_", "prefix", "libdir"];

pub fn table(content: &Content) -> Compilers {
    if content.conda.is_empty() {
        return Compilers::default();
    }
    toml::from_str(include_str!("compilers.toml")).expect("it is the table of every shipped lock")
}

/// Takes the flags out of what the activation scripts set, and leaves the names of tools.
pub fn drop_flags(set: &mut Env) {
    set.retain(|name, value| {
        if name == "CMAKE_ARGS" || name == "MESON_ARGS" {
            *value = without_project_options(value);
            return !value.is_empty();
        }
        !name.contains("FLAGS") && !FLAG_CHOICES.contains(&&name[..])
    });
}

fn without_project_options(arguments: &str) -> String {
    let mut is_kept = true;
    let kept = arguments.split_whitespace().filter(|word| {
        // A word with no dash continues the option before it, as in `--buildtype release`.
        if word.starts_with('-') {
            let name = word.split('=').next().unwrap_or(word);
            is_kept = !PROJECT_OPTIONS.iter().any(|part| name.contains(part));
        }
        is_kept
    });
    kept.collect::<Vec<_>>().join(" ")
}

/// Shows CMake, Meson, pkg-config and clang the prefixes in the order in which conda's gcc searches them. An
/// image's compiler and a cross compiler cannot use those libraries, so they are shown nothing.
/// `before` has the variables from before activation.
pub fn add_search_paths(set: &mut Env, before: &Env, root: &Confined, content: &Content) -> Result<()> {
    let mut prefixes: Vec<String> = content.prefixes().map(|(key, _)| definition::prefix(key)).collect();
    prefixes.reverse();
    let drivers = ["gcc", "clang"].map(|name| format!("bin/{}-{name}", NATIVE_TRIPLETS[0]));
    let drivers = existing(root, &prefixes, &drivers)?;
    let is_cross = set.get("CONDA_BUILD_CROSS_COMPILATION").is_some_and(|value| value == "1");
    let Some(first) = drivers.first().filter(|_| !is_cross) else { return Ok(()) };
    prefixes.sort_by_key(|prefix| !first.starts_with(&format!("{prefix}/")));

    let mut prepend = |name: &str, mut folders: Vec<String>| {
        let old = set.get(name).or(before.get(name)).into_iter().flat_map(|list| list.split(':'));
        let others: Vec<String> =
            old.map(str::to_owned).filter(|old| !old.is_empty() && !folders.contains(old)).collect();
        folders.extend(others);
        if !folders.is_empty() {
            set.insert(name.to_owned(), folders.join(":"));
        }
    };
    prepend("PKG_CONFIG_PATH", existing(root, &prefixes, &["lib/pkgconfig", "share/pkgconfig"])?);
    // clang has no specs file, and Meson writes an RPATH for a folder that it learns of in no other way.
    prepend("LIBRARY_PATH", existing(root, &prefixes, &content.compilers.lib)?);
    prepend("CMAKE_PREFIX_PATH", prefixes);
    if !content.definition.run.is_empty() {
        let local = ["lib", "lib64", "share"].map(|name| format!("/usr/local/{name}/pkgconfig"));
        prepend("PKG_CONFIG_PATH", local.into());
        prepend("CMAKE_PREFIX_PATH", vec!["/usr/local".into()]);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_go_and_tools_stay() {
        let env = |pairs: &[(&str, &str)]| pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect::<Env>();
        let mut set = env(&[
            ("CC", "cc"),
            ("CGO_LDFLAGS", "-s"),
            ("CMAKE_ARGS", "-DCMAKE_AR=/prefix/ar -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Windows"),
            ("LDFLAGS_LD", "-O2"),
            ("MESON_ARGS", "--buildtype release -Dlibdir=lib"),
        ]);
        drop_flags(&mut set);
        let arguments = "-DCMAKE_AR=/prefix/ar -DCMAKE_SYSTEM_NAME=Windows";
        assert_eq!(set, env(&[("CC", "cc"), ("CMAKE_ARGS", arguments)]));
    }
}
