//! `--index`: static pages (PEP 503) that lead pip to the wheels and sdists of a flat folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::flat::Content;
use crate::base::escape::Html;
use crate::base::path::relative;
use crate::base::{Blob, IoContext, Result, entries};
use crate::formats::wheel::Metadata;
use crate::model::definition::{is_word, pypi_name};

const IN_A_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The pages by their paths from `index`: one index for each local version, and one at the top for the files with none.
pub fn pages(files: &Path, index: &Path) -> Result<BTreeMap<String, Content>> {
    let (mut links, mut paths) = (BTreeMap::<String, BTreeMap<String, String>>::new(), entries(files));
    paths.sort();
    for path in paths.iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some((project, version)) = project_and_version(&name) else { continue };
        let variant = version.split_once('+').map_or(String::new(), |(_, local)| format!("{local}/"));
        let file = File::open(path).cannot_input("read", path)?;
        let hash = Blob::read(&file).cannot_input("read", path)?.digest.hex();
        let pythons = Metadata::read(file).and_then(|metadata| {
            Some(format!(" data-requires-python=\"{}\"", Html(metadata.field("Requires-Python")?)))
        });
        let (project, pythons) = (pypi_name(project), pythons.unwrap_or_default());
        let target = relative(path, &index.join(&variant).join(&project));
        let target = percent_encode(target.as_os_str().as_bytes(), IN_A_LINK);
        *links.entry(variant).or_default().entry(project).or_default() +=
            &format!("<a href=\"{target}#sha256={hash}\"{pythons}>{name}</a><br>\n");
    }
    let page = |body: &str| Content::Text(format!("<!DOCTYPE html>\n<html><body>\n{body}</body></html>\n"));
    let mut pages = BTreeMap::new();
    for (variant, projects) in links {
        let list = projects.keys().map(|project| format!("<a href=\"{project}/\">{project}</a><br>\n"));
        pages.insert(format!("{variant}index.html"), page(&String::from_iter(list)));
        pages.extend(
            projects.iter().map(|(project, body)| (format!("{variant}{project}/index.html"), page(body))),
        );
    }
    Ok(pages)
}

/// `None` unless `name` is a wheel's or an sdist's, and so is safe in a page and in a path.
fn project_and_version(name: &str) -> Option<(&str, &str)> {
    let (project, version) = match name.strip_suffix(".whl") {
        Some(stem) => {
            stem.split_once('-').and_then(|(project, rest)| Some((project, rest.split_once('-')?.0)))?
        }
        None => name.strip_suffix(".tar.gz")?.rsplit_once('-')?,
    };
    let is_version = version.starts_with(|c: char| c.is_ascii_digit())
        && version.split('+').all(|part| is_word(part, "._!"));
    (is_word(name, "-_.+!") && is_version).then_some((project, version))
}
