//! A `.wrap` file.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::{Digest, Document, Result};
use crate::dependencies::packages::MIRRORS;
use crate::model::dependencies::Package;

/// The detail that holds the name under which Meson looks for a package in its cache.
pub const PLACE: &str = "cached-as";

pub struct Wrap {
    pub name: String,
    /// The subproject's folder.
    pub directory: String,
    /// The source, and then the patch, as far as they are downloads.
    pub packages: Vec<Package>,
    /// The path of the wrap that stands in for this one, from this one's folder.
    pub redirect: Option<String>,
    /// The folder in `packagefiles` that is copied over the source.
    pub overlay: Option<String>,
}

/// Whether it names something within a folder, and no path.
pub fn is_name(text: &str) -> bool {
    !["", ".", ".."].contains(&text) && !text.contains(['/', '\0'])
}

/// The first section of an INI file, as Python reads it.
struct Section<'a> {
    document: &'a Document,
    name: &'a str,
    span: Range<usize>,
    values: BTreeMap<String, (&'a str, Range<usize>)>,
}

impl<'a> Section<'a> {
    fn first(document: &'a Document) -> Result<Self> {
        let mut section = Self { document, name: "", span: 0..0, values: BTreeMap::new() };
        let (mut start, mut key_indent) = (0, usize::MAX);
        for line in document.text().split_inclusive('\n') {
            let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
            let span = start + indent..start + indent + text.len();
            start += line.len();
            // A line that is indented further goes on with the last value, as only lists do.
            if text.is_empty() || text.starts_with(['#', ';']) || indent > key_indent {
                continue;
            }
            match (text.strip_prefix('[').and_then(|rest| rest.split_once(']')), text.split_once(['=', ':']))
            {
                (Some(_), _) if !section.name.is_empty() => break,
                (Some((name, _)), _) => (section.name, section.span) = (name, span),
                (None, Some((key, value))) if !section.name.is_empty() => {
                    key_indent = indent;
                    if section
                        .values
                        .insert(key.trim().to_lowercase(), (value.trim(), span.clone()))
                        .is_some()
                    {
                        return Err(document.error(span, format!("`{}` is given twice", key.trim())));
                    }
                }
                _ => {
                    return Err(
                        document.error(span, "a wrap has `[wrap-TYPE]`, and then lines of `KEY = VALUE`")
                    );
                }
            }
        }
        Ok(section)
    }

    fn get(&self, key: &str) -> Option<String> {
        self.values.get(key).map(|(value, _)| String::from(*value))
    }

    fn require(&self, key: &str) -> Result<String> {
        self.get(key)
            .ok_or_else(|| self.document.error(self.span.clone(), format!("this wrap lacks `{key}`")))
    }

    fn name(&self, key: &str) -> Result<Option<String>> {
        match self.values.get(key) {
            Some((value, span)) if !is_name(value) => {
                Err(self.document.error(span.clone(), format!("`{key}` must be a name, and not a path")))
            }
            _ => Ok(self.get(key)),
        }
    }

    /// `part` is `source` or `patch`. One with no address is among the project's own files.
    fn download(&self, part: &str, package: Package) -> Result<Option<Package>> {
        let Some(url) = self.get(&format!("{part}_url")) else { return Ok(None) };
        let file = format!("{part}_filename");
        self.name(&file)?;
        let hash = self.values.get(&format!("{part}_hash")).map(|(digits, span)| {
            let parsed = digits.to_lowercase().parse::<Digest>();
            parsed.map_err(|cause| self.document.error(span.clone(), cause.to_string()))
        });
        let mut package = Package { url: Some(url), sha256: hash.transpose()?, ..package };
        package
            .details
            .extend(self.get(&format!("{part}_fallback_url")).map(|url| (MIRRORS.to_owned(), url)));
        Ok(Some(package.with(PLACE, self.require(&file)?)))
    }
}

impl Wrap {
    pub fn parse(file_name: &str, document: &Document) -> Result<Self> {
        let (name, section) = (file_name.trim_end_matches(".wrap"), Section::first(document)?);
        let directory = section.name("directory")?.unwrap_or_else(|| name.to_owned());
        let version =
            directory.strip_prefix(name).and_then(|rest| rest.strip_prefix('-')).unwrap_or_default();
        let mut redirect = None;
        let source = match section.name {
            "wrap-file" => section.download("source", Package::new(name, version))?,
            "wrap-git" | "wrap-hg" | "wrap-svn" => {
                let rev = section.require("revision")?;
                let package = Package {
                    url: Some(section.require("url")?),
                    rev: Some(if rev.eq_ignore_ascii_case("head") { "HEAD".to_owned() } else { rev }),
                    submodules: section
                        .get("clone-recursive")
                        .is_some_and(|on| on.eq_ignore_ascii_case("true")),
                    left_out: section.name != "wrap-git",
                    ..Package::new(name, "")
                };
                Some(package.with(PLACE, &directory))
            }
            "wrap-redirect" => {
                redirect = Some(section.require("filename")?);
                None
            }
            _ => {
                let message = "a wrap starts with `[wrap-file]`, `[wrap-git]` or `[wrap-redirect]`";
                return Err(document.error(section.span, message));
            }
        };
        let patch = section.download("patch", Package::new(format!("{name}-patch"), version))?;
        let (packages, overlay) = (source.into_iter().chain(patch).collect(), section.get("patch_directory"));
        Ok(Self { name: name.to_owned(), directory, packages, redirect, overlay })
    }

    /// Whether Meson would take something of one wrap's from its cache for the other.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let shadows = |a: &Self, b: &Self| {
            a.packages.iter().any(|own| {
                let is_same = |theirs: &Package| {
                    (&own.url, &own.rev, own.submodules) == (&theirs.url, &theirs.rev, theirs.submodules)
                        || own.sha256.is_some() && own.sha256 == theirs.sha256
                };
                let mut places =
                    b.packages.iter().filter_map(|theirs| theirs.detail(PLACE)).chain([&b.directory[..]]);
                places.any(|place| Some(place) == own.detail(PLACE)) && !b.packages.iter().any(is_same)
            })
        };
        shadows(self, other) || shadows(other, self)
    }
}
