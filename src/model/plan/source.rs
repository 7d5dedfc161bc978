//! The manifest's `[source]` tables, checked.

use std::collections::BTreeMap;

use toml::Spanned;

use crate::base::{Error, Patterns, Place, RelPath, Result, printable};
use crate::model::Tree;
use crate::model::manifest::{self, Manifest, Name};
use crate::model::project_lock::{Request, SourcePin, Submodules};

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
    /// Where the manifest lists each submodule.
    pub listed_at: BTreeMap<RelPath, Place>,
}

/// Each comes after those that it lies inside.
pub fn all(manifest: &Manifest) -> Result<Vec<Source>> {
    let sources = manifest.body.source.iter().map(|(name, written)| one(manifest, name, written));
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    sources.sort_by(|a, b| a.at.cmp(&b.at));
    for (index, inner) in sources.iter().enumerate() {
        for outer in sources[..index].iter().filter(|outer| inner.at.as_ref().starts_with(&outer.at)) {
            let (name, other, at) = (&inner.name, &outer.name, printable(outer.at.as_str()));
            let message = match outer.request {
                _ if outer.at == inner.at => {
                    format!("the sources `{other}` and `{name}` would overlap: both are at `{at}`")
                }
                Request::File { unpack: false, .. } => {
                    format!("the source `{name}` cannot lie inside `{other}`, which is the one file `{at}`")
                }
                _ => continue,
            };
            return Err(Error::input(message).at(inner.place.clone()));
        }
    }
    Ok(sources)
}

impl Source {
    /// Whether a job with these `inputs` may get anything of it.
    pub fn is_given_to(&self, inputs: &Patterns) -> bool {
        self.request.has_history() || inputs.at(self.at.as_str()).is_some()
    }

    /// The way from `outer` to this source, if this lies inside it.
    pub fn inside(&self, outer: &Self) -> Option<RelPath> {
        RelPath::new(self.at.as_str().strip_prefix(outer.at.as_str())?.strip_prefix('/')?).ok()
    }

    /// Fails if this source would cover one of the `files` of `outer`, whose pin is `pin`.
    pub fn check_fits_in(&self, outer: &Self, pin: &SourcePin, files: &Tree) -> Result<()> {
        let Some(place) = self.inside(outer) else { return Ok(()) };
        let Some(file) = files.leaf_in_the_way(&place) else { return Ok(()) };
        let (name, other, file) = (&self.name, &outer.name, printable(&format!("{}/{file}", outer.at)));
        let error = Error::input(format!(
            "the source `{name}` would land on `{file}`, which is a file of the source `{other}`"
        ));
        Err(error.at(self.place.clone()).hint(match pin.submodules.contains_key(&place) {
            true => format!("to replace that submodule, give `{other}` a list of `submodules` without {:?}, or `submodules = false`", place.as_str()),
            false => format!("give it an `at` where `{other}` has nothing"),
        }))
    }
}

fn one(manifest: &Manifest, name: &Name, source: &manifest::Source) -> Result<Source> {
    let document = &manifest.document;
    let misplaced = |keys: &[(&str, bool)], kind: &str| match keys.iter().find(|(_, present)| *present) {
        Some((key, _)) => {
            Err(document.error(name.span(), format!("`{key}` has no meaning for a source with `{kind}`")))
        }
        None => Ok(()),
    };
    let path = |text: &Spanned<String>| {
        RelPath::new(text.get_ref()).map_err(|cause| document.error(text.span(), cause.to_string()))
    };
    let mut listed_at = BTreeMap::new();
    let (address, request) = match (&source.git, &source.url) {
        (Some(git), None) => {
            let keys = [
                ("sha256", source.sha256.is_some()),
                ("unpack", source.unpack.is_some()),
                ("strip-components", source.strip_components > 0),
            ];
            misplaced(&keys, "git")?;
            let rev = source.rev.as_ref().map_or(Ok("HEAD".to_owned()), |rev| revision(manifest, rev))?;
            let submodules = match &source.submodules {
                None => Submodules::All(true),
                Some(manifest::Submodules::All(all)) => Submodules::All(*all),
                Some(manifest::Submodules::Only(listed)) if listed.is_empty() => Submodules::All(false),
                Some(manifest::Submodules::Only(listed)) => {
                    for text in listed {
                        listed_at.insert(path(text)?, document.place(text.span()));
                    }
                    Submodules::Only(listed_at.keys().cloned().collect())
                }
            };
            let url = git.get_ref().clone();
            if source.history && !url.contains(':') && !url.starts_with('/') {
                return Err(document
                    .error(
                        git.span(),
                        "`history` needs an address that a step can clone, and this is a relative path",
                    )
                    .hint(
                        "write a URL, such as \"file:///srv/lib.git\"; a path can be one of the `mirrors`",
                    ));
            }
            (git, Request::Git { url, rev, submodules, history: source.history })
        }
        (None, Some(url)) => {
            let keys = [
                ("rev", source.rev.is_some()),
                ("submodules", source.submodules.is_some()),
                ("history", source.history),
            ];
            misplaced(&keys, "url")?;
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
        at: path(at)?,
        place: document.place(at.span()),
        listed_at,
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
