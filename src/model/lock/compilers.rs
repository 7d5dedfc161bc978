//! The `[compilers]` table of a lock: what makes conda's compilers behave as a distribution's do.

use serde::{Deserialize, Serialize};

use crate::base::RelPath;

/// Empty lists leave the packages as they come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Compilers {
    /// The folders of each prefix in which native compilers find headers with no flag.
    pub include: Vec<RelPath>,
    /// The same for libraries.
    pub lib: Vec<RelPath>,
    /// Flags to take out. `*` stands for a name, and `**` for a path.
    pub drop: Vec<String>,
    /// Globs for the files of each prefix that they are taken out of.
    pub drop_from: Vec<String>,
}

impl Compilers {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each list that is not empty, by its key, as one line.
    pub(super) fn lines(&self) -> impl Iterator<Item = (&'static str, String)> {
        let paths = |list: &[RelPath]| list.iter().map(|path| path.as_str().to_owned()).collect::<Vec<_>>();
        let lists = [
            ("include", paths(&self.include)),
            ("lib", paths(&self.lib)),
            ("drop", self.drop.clone()),
            ("drop-from", self.drop_from.clone()),
        ];
        let filled = lists.into_iter().filter(|(_, list)| !list.is_empty());
        filled.map(|(key, list)| (key, serde_json::Value::from(list).to_string()))
    }
}
