//! Telling whether a symlink of the checkout leads to something that a step will not have.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::model::contract::{NEEDS_DIR, SOURCE_DIR};

/// The kernel's own limit. A loop leads nowhere, on the host as in a step.
const MAX_LINKS: usize = 40;

/// Whether the symlink `link`, which lies under `root`, leads out of `root`, by itself or through others.
/// An absolute target does, unless it names what every step has: `/src`, `/in` or `/dev/null`.
pub fn leaves(root: &Path, link: &Path) -> bool {
    let mut rest = link.strip_prefix(root).unwrap_or(link).to_owned();
    let (mut done, mut followed) = (PathBuf::new(), 0);
    while followed <= MAX_LINKS {
        if let Ok(inside) = rest.strip_prefix(SOURCE_DIR) {
            (rest, done) = (inside.to_owned(), PathBuf::new());
        }
        let mut names = rest.components();
        let Some(name) = names.next() else { break };
        let mut after = names.as_path().to_owned();
        match name {
            Component::RootDir => return !rest.starts_with(NEEDS_DIR) && rest != Path::new("/dev/null"),
            Component::ParentDir if !done.pop() => return true,
            Component::Normal(name) => match fs::read_link(root.join(&done).join(name)) {
                Ok(target) => (after, followed) = (target.join(after), followed + 1),
                Err(_) => done.push(name),
            },
            _ => {}
        }
        rest = after;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leaves_by_any_way_out() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path();
        fs::create_dir(root.join("a")).unwrap();
        let own = root.join("a").to_str().unwrap().to_owned();
        let links = [
            ("a/up", "..", false),
            ("a/dangling", "../nowhere/x", false),
            ("loop", "loop", false),
            ("as-the-step-sees-it", "/src/a", false),
            ("need", "/in/core/lib", false),
            ("null", "/dev/null", false),
            ("a/out", "../../x", true),
            ("through-a-link", "a/up/../x", true),
            ("chain", "a/out", true),
            ("host", "/etc/passwd", true),
            ("above-src", "/src/../etc", true),
            ("by-the-hosts-path", &own, true),
        ];
        for (link, target, _) in links {
            std::os::unix::fs::symlink(target, root.join(link)).unwrap();
        }
        for (link, _, expected) in links {
            assert_eq!(leaves(root, &root.join(link)), expected, "{link}");
        }
    }
}
