//! The globs of `inputs` and `outputs`, matched one name at a time so that a walk can skip folders.

use globset::{GlobBuilder, GlobMatcher};

use super::error::{Error, Result};
use super::path::RelPath;

/// Selects what some pattern names, and all that is in it, unless a `!` pattern names it too.
#[derive(Clone, Debug)]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug)]
pub struct Pattern {
    excludes: bool,
    segments: Vec<Segment>,
}

#[derive(Clone, Debug)]
enum Segment {
    Literal(String),
    Glob(GlobMatcher),
    AnyName,
    /// `**`; never the last segment.
    AnyFolders,
}

/// A position in a walk.
#[derive(Clone)]
pub struct Cursor<'a> {
    selected: bool,
    /// What remains of each pattern that can still match below, and whether it excludes.
    live: Vec<(&'a [Segment], bool)>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let (excludes, glob) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        let glob = if matches!(glob, "." | "./") { "*" } else { glob };
        let path = RelPath::new(glob).map_err(|cause| {
            Error::input(cause.to_string()).hint("patterns start at the manifest's folder and stay inside it")
        })?;
        let mut segments = path.names().map(Segment::new).collect::<Result<Vec<_>>>()?;
        if let Some(last @ Segment::AnyFolders) = segments.last_mut() {
            *last = Segment::AnyName;
        }
        segments.dedup_by(|a, b| matches!((a, b), (Segment::AnyFolders, Segment::AnyFolders)));
        Ok(Self { excludes, segments })
    }

    /// Leaves out exactly `path`, whatever characters it has.
    pub fn excluding(path: &str) -> Self {
        Self {
            excludes: true,
            segments: path.split('/').map(|name| Segment::Literal(name.to_owned())).collect(),
        }
    }

    pub fn excludes(&self) -> bool {
        self.excludes
    }

    /// The leading names that hold no wildcard.
    pub fn fixed_start(&self) -> Option<RelPath> {
        let names = self.segments.iter().map_while(|segment| match segment {
            Segment::Literal(name) => Some(name.as_str()),
            _ => None,
        });
        RelPath::new(&names.collect::<Vec<_>>().join("/")).ok()
    }

    pub fn matches_last_name(&self, name: &str) -> bool {
        self.segments.last().is_some_and(|segment| segment.matches(name))
    }
}

impl Segment {
    fn new(text: &str) -> Result<Self> {
        Ok(match text {
            "**" => Self::AnyFolders,
            "*" => Self::AnyName,
            _ if !text.contains(['*', '?', '[', '{', '\\']) => Self::Literal(text.to_owned()),
            _ => {
                let glob = GlobBuilder::new(text).backslash_escape(true).empty_alternates(true).build();
                let glob =
                    glob.map_err(|cause| Error::input(format!("bad pattern `{text}`: {}", cause.kind())))?;
                Self::Glob(glob.compile_matcher())
            }
        })
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Literal(literal) => literal == name,
            // A glob's `*` does not match a line end, which a file's name may hold.
            Self::Glob(glob) => {
                glob.is_match(name) || name.contains('\n') && glob.is_match(name.replace('\n', " "))
            }
            Self::AnyName | Self::AnyFolders => true,
        }
    }
}

impl Patterns {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        Self(patterns)
    }

    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        texts.into_iter().map(|text| Pattern::new(text)).collect::<Result<_>>().map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter()
    }

    /// Whether a pattern spells out `path`, with no wildcard.
    pub fn spells_out(&self, path: &str) -> bool {
        let starts = self.iter().filter(|pattern| !pattern.excludes).filter_map(Pattern::fixed_start);
        starts.into_iter().any(|start| start.as_str() == path)
    }

    pub fn start(&self) -> Cursor<'_> {
        Cursor {
            selected: false,
            live: self.iter().map(|pattern| (&pattern.segments[..], pattern.excludes)).collect(),
        }
    }

    /// The cursor at `path`, if anything at or below it can be selected.
    pub fn at(&self, path: &str) -> Option<Cursor<'_>> {
        path.split('/').try_fold(self.start(), |cursor, name| cursor.enter(name))
    }
}

impl<'a> Cursor<'a> {
    /// Steps to the entry `name`; `None` if nothing at or below it can be selected.
    pub fn enter(&self, name: &str) -> Option<Cursor<'a>> {
        let mut next = Cursor { selected: self.selected, live: Vec::new() };
        for &(mut rest, excludes) in &self.live {
            if matches!(rest[0], Segment::AnyFolders) {
                next.keep(rest, excludes);
                rest = &rest[1..];
            }
            match (rest[0].matches(name), &rest[1..]) {
                (false, _) => {}
                (true, []) if excludes => return None,
                (true, []) => next.selected = true,
                (true, rest) => next.keep(rest, excludes),
            }
        }
        if next.selected {
            next.live.retain(|&(_, excludes)| excludes);
        }
        (next.selected || next.live.iter().any(|&(_, excludes)| !excludes)).then_some(next)
    }

    fn keep(&mut self, rest: &'a [Segment], excludes: bool) {
        if !self.live.iter().any(|&(kept, _)| std::ptr::eq(kept, rest)) {
            self.live.push((rest, excludes));
        }
    }

    /// Whether a file at this position is selected.
    pub fn selects(&self) -> bool {
        self.selected
    }

    pub fn selects_all_below(&self) -> bool {
        self.selected && self.live.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(patterns: &[&str], path: &str) -> bool {
        let patterns = Patterns::new(patterns.iter().map(|text| Pattern::new(text).unwrap()).collect());
        patterns.at(path).is_some_and(|cursor| cursor.selects())
    }

    #[test]
    fn patterns_select_as_documented() {
        for (patterns, path, expected) in [
            (&["*.c"][..], "a.c", true),
            (&["*.c"], "lib/a.c", false),
            (&["*.c"], "two\nlines.c", true),
            (&["*"], ".hidden", true),
            (&["**/*.c"], "a.c", true),
            (&["**/*.c"], "x/y/a.c", true),
            (&["a/**/b/**/c"], "a/b/b/x/c", true),
            (&["src/**"], "src", false),
            (&["src/**"], "src/x/y", true),
            (&["./include/"], "include/x/y.h", true),
            (&["include"], "include2", false),
            (&["."], "x/y", true),
            (&["!build/*_test.so", "build"], "build/a_test.so", false),
            (&["build", "!**/tmp"], "build/x/tmp/y", false),
            (&["build", "!**/tmp"], "build/x/y", true),
            (&["lib.{so,a}"], "lib.a", true),
            (&[r"a\[1\]"], "a[1]", true),
        ] {
            assert_eq!(selects(patterns, path), expected, "{patterns:?} on {path:?}");
        }
    }

    #[test]
    fn a_pattern_cannot_leave_the_folder() {
        for text in ["../x", "a/../../x", "/etc/passwd", "!../x", ""] {
            assert!(Pattern::new(text).is_err(), "{text:?}");
        }
    }
}
