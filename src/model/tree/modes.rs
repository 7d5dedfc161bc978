//! What a tree holds besides its listing: modes other than 644 and 755, and empty folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::RelPath;

/// Permissions, with the setuid, setgid and sticky bits. It is written as four octal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Mode(u16);

/// The mode of each file and folder that does not have the usual one, and of each empty folder.
/// A path that the listing lacks is a folder.
pub type Modes = BTreeMap<RelPath, Mode>;

impl Mode {
    pub const FOLDER: Self = Self(0o755);

    /// The owner can always read it, since whoever runs hermetic must.
    pub fn of_file(bits: u32) -> Self {
        Self(bits as u16 & 0o7777 | 0o400)
    }

    /// The owner can always list and enter it.
    pub fn of_folder(bits: u32) -> Self {
        Self(bits as u16 & 0o7777 | 0o500)
    }

    /// What a file has unless the tree says otherwise.
    pub fn usual(executable: bool) -> Self {
        Self(if executable { 0o755 } else { 0o644 })
    }

    pub fn bits(self) -> u32 {
        self.0.into()
    }

    pub fn is_executable(self) -> bool {
        self.0 & 0o100 != 0
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> Self {
        mode.to_string()
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mode = u32::from_str_radix(&text, 8).ok().map(Self::of_file);
        mode.filter(|mode| mode.to_string() == text).ok_or_else(|| format!("{text:?} is not a mode"))
    }
}

/// A path at which the modes of two trees differ.
pub struct ModeChange {
    pub path: RelPath,
    /// `None` where the mode is the usual one, or nothing is there.
    pub old: Option<Mode>,
    pub new: Option<Mode>,
}

impl ModeChange {
    pub(super) fn between(old: &Modes, new: &Modes) -> Vec<Self> {
        let paths: BTreeSet<&RelPath> = old.keys().chain(new.keys()).collect();
        let changes = paths.into_iter().map(|path| Self {
            path: path.clone(),
            old: old.get(path).copied(),
            new: new.get(path).copied(),
        });
        changes.filter(|change| change.old != change.new).collect()
    }
}

/// The end of a sentence about the path.
impl fmt::Display for ModeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.old, self.new) {
            (Some(old), Some(new)) => write!(f, "changed its mode from {old} to {new}"),
            (None, Some(Mode::FOLDER)) => f.write_str("is now an empty folder"),
            (Some(Mode::FOLDER), None) => f.write_str("is no longer an empty folder"),
            (None, Some(new)) => write!(f, "now has the mode {new}"),
            (Some(old), None) => write!(f, "no longer has the mode {old}"),
            (None, None) => Ok(()),
        }
    }
}
