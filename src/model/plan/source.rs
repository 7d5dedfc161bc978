//! The manifest's `[source]` tables, checked.

use toml::Spanned;

use crate::base::{Place, RelPath, Result};
use crate::model::manifest::{self, Manifest, Name};
use crate::model::project_lock::Request;

const ARCHIVE_ENDINGS: [&str; 10] =
    [".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tzst", ".zip"];

pub struct Source {
    pub name: String,
    pub request: Request,
    /// The request's address, then the mirrors.
    pub addresses: Vec<String>,
    /// Where it appears in the source tree.
    pub at: RelPath,
    /// Where the manifest says so.
    pub place: Place,
}

pub fn all(manifest: &Manifest) -> Result<Vec<Source>> {
    let mut sources: Vec<Source> = Vec::new();
    for (name, written) in &manifest.body.source {
        let source = one(manifest, name, written)?;
        let (at, document) = (source.at.as_ref(), &manifest.document);
        if let Some(other) =
            sources.iter().find(|other| at.starts_with(&other.at) || other.at.as_ref().starts_with(at))
        {
            return Err(document.error(
                source.place.span,
                format!("the sources `{}` and `{name}` would overlap", other.name),
            ));
        }
        sources.push(source);
    }
    Ok(sources)
}

fn one(manifest: &Manifest, name: &Name, source: &manifest::Source) -> Result<Source> {
    let document = &manifest.document;
    let misplaced = |keys: &[(&str, bool)], kind: &str| match keys.iter().find(|(_, present)| *present) {
        Some((key, _)) => {
            Err(document.error(name.span(), format!("`{key}` has no meaning for a source with `{kind}`")))
        }
        None => Ok(()),
    };
    let (address, request) = match (&source.git, &source.url) {
        (Some(git), None) => {
            let keys = [
                ("sha256", source.sha256.is_some()),
                ("unpack", source.unpack.is_some()),
                ("strip-components", source.strip_components > 0),
            ];
            misplaced(&keys, "git")?;
            let rev = source.rev.as_ref().map_or(Ok("HEAD".to_owned()), |rev| revision(manifest, rev))?;
            (
                git,
                Request::Git {
                    url: git.get_ref().clone(),
                    rev,
                    submodules: source.submodules.unwrap_or(true),
                },
            )
        }
        (None, Some(url)) => {
            misplaced(&[("rev", source.rev.is_some()), ("submodules", source.submodules.is_some())], "url")?;
            let strip_components = source.strip_components;
            let file = url.get_ref().split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
            let unpack = source.unpack.unwrap_or(
                strip_components > 0 || ARCHIVE_ENDINGS.iter().any(|ending| file.ends_with(ending)),
            );
            misplaced(&[("strip-components", strip_components > 0 && !unpack)], "unpack = false")?;
            (
                url,
                Request::File { url: url.get_ref().clone(), sha256: source.sha256, unpack, strip_components },
            )
        }
        _ => {
            return Err(
                document.error(name.span(), format!("the source `{name}` needs one of `git` and `url`"))
            );
        }
    };
    let checked = |address: &Spanned<String>| match address.get_ref() {
        text if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) => {
            Err(document.error(address.span(), format!("{text:?} is not an address")))
        }
        text => Ok(text.clone()),
    };
    let at = source.at.as_ref().unwrap_or(name);
    Ok(Source {
        name: name.get_ref().clone(),
        request,
        addresses: std::iter::once(address).chain(&source.mirrors).map(checked).collect::<Result<_>>()?,
        at: RelPath::new(at.get_ref()).map_err(|cause| document.error(at.span(), cause.to_string()))?,
        place: document.place(at.span()),
    })
}

/// Refuses all that git would read as an option, a refspec or a range.
fn revision(manifest: &Manifest, rev: &Spanned<String>) -> Result<String> {
    let text = rev.get_ref();
    let special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    if text.is_empty()
        || text.starts_with(['-', '+'])
        || text.contains(special)
        || text.contains("..")
        || text.contains("@{")
    {
        return Err(manifest.error(rev.span(), format!("{text:?} is not a branch, a tag or a commit")));
    }
    Ok(text.clone())
}
