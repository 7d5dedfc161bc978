//! Which commit of which repository a build's source is.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::base::{Error, RelPath, Result, printable, secret};
use crate::source::{Project, WorkTree};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// `None` if the clone has no remote but a folder.
    pub repository: Option<String>,
    pub commit: String,
    pub tags: Vec<String>,
    /// The manifest's folder, if it is not the top.
    pub folder: Option<String>,
}

impl Origin {
    /// Fails unless the checkout is its commit: nothing is edited, git tracks `files`, and none of `left_out`.
    pub fn of<'a>(
        project: &Project,
        files: impl Iterator<Item = &'a RelPath>,
        left_out: &[RelPath],
    ) -> Result<Self> {
        let root = &project.root;
        let (tree, ..) =
            WorkTree::owning(root)?.ok_or_else(|| Error::mismatch("the checkout is no git clone"))?;
        let commit = tree.commit().map_err(|_| Error::mismatch("the checkout has no commit"))?;
        let differs =
            |why: String| Err(Error::mismatch(format!("the source is not the commit {commit}: {why}")));
        if tree.is_edited()? || tree.hides_deletions()? {
            return differs("a tracked file is edited".to_owned());
        }
        let shown =
            |path: &std::path::Path| printable(&path.strip_prefix(root).unwrap_or(path).to_string_lossy());
        if let Some(path) = tree.untracked(files.map(|path| root.join(path)).collect())?.first() {
            return differs(format!("git does not track {}", shown(path)));
        }
        let left_out = Vec::from_iter(left_out.iter().map(|path| root.join(path)));
        let untracked = tree.untracked(left_out.clone())?;
        if let Some(path) = left_out.iter().find(|path| untracked.binary_search(path).is_err()) {
            return differs(format!("the build did not have {}", shown(path)));
        }
        let folder =
            Some(tree.path_of(root).to_string_lossy().into_owned()).filter(|folder| !folder.is_empty());
        Ok(Self {
            repository: tree.remote()?.and_then(|address| public(&address)),
            tags: tree.tags()?,
            commit,
            folder,
        })
    }
}

/// The address without its login or query.
fn public(address: &str) -> Option<String> {
    let url = match address.split_once(':') {
        // As in `git@example.org:team/app.git`.
        Some((host, path)) if !address.contains("://") && !host.contains('/') && !path.starts_with(':') => {
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/')))
        }
        _ => Url::parse(address),
    };
    let url = url.ok().filter(|url| url.has_host() && url.scheme() != "file")?;
    Some(crate::net::fetch::redacted(&url))
        .filter(|address| secret::mask(address) == *address && !address.contains('@'))
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("commit {}", self.commit);
        if !self.tags.is_empty() {
            text += &format!(" ({})", self.tags.join(", "));
        }
        text.extend(self.repository.as_ref().map(|address| format!(" of {address}")));
        text.extend(self.folder.as_ref().map(|folder| format!(" in the folder {folder}")));
        f.write_str(&printable(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_login_and_a_folder_is_none() {
        for (address, expected) in [
            ("https://me:secret@example.org/a/b.git?token=x", Some("https://example.org/a/b.git")),
            ("https://token@example.org:8443/b", Some("https://example.org:8443/b")),
            ("git@example.org:team/app.git", Some("ssh://example.org/team/app.git")),
            ("ssh://git@example.org:22/app", Some("ssh://example.org:22/app")),
            ("me:secret@example.org:team/app.git", None),
            ("https://to/ken@example.org/a.git", None),
            ("/home/me/app", None),
            ("../a:b", None),
            ("file:///home/me/app", None),
            ("ext::run secret", None),
        ] {
            assert_eq!(public(address).as_deref(), expected, "{address}");
        }
    }
}
