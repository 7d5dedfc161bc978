//! The list of the files that `--collect` or `--index` has put in a folder. It is written as a `.gitignore`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::read_at_most;

/// Its names. The second is for a folder that has a `.gitignore` of the user's.
pub const LISTS: [&str; 2] = [".gitignore", ".hermetic-collected"];
pub(super) const HEADING: &str = "# What hermetic collected in this folder.\n";

fn lines(file: &Path) -> Option<String> {
    let text = String::from_utf8(read_at_most(file, 64 << 20).ok()?).ok()?;
    text.strip_prefix(HEADING).map(str::to_owned)
}

/// The listed paths, the list's own among them.
pub fn read(folder: &Path) -> BTreeSet<String> {
    let text = LISTS.iter().find_map(|name| lines(&folder.join(name))).unwrap_or_default();
    let unescaped = |line: &str| {
        let mut chars = line.chars();
        String::from_iter(std::iter::from_fn(|| {
            chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })
        }))
    };
    text.lines().filter_map(|line| line.strip_prefix('/')).map(unescaped).collect()
}

/// The place and the text of a list of `paths`.
pub fn list(folder: &Path, paths: &BTreeSet<String>) -> (PathBuf, String) {
    let is_users = folder.join(LISTS[0]).exists() && lines(&folder.join(LISTS[0])).is_none();
    let (name, mut text) = (LISTS[usize::from(is_users)], HEADING.to_owned());
    let others =
        paths.iter().map(String::as_str).filter(|path| *path != name && !path.contains(['\n', '\r']));
    for path in std::iter::once(name).chain(others) {
        text.push('/');
        text.extend(path.chars().flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c])));
        text.push('\n');
    }
    (folder.join(name), text)
}
