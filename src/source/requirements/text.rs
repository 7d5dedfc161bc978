//! pip's requirements files.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::files::{self, Load};
use super::line::{Address, Requirement, not_from_an_index};
use super::pyproject::Project;
use super::request::Requirements;
use crate::base::{Error, Place, Result, from_here};
use crate::model::definition::pypi_name;

const MAX_NESTING: usize = 32;
const ARCHIVES: [&str; 6] = [".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"];

/// Each option's long name, its short one, and whether it takes a value.
const OPTIONS: [(&str, Option<&str>, bool); 20] = [
    ("--requirement", Some("-r"), true),
    ("--constraint", Some("-c"), true),
    ("--editable", Some("-e"), true),
    ("--index-url", Some("-i"), true),
    ("--extra-index-url", None, true),
    ("--find-links", Some("-f"), true),
    ("--no-index", None, false),
    ("--hash", None, true),
    ("--no-binary", None, true),
    ("--only-binary", None, true),
    ("--prefer-binary", None, false),
    ("--pre", None, false),
    ("--all-releases", None, true),
    ("--only-final", None, true),
    ("--trusted-host", None, true),
    ("--require-hashes", None, false),
    ("--use-feature", None, true),
    ("--config-settings", Some("-C"), true),
    ("--global-option", None, true),
    ("--install-option", None, true),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Requirements,
    Constraints,
}

struct Reader<'a> {
    load: Load<'a>,
    into: &'a mut Requirements,
    /// Where pip is taken to run, and so where the path of a project starts.
    dir: &'a Path,
    /// The files that are being read, the outermost first.
    open: Vec<PathBuf>,
    done: HashSet<(PathBuf, Role)>,
    /// Each project that a line names, with its extras.
    projects: Vec<(PathBuf, Vec<String>, Option<String>, Place)>,
}

pub fn read(load: Load<'_>, path: &Path, into: &mut Requirements) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut reader = Reader { load, into, dir, open: Vec::new(), done: HashSet::new(), projects: Vec::new() };
    reader.file(path, Role::Requirements)?;
    reader.add_projects()
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, role: Role) -> Result<()> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.open.contains(&real) {
            return Err(Error::input(format!("{} includes itself", from_here(path).display())));
        }
        if self.open.len() > MAX_NESTING {
            return Err(Error::input(format!("files include one another more than {MAX_NESTING} deep")));
        }
        if !self.done.insert((real.clone(), role)) {
            return Ok(());
        }
        let document = files::read(self.load, path)?;
        self.open.push(real);
        for (line, span) in logical_lines(document.text()) {
            let place = document.place(span);
            self.line(&line, path.parent().unwrap_or(path), role, &place)
                .map_err(|error| if error.place.is_some() { error } else { error.at(place) })?;
        }
        self.open.pop();
        Ok(())
    }

    fn line(&mut self, line: &str, dir: &Path, role: Role, place: &Place) -> Result<()> {
        let is_option = |&(at, _): &(usize, &str)| at == 0 || line[..at].ends_with([' ', '\t']);
        let (subject, options) =
            line.split_at(line.match_indices('-').find(is_option).map_or(line.len(), |(at, _)| at));
        let (subject, mut hashes) = (subject.trim(), Vec::new());
        if let Some(path) =
            ["-e ", "--editable ", "--editable="].iter().find_map(|option| line.strip_prefix(option))
            && path.contains(';')
        {
            return self.project(path, dir, place);
        }
        for (option, value) in parse_options(options)? {
            let address = || Address::new(&value, dir, place.clone());
            match option {
                "--hash" if subject.is_empty() => {
                    return Err(Error::input("this hash belongs to no requirement")
                        .hint("end the line before it with a backslash"));
                }
                "--hash" => hashes.push(parse_hash(&value)?),
                // pip passes over these beside a requirement.
                _ if !subject.is_empty() => {}
                "--requirement" | "--constraint" if value.contains("://") => {
                    return Err(Error::input("a file that is included from an address cannot be pinned")
                        .hint("keep a copy of it in the project"));
                }
                "--requirement" => self.file(&dir.join(value), Role::Requirements)?,
                "--constraint" => self.file(&dir.join(value), Role::Constraints)?,
                "--editable" => self.project(&value, dir, place)?,
                "--index-url" => self.into.index = Some(address()),
                "--extra-index-url" => self.into.extra_indexes.push(address()),
                "--find-links" => self.into.find_links.push(address()),
                "--no-index" => self.into.no_index = true,
                "--pre" | "--prefer-binary" => self.into.options.push(option.to_owned()),
                "--no-binary" | "--only-binary" | "--all-releases" | "--only-final" | "--trusted-host" => {
                    self.into.options.push(format!("{option}={value}"));
                }
                // The rest say how to build or install, and not which file to take.
                _ => {}
            }
        }
        let before_marker = subject.split(';').next().unwrap_or_default().trim_end();
        if subject.is_empty() {
            Ok(())
        } else if ARCHIVES.iter().any(|ending| before_marker.ends_with(ending)) {
            Err(not_from_an_index(before_marker))
        } else if before_marker.starts_with('.')
            || before_marker.starts_with("file:")
            || before_marker.contains('/')
        {
            self.project(subject, dir, place)
        } else {
            hashes.sort();
            let requirement = Requirement { hashes, ..Requirement::parse(subject, place.clone())? };
            match role {
                Role::Requirements => self.into.wanted.push(requirement),
                Role::Constraints => self.into.constraints.push(requirement),
            }
            Ok(())
        }
    }

    /// `text` is like `.`, `./lib[extra]` or `file:.#egg=name`, and may have a marker.
    fn project(&mut self, text: &str, dir: &Path, place: &Place) -> Result<()> {
        let (text, marker) = text
            .split_once(';')
            .map_or((text, None), |(text, marker)| (text, Some(marker.trim().to_owned())));
        let text = text.trim();
        if text.contains(['@', ':']) && !text.starts_with("file:.") {
            return Err(not_from_an_index(text));
        }
        let (path, extras) = text.trim_end_matches(']').split_once('[').unwrap_or((text, ""));
        let path = path.trim_start_matches("file:").split("#egg=").next().unwrap_or_default();
        // pip starts from its working folder, which is most often the file's own or one above it.
        let mut folders = [dir].into_iter().chain(self.dir.ancestors()).map(|dir| dir.join(path));
        let folder = folders.find(|folder| Project::is_in(self.load, folder)).ok_or_else(|| {
            Error::input(format!("`{path}` is not a folder with a pyproject.toml or setup.py"))
        })?;
        let extras = extras.split(',').map(|extra| pypi_name(extra.trim())).filter(|extra| !extra.is_empty());
        self.projects.push((folder, extras.collect(), marker, place.clone()));
        Ok(())
    }

    /// A project's own files are the step's to install. What it depends on is asked for in its place,
    /// unless the file has hashes, and so lists all of that itself.
    fn add_projects(self) -> Result<()> {
        let is_complete = self.into.has_hashes();
        let (mut names, mut needed) = (Vec::new(), Vec::new());
        for (folder, extras, marker, place) in self.projects {
            if !is_complete {
                let project = Project::read(self.load, &folder)?;
                let unknown = || {
                    Error::input("this project's pyproject.toml does not list its dependencies")
                        .hint("write them here in place of this line, as `pip-compile` does")
                        .at(place.clone())
                };
                for mut requirement in project.dependencies(extras)?.ok_or_else(unknown)? {
                    let both = marker.iter().chain(&requirement.marker).map(|marker| format!("({marker})"));
                    requirement.marker = both.reduce(|one, other| format!("{one} and {other}"));
                    needed.push(requirement);
                }
                names.extend(project.name());
            }
            self.into.folders.push(folder);
        }
        self.into.wanted.extend(needed.into_iter().filter(|requirement| !names.contains(&requirement.name)));
        Ok(())
    }
}

