//! The report as one page that needs no script and loads nothing.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use similar::{Algorithm, DiffTag};

use super::difference::Difference;
use crate::base::escape::Html;
use crate::base::{Digest, IoContext, Result};
use crate::formats::archive::container::Kind;

/// How many files the table of digests lists, those that differ first.
const MAX_FILES: usize = 20_000;

pub struct Page<'a> {
    pub command: &'static str,
    pub verdict: String,
    pub tone: Tone,
    /// Labelled lines under the verdict.
    pub facts: Vec<(&'static str, String)>,
    /// What the two sides of a difference are called.
    pub sides: [&'a str; 2],
    /// The column headings of the summary table; the first is for the column of row names.
    pub columns: Vec<String>,
    pub rows: Vec<Row<'a>>,
    pub files: Vec<FileRow>,
}

/// A file, with its SHA-256 on each side that has it.
pub struct FileRow {
    pub name: String,
    pub digests: [Option<Digest>; 2],
    /// If not, the digests are only what a receipt says, or one side was never made.
    pub is_compared: bool,
}

/// A page, and the command line that makes it again.
struct Complete<'a>(&'a Page<'a>, &'a str);

pub struct Row<'a> {
    pub name: String,
    pub cells: Vec<(Tone, String)>,
    pub notes: Vec<(&'static str, String)>,
    pub differences: Vec<&'a Difference>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Quiet,
    Good,
    Warning,
    Bad,
}

impl<'a> Page<'a> {
    /// A page whose matrix counts the differences of each kind in each of `groups`. Each group has a name,
    /// and what to call it if it has no difference.
    pub fn of_kinds(
        verdict: String,
        sides: [&'a str; 2],
        heading: &str,
        groups: impl IntoIterator<Item = (String, ((Tone, &'a str), Vec<&'a Difference>))>,
        files: Vec<FileRow>,
    ) -> Self {
        let rows = groups.into_iter().map(|(name, (otherwise, differences))| {
            let result = if differences.is_empty() { otherwise } else { (Tone::Bad, "differs") };
            let counts = Kind::ALL.map(|kind| {
                match differences.iter().filter(|found| found.kind == kind && !found.secondary).count() {
                    0 => (Tone::Quiet, "–".to_owned()),
                    count => (Tone::Bad, count.to_string()),
                }
            });
            let cells = [(result.0, result.1.to_owned())].into_iter().chain(counts).collect();
            Row { name, cells, notes: Vec::new(), differences }
        });
        let rows: Vec<Row> = rows.collect();
        let kinds = Kind::ALL.map(|kind| kind.to_string());
        Self {
            command: "diff",
            verdict,
            tone: rows.iter().map(|row| row.cells[0].0).max().unwrap_or(Tone::Good),
            facts: vec![("A", sides[0].to_owned()), ("B", sides[1].to_owned())],
            sides: ["A", "B"],
            columns: [heading.to_owned(), "result".to_owned()].into_iter().chain(kinds).collect(),
            rows,
            files,
        }
    }

    /// `command` is the command line that repeats the check.
    pub fn save(&self, path: &Path, command: &str) -> Result<()> {
        std::fs::write(path, Complete(self, command).to_string()).cannot_input("write the report", path)
    }

    fn digests(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut files = Vec::from_iter(self.files.iter().map(|file| (file.result(), file)));
        files.sort_by_key(|((tone, _), _)| std::cmp::Reverse(*tone));
        f.write_str("<section><h2>SHA-256</h2><div class=\"scroll\"><table class=\"files\">\n")?;
        for ((tone, result), file) in files.iter().take(MAX_FILES) {
            write!(
                f,
                "<tr><th scope=\"row\">{}</th><td><span class=\"tag {tone}\">{result}</span></td><td>",
                Html(&file.name)
            )?;
            for (side, digest) in self.sides.iter().zip(file.digests) {
                let digest = digest.map_or_else(|| "none".to_owned(), |digest| digest.hex());
                write!(f, "<div><b>{}</b> <code>{digest}</code></div>", Html(side))?;
            }
            f.write_str("</td></tr>\n")?;
        }
        f.write_str("</table></div>\n")?;
        if files.len() > MAX_FILES {
            writeln!(f, "<p>The table stops at {MAX_FILES} of {} files.</p>", files.len())?;
        }
        f.write_str("</section>\n")
    }

    fn matrix(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("<div class=\"scroll\"><table class=\"matrix\">\n<tr>")?;
        self.columns.iter().try_for_each(|heading| write!(f, "<th scope=\"col\">{}</th>", Html(heading)))?;
        for (index, row) in self.rows.iter().enumerate() {
            f.write_str("</tr>\n<tr><th scope=\"row\">")?;
            if row.has_detail() {
                write!(f, "<a href=\"#row-{index}\">{}</a></th>", Html(&row.name))?;
            } else {
                write!(f, "{}</th>", Html(&row.name))?;
            }
            for (tone, text) in &row.cells {
                write!(f, "<td><span class=\"tag {tone}\">{}</span></td>", Html(text))?;
            }
        }
        f.write_str("</tr>\n</table></div>\n")
    }

    fn difference(&self, f: &mut Formatter<'_>, difference: &Difference) -> fmt::Result {
        let Difference { kind, at, what, a, b, secondary } = difference;
        let (tone, label) =
            if *secondary { (Tone::Quiet, "also".into()) } else { (Tone::Bad, kind.to_string()) };
        write!(f, "<article class=\"{tone}\"><h3><span class=\"tag {tone}\">{label}</span> ")?;
        at.iter().try_for_each(|name| write!(f, "<code>{}</code> <i>›</i> ", Html(name)))?;
        writeln!(f, "{}</h3>", Prose(what))?;
        if a.is_some() || b.is_some() {
            let [left, right] = marked(a.as_deref().unwrap_or_default(), b.as_deref().unwrap_or_default());
            let [a, b] = self.sides.map(Html);
            writeln!(f, "<div class=\"sides\"><div class=\"a\"><b>{a}</b><pre>{left}</pre></div>")?;
            writeln!(f, "<div class=\"b\"><b>{b}</b><pre>{right}</pre></div></div>")?;
        }
        f.write_str("</article>\n")
    }
}

impl FileRow {
    fn result(&self) -> (Tone, &'static str) {
        match self.digests {
            [Some(a), Some(b)] if a != b => (Tone::Bad, "differs"),
            _ if !self.is_compared => (Tone::Warning, "not compared"),
            [Some(_), Some(_)] => (Tone::Good, "same bytes"),
            _ => (Tone::Bad, "on one side only"),
        }
    }
}

impl Row<'_> {
    fn has_detail(&self) -> bool {
        !self.notes.is_empty() || !self.differences.is_empty()
    }
}

impl Display for Complete<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(page, again) = self;
        let (command, tone, verdict) = (page.command, page.tone, Html(&page.verdict));
        write!(
            f,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>hermetic {command}: {verdict}</title>\n<style>\n{}</style>\n\
             <header class=\"{tone}\"><p>hermetic {command}</p><h1>{}</h1>\n",
            include_str!("report.css"),
            Prose(&page.verdict)
        )?;
        notes(f, &page.facts)?;
        writeln!(f, "<dl><dt>to repeat it</dt><dd><pre>{}</pre></dd></dl></header>\n<main>", Html(again))?;
        if !page.rows.is_empty() {
            page.matrix(f)?;
        }
        for (index, row) in page.rows.iter().enumerate().filter(|(_, row)| row.has_detail()) {
            writeln!(f, "<section id=\"row-{index}\"><h2>{}</h2>", Html(&row.name))?;
            notes(f, &row.notes)?;
            row.differences.iter().try_for_each(|difference| page.difference(f, difference))?;
            f.write_str("</section>\n")?;
        }
        if !page.files.is_empty() {
            page.digests(f)?;
        }
        f.write_str("</main>\n</html>\n")
    }
}

