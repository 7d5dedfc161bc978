//! Running the conda packages' activation scripts once, to pin the variables that they set and the files that they write.

use std::collections::BTreeMap;
use std::path::Path;

use super::compilers;
use super::resolver::Resolver;
use crate::base::{Error, RelPath, Result, walk_sorted};
use crate::formats::confined::Confined;
use crate::model::Env;
use crate::model::definition::{self, check_variable};
use crate::model::lock::Content;
use crate::toolchain::assemble::runner::{Output, Runner};
use crate::toolchain::assemble::{prepare_scratch, rootfs};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// The scripts are written for bash. Their exit status is ignored, since many end with a test that may fail.
const SCRIPT: &str = r#"
shell=$(command -v bash || echo /bin/sh)
exec "$shell" -c '
for hermetic_prefix do
    export CONDA_PREFIX="$hermetic_prefix"
    for hermetic_script in "$hermetic_prefix"/etc/conda/activate.d/*.sh; do
        if [ -f "$hermetic_script" ]; then . "$hermetic_script"; fi
    done
done
env -0 >/src/env' sh "$@"
"#;

pub fn capture(resolver: &Resolver<'_>, content: &mut Content) -> Result<Env> {
    let prefixes: Vec<String> = content.prefixes().map(|(key, _)| definition::prefix(key)).collect();
    if prefixes.is_empty() {
        return Ok(Env::new());
    }
    let toolchain = resolver.prepare_without_env(content)?;
    let root = Confined::open(&toolchain.dir)?;
    let mut runner = resolver.runner(toolchain);
    let before = runner.env.clone();
    for prefix in &prefixes {
        runner.env.extend(declared(&root, prefix)?);
        mention_link_scripts(resolver, &root, prefix)?;
    }

    let mut output = run(&runner, &prefixes)?;
    if output.log.contains("Read-only file system") {
        (output, content.activation_files) = run_on_a_copy(resolver, content, &runner.env, &prefixes, &root)?;
    }
    if output.log.contains("command not found") {
        let error = Error::input("a package's activation script needs a program that the toolchain lacks");
        return Err(output.explain(error.hint("add its package under [conda]; compilers need `sed`")));
    }
    if !output.log.trim().is_empty() {
        resolver
            .cx
            .events
            .notice(output.explain(Error::input("the packages' activation scripts said:")).message);
    }
    let text = output.read("env")?;
    let is_new = |&(name, value): &(&str, &str)| {
        let is_the_shells = ["_", "PWD", "OLDPWD", "SHLVL"].contains(&name) || name.contains("CONDA_BACKUP_");
        !is_the_shells
            && check_variable(name, value).is_ok()
            && before.get(name).is_none_or(|old| old != value)
    };
    let set = text.split('\0').filter_map(|entry| entry.split_once('=')).filter(is_new);
    let mut set: Env = set.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    compilers::drop_flags(&mut set);
    compilers::add_search_paths(&mut set, &before, &root, content)?;
    Ok(set)
}

fn run(runner: &Runner<'_>, prefixes: &[String]) -> Result<Output> {
    let mut command = runner.script(SCRIPT)?.args(prefixes);
    // So that a script that counts cores gives the same lock on every machine.
    command.process.variation.one_core = true;
    command.run()?.success_or(super::check::does_not_start)
}

/// For scripts that write into their prefix, as a cross compiler's writes Meson's cross file. Also gives the new text files.
fn run_on_a_copy(
    resolver: &Resolver<'_>,
    content: &Content,
    env: &Env,
    prefixes: &[String],
    original: &Confined,
) -> Result<(Output, BTreeMap<RelPath, String>)> {
    let mut bare = content.clone();
    bare.pypi.clear();
    bare.activation_files.clear();
    let mut copy = prepare_scratch(resolver.cx, &resolver.lock(bare)?, resolver.runtime)?;
    copy.runner.env.clone_from(env);
    let (output, mut files) = (run(&copy.runner, prefixes)?, BTreeMap::new());
    for prefix in prefixes.iter().map(|prefix| Path::new(prefix.trim_start_matches('/'))) {
        walk_sorted(&copy.root.path().join(prefix), |name, found| {
            let Ok(path) = RelPath::new(&prefix.join(name).to_string_lossy()) else { return Ok(()) };
            let is_new = content.activation_files.contains_key(&path)
                || original.path().join(&path).symlink_metadata().is_err();
            if is_new && found.is_file() && found.len() <= MAX_FILE_BYTES {
                let text =
                    rootfs::read_bytes(&copy.root, &path)?.and_then(|bytes| String::from_utf8(bytes).ok());
                files.extend(text.map(|text| (path, text)));
            }
            Ok(())
        })?;
    }
    Ok((output, files))
}

/// The variables that packages state in JSON files, with no script.
fn declared(root: &Confined, prefix: &str) -> Result<Env> {
    let dir = format!("{prefix}/etc/conda/env_vars.d");
    let mut env = Env::new();
    for name in rootfs::list(root, &dir)?.iter().filter(|name| name.ends_with(".json")) {
        let text = rootfs::read(root, format!("{dir}/{name}"))?.unwrap_or_default();
        let parsed = serde_json::from_str::<Env>(&text);
        env.extend(parsed.map_err(|cause| Error::input(format!("cannot read {dir}/{name}: {cause}")))?);
    }
    Ok(env)
}

fn mention_link_scripts(resolver: &Resolver<'_>, root: &Confined, prefix: &str) -> Result<()> {
    let names = rootfs::list(root, format!("{prefix}/bin"))?;
    let packages: Vec<&str> =
        names.iter().filter_map(|name| name.strip_prefix('.')?.strip_suffix("-post-link.sh")).collect();
    if !packages.is_empty() {
        let notice = format!("post-link scripts are never run; these have one: {}", packages.join(", "));
        resolver.cx.events.notice(notice);
    }
    Ok(())
}
