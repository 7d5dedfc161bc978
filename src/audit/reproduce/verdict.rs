//! What became of each file, as text, as JSON and as a page.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::path::Path;

use serde::Serialize;

use super::taken::Taken;
use super::tools::{Closer, OtherTool};
use crate::audit::copies::Copied;
use crate::base::{Digest, RelPath, printable};
use crate::formats::diff::html::{FileRow, Page, Row, Tone};
use crate::formats::diff::{self, Difference, SetAside};
use crate::model::Action;

/// How many differences of a file the terminal shows.
const SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Verdict {
    version: u32,
    pub ok: bool,
    pub files: Vec<Finding>,
    /// The packages of a `.buildinfo` that are not there.
    not_checked: Vec<String>,
    #[serde(skip)]
    strict: bool,
}

/// The best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Likeness {
    Identical,
    Equivalent,
    Different,
}

#[derive(Serialize)]
pub struct Finding {
    pub file: String,
    pub sha256: Digest,
    pub verdict: Likeness,
    /// `None` if the build made nothing of its sort.
    pub artifact: Option<Made>,
    pub taken: Taken,
    pub set_aside: BTreeSet<SetAside>,
    pub copied: Vec<Copied>,
    /// A is the file, and B the artifact.
    pub differences: Vec<Difference>,
    pub closer: Vec<Closer>,
}

#[derive(Clone, Serialize)]
pub struct Made {
    pub path: RelPath,
    pub sha256: Digest,
    /// If not, it is the file as the step wrote it.
    pub normalized: bool,
    #[serde(skip)]
    pub job: RelPath,
    #[serde(skip)]
    pub action: Action,
}

impl Display for Likeness {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Identical => "identical",
            Self::Equivalent => "equivalent",
            Self::Different => "different",
        })
    }
}

impl Finding {
    fn tone(&self) -> Tone {
        match self.verdict {
            Likeness::Identical if self.copied.is_empty() => Tone::Good,
            Likeness::Different => Tone::Bad,
            _ => Tone::Warning,
        }
    }

    fn notes(&self) -> Vec<(&'static str, String)> {
        let mut notes = vec![match &self.artifact {
            Some(made) if Path::new(&self.file).file_name() == made.path.as_ref().file_name() => {
                ("compared with", made.path.to_string())
            }
            Some(made) => ("compared with", format!("{}, which has another name", made.path)),
            None => ("cause", "the build made no file of this name or sort".to_owned()),
        }];
        notes.extend(self.taken.lines().into_iter().map(|line| ("taken from the file", line)));
        notes.extend(self.set_aside.iter().map(|what| ("set aside", what.to_string())));
        notes.extend(self.copied.iter().map(|copy| ("copied, not built", copy.to_string())));
        let kinds = Vec::from_iter(diff::causes(&self.differences).iter().map(ToString::to_string));
        notes.extend((!kinds.is_empty()).then(|| ("differs in", kinds.join(", "))));
        for Closer { tools, line, place } in &self.closer {
            notes.extend(tools.iter().map(|OtherTool { name, theirs, ours }| {
                let ours = ours.as_ref().map_or(String::new(), |ours| format!(", and ours with {ours}"));
                ("other tool", format!("it was made with {name} {theirs}{ours}"))
            }));
            notes.push(("closer", format!("write `{line}` {place}")));
        }
        notes
    }
}

impl Verdict {
    /// With `strict`, each file must be there, identical, and built.
    pub fn new(files: Vec<Finding>, not_checked: Vec<String>, strict: bool) -> Self {
        let ok =
            files.iter().all(|file| file.tone() == Tone::Good || file.tone() == Tone::Warning && !strict);
        Self { version: 1, ok: ok && (!strict || not_checked.is_empty()), files, not_checked, strict }
    }

    fn headline(&self) -> String {
        let count = |verdict| self.files.iter().filter(|file| file.verdict == verdict).count();
        let counts = [Likeness::Identical, Likeness::Equivalent, Likeness::Different]
            .map(|verdict| (count(verdict), verdict));
        let mut parts = Vec::from_iter(
            counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, verdict)| format!("{count} {verdict}")),
        );
        let copied = self.files.iter().filter(|file| !file.copied.is_empty()).count();
        parts.extend((copied > 0).then(|| format!("{copied} copied in whole or in part")));
        parts.extend(
            (!self.not_checked.is_empty()).then(|| format!("{} not checked", self.not_checked.len())),
        );
        let is_only_strict = self.strict && count(Likeness::Different) == 0;
        let result = if self.ok {
            "reproduced"
        } else if is_only_strict {
            "not reproduced, under --strict"
        } else {
            "not reproduced"
        };
        format!("{result}: {}", parts.join(", "))
    }

    pub fn page(&self) -> Page<'_> {
        let rows = self.files.iter().map(|file| Row {
            name: file.file.clone(),
            cells: vec![(file.tone(), file.verdict.to_string())],
            notes: file.notes(),
            differences: file.differences.iter().collect(),
        });
        let files = self.files.iter().map(|file| FileRow {
            name: file.file.clone(),
            digests: [Some(file.sha256), file.artifact.as_ref().map(|made| made.sha256)],
            is_compared: file.artifact.is_some(),
        });
        Page {
            command: "reproduce",
            verdict: self.headline(),
            tone: self.files.iter().map(Finding::tone).max().filter(|_| self.ok).unwrap_or(Tone::Bad),
            facts: self.not_checked.iter().map(|name| ("not checked", name.clone())).collect(),
            sides: ["the file", "our build"],
            columns: ["file", "result"].map(String::from).into(),
            rows: rows.collect(),
            files: files.collect(),
        }
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for file in &self.files {
            writeln!(f, "{}: {}", printable(&file.file), file.verdict)?;
            for (label, text) in file.notes() {
                writeln!(f, "  {label}: {}", printable(&text))?;
            }
            f.write_str(&diff::indented(&file.differences, SHOWN))?;
        }
        self.not_checked
            .iter()
            .try_for_each(|name| writeln!(f, "not checked: {}, which is not there", printable(name)))?;
        writeln!(f, "{}", self.headline())
    }
}