/// Joins each line that ends with a backslash to the next, and drops comments. The span is the first line's.
fn logical_lines(text: &str) -> Vec<(String, Range<usize>)> {
    let (mut lines, mut start) = (Vec::<(String, Range<usize>)>::new(), 0);
    let mut continues = false;
    for line in text.split(['\n', '\r']) {
        let is_comment = line.trim_start().starts_with('#');
        let own = if is_comment { "" } else { line.trim_end_matches('\\') };
        match lines.last_mut().filter(|_| continues) {
            Some((joined, _)) => *joined += own,
            None => lines.push((own.to_owned(), start..start + own.trim_end().len())),
        }
        continues = !is_comment && line.ends_with('\\');
        start += line.len() + 1;
    }
    for (line, _) in &mut lines {
        let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
        *line = line[..comment.map_or(line.len(), |(at, _)| at)].trim().to_owned();
    }
    lines.retain(|(line, _)| !line.is_empty());
    lines
}

/// Each option by its long name, with its value. As in pip, the start of a long name is enough.
fn parse_options(text: &str) -> Result<Vec<(&'static str, String)>> {
    let words = shlex::split(text).ok_or_else(|| Error::input("a quote is not closed"))?;
    let (mut words, mut options) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let (typed, attached) = match word.split_at_checked(2) {
            Some(("--", _)) => {
                word.split_once('=').map_or((&word[..], None), |(name, value)| (name, Some(value)))
            }
            Some((short, value)) if short.starts_with('-') => {
                (short, Some(value).filter(|value| !value.is_empty()))
            }
            _ => return Err(Error::input(format!("`{word}` is not an option"))),
        };
        let exact = OPTIONS.iter().find(|(long, short, _)| *long == typed || *short == Some(typed));
        let mut longer = OPTIONS.iter().filter(|(long, ..)| long.starts_with(typed));
        let &(name, _, has_value) =
            exact.or(longer.next().filter(|_| longer.next().is_none())).ok_or_else(|| {
                Error::input(format!("`{typed}` is not an option of a requirements file"))
                    .suggest(typed, OPTIONS.iter().map(|option| option.0))
            })?;
        let value = if has_value {
            attached.map(str::to_owned).or_else(|| words.next())
        } else {
            Some(String::new())
        };
        options.push((name, value.ok_or_else(|| Error::input(format!("`{name}` needs a value")))?));
    }
    Ok(options)
}

fn parse_hash(text: &str) -> Result<String> {
    let (kind, digits) = text.split_once(':').unwrap_or_default();
    let is_valid = [("sha256", 64), ("sha384", 96), ("sha512", 128)].contains(&(kind, digits.len()))
        && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let error =
        || Error::input(format!("`{text}` is not a hash")).hint("write `sha256:` and 64 hexadecimal digits");
    is_valid.then(|| text.to_ascii_lowercase()).ok_or_else(error)
}