fn notes(f: &mut Formatter<'_>, notes: &[(&str, String)]) -> fmt::Result {
    f.write_str("<dl>")?;
    for group in notes.chunk_by(|one, next| one.0 == next.0) {
        write!(f, "<dt>{}</dt>", group[0].0)?;
        group.iter().try_for_each(|(_, text)| write!(f, "<dd>{}</dd>", Prose(text)))?;
    }
    f.write_str("</dl>\n")
}

/// Both sides as HTML, with the words that differ marked.
fn marked(a: &str, b: &str) -> [String; 2] {
    let words = [a, b].map(|text| {
        let pieces = text.split_inclusive(|c: char| !c.is_alphanumeric());
        let split = pieces.flat_map(|piece| {
            <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(|c: char| !c.is_alphanumeric()).len()))
        });
        split.filter(|word| !word.is_empty()).collect::<Vec<_>>()
    });
    let mut html = [String::new(), String::new()];
    for op in similar::capture_diff_slices(Algorithm::Myers, &words[0], &words[1]) {
        for (side, range) in [op.old_range(), op.new_range()].into_iter().enumerate() {
            let text = words[side][range].concat();
            let lines = text.split('\n').map(|line| match op.tag() {
                DiffTag::Equal => Html(line).to_string(),
                _ if line.is_empty() => String::new(),
                _ => format!("<mark>{}</mark>", Html(line)),
            });
            html[side] += &lines.collect::<Vec<_>>().join("<br>");
        }
    }
    html
}

impl Display for Tone {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Good => "good",
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Quiet => "quiet",
        })
    }
}

/// A message, with what stands between backticks set as code.
struct Prose<'a>(&'a str);

impl Display for Prose<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some((words, quoted)) = rest.split_once('`')
            && let Some((code, after)) = quoted.split_once('`')
        {
            write!(f, "{}<code>{}</code>", Html(words), Html(code))?;
            rest = after;
        }
        Html(rest).fmt(f)
    }
}
