//! Running the conda packages' activation scripts once, to pin the variables that they set.

use super::compilers;
use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::formats::confined::Confined;
use crate::model::Env;
use crate::model::definition::{self, check_variable};
use crate::model::lock::Content;
use crate::toolchain::assemble::rootfs;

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

pub fn capture(resolver: &Resolver<'_>, content: &Content) -> Result<Env> {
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

    let mut command = runner.script(SCRIPT)?.args(&prefixes);
    // So that a script that counts cores gives the same lock on every machine.
    command.process.variation.one_core = true;
    let output = command.run()?.success_or(super::check::does_not_start)?;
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
