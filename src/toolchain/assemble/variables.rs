//! A toolchain's variables: the image's, then `PATH`, then activation's, then the definition's.

use crate::base::{Error, Result};
use crate::model::lock::Content;
use crate::model::{Env, contract, definition};

/// The image's variables, with each conda prefix put in front of `PATH`.
pub fn of_root(mut env: Env, content: &Content) -> Env {
    // These two describe the sandbox, which no image can know.
    env.retain(|name, _| name != "HOME" && name != "HOSTNAME");
    let mut path = env.remove("PATH").unwrap_or_else(|| contract::base_env()["PATH"].clone());
    for (key, _) in content.prefixes() {
        path = format!("{}/bin:{path}", definition::prefix(key));
    }
    env.insert("PATH".into(), path);
    env
}

/// The root's variables, overridden by those of the activation scripts and then by the definition's.
pub fn of_lock(mut env: Env, content: &Content) -> Result<Env> {
    env.extend(content.activation.clone());
    let before = over_base_env(env.clone());
    for (name, value) in &content.definition.env {
        let value =
            expand(value.get_ref(), &before).map_err(|error| error.within(format_args!("[env] {name}")))?;
        env.insert(name.get_ref().clone(), value);
    }
    Ok(env)
}

/// The root's variables, with the `PATH` on which a step finds its Python. A folder that rests on activation is left out.
pub fn for_pip(mut env: Env, content: &Content) -> Env {
    if let Some(path) = &content.python_path {
        let before = over_base_env(env.clone());
        let folders = Vec::from_iter(path.split(':').filter_map(|folder| expand(folder, &before).ok()));
        env.insert("PATH".into(), folders.join(":"));
    }
    env
}

/// All that a process sees: the variables of every sandbox, overridden by `own`.
pub fn over_base_env(own: Env) -> Env {
    contract::base_env().into_iter().chain(own).collect()
}

/// Replaces each `${NAME}`; `$${` stands for `${`, and any other `$` for itself.
pub fn expand(mut rest: &str, env: &Env) -> Result<String> {
    let mut text = String::new();
    while let Some((head, tail)) = rest.split_once("${") {
        text += head;
        if head.ends_with('$') {
            text.push('{');
            rest = tail;
            continue;
        }
        let unclosed = || Error::input("a `${` is not closed").hint("write `$${` for a literal one");
        let (name, tail) = tail.split_once('}').ok_or_else(unclosed)?;
        text += env.get(name).ok_or_else(|| {
            let error = Error::input(format!("neither the image nor a package sets `{name}`"));
            if name.ends_with("FLAGS") {
                return error.hint(format!("a lock takes no flags from packages: leave out `${{{name}}}`"));
            }
            error.suggest(name, env.keys().map(String::as_str))
        })?;
        rest = tail;
    }
    Ok(text + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_braces_expand() {
        let env = Env::from([("CC".into(), "${gcc}".into())]);
        assert_eq!(expand("${CC} -Wl,$ORIGIN $${CC} $CC", &env).unwrap(), "${gcc} -Wl,$ORIGIN ${CC} $CC");
        assert_eq!(expand("${CD}", &env).unwrap_err().hints, ["did you mean `CC`?"]);
        assert!(expand("${CC", &env).is_err());
    }
}
