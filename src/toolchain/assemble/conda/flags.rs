//! Taking a lock's dropped flags out of the files through which packages pass them on to a build.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use regex::Regex;

use crate::base::{Error, Result};
use crate::model::lock::Compilers;

/// What lies between the words of one flag. Python's sysconfig may go on in a new string there.
const GAP: &str = r"(?: '\n +'| +)";

pub struct DroppedFlags {
    files: GlobSet,
    flags: Regex,
}

impl DroppedFlags {
    pub fn new(compilers: &Compilers) -> Result<Self> {
        let invalid =
            |cause: &dyn std::fmt::Display| Error::input(format!("the lock's [compilers]: {cause}"));
        let mut files = GlobSetBuilder::new();
        for glob in &compilers.drop_from {
            files.add(
                GlobBuilder::new(glob).literal_separator(true).build().map_err(|cause| invalid(&cause))?,
            );
        }
        let pattern = |flag: &String| {
            regex::escape(flag)
                .replace(r"\*\*", r#"[^ \t\n'"]+"#)
                .replace(r"\*", "[-.0-9A-Z_a-z]+")
                .replace(' ', GAP)
        };
        let flags = compilers.drop.iter().map(pattern).collect::<Vec<_>>().join("|");
        Ok(Self {
            files: files.build().map_err(|cause| invalid(&cause))?,
            flags: Regex::new(&flags).map_err(|cause| invalid(&cause))?,
        })
    }

    /// `name` is relative to the prefix.
    pub fn may_be_in(&self, name: &Path) -> bool {
        self.files.is_match(name)
    }

    /// Only whole words are taken out.
    pub fn remove_from(&self, text: &str) -> String {
        let (mut kept, mut done) = (String::new(), 0);
        for found in self.flags.find_iter(text) {
            let before = text[..found.start()].chars().next_back().unwrap_or(' ');
            let after = text[found.end()..].chars().next().unwrap_or(' ');
            if " \t\n'\"=:".contains(before) && " \t\n'\"}".contains(after) {
                kept += &text[done..found.start()];
                done = found.end();
            }
        }
        kept + &text[done..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_flags_are_removed() {
        let drop = ["-rpath /opt/*/lib", "-fno-plt", "-map=**"].map(String::from).into();
        let flags = DroppedFlags::new(&Compilers { drop, ..Compilers::default() }).unwrap();
        for (text, expected) in [
            ("%{!static:-rpath /opt/a/lib}", "%{!static:}"),
            ("X='-fno-plt -map=/a=/b -g'", "X='  -g'"),
            ("['-g -rpath '\n   '/opt/a/lib -s']", "['-g  -s']"),
        ] {
            assert_eq!(flags.remove_from(text), expected);
        }
        for text in ["-rpath /opt/a/lib/own", "-rpath /opt/a/b/lib", "-rpath /opt/a/lib:/b", "x-fno-plt"] {
            assert_eq!(flags.remove_from(text), text);
        }
    }
}
