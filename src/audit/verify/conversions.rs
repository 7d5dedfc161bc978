//! How git makes two checkouts of one commit differ: by line ends, and by what `git archive` does.

use std::path::Path;

use crate::base::gitignore::Rules;
use crate::base::{Blob, RelPath, read_at_most};
use crate::model::Leaf;

const ATTRIBUTES: &str = ".gitattributes";
/// A larger file is not tried with other line ends.
const MAX_BYTES: u64 = 64 << 20;

/// Why the checkout's file at `path` may not be the one that the build had.
pub fn explain(root: &Path, path: &RelPath, expected: Option<&Leaf>, found: Option<&Leaf>) -> Option<String> {
    let (Some(expected), Some(found)) = (expected, found) else {
        let is_ignored = path.last_name() == ATTRIBUTES || has_attribute(root, path, "export-ignore");
        return is_ignored.then(|| "`export-ignore` keeps files out of git's archives; use a clone if the build did, or else the archive".to_owned());
    };
    let expected = expected.blob().filter(|expected| found.blob().is_some_and(|found| found != *expected))?;
    let bytes = read_at_most(&root.join(path), MAX_BYTES).ok()?;
    let with_ends = |end: &[u8]| {
        let lines =
            bytes.split_inclusive(|byte| *byte == b'\n').flat_map(|line| match line.strip_suffix(b"\n") {
                Some(text) => [text.strip_suffix(b"\r").unwrap_or(text), end],
                None => [line, b""],
            });
        Blob::of(&Vec::from_iter(lines).concat())
    };
    if with_ends(b"\n") == expected {
        Some("only the line ends differ: CRLF here, LF in the build; clone with `-c core.autocrlf=false -c core.eol=lf`".to_owned())
    } else if with_ends(b"\r\n") == expected {
        Some(
            "only the line ends differ: LF here, CRLF in the build; clone with `-c core.autocrlf=true`"
                .to_owned(),
        )
    } else {
        has_attribute(root, path, "export-subst").then(|| {
            "it has `export-subst`, so git's archives differ from its clones; use whichever the build did"
                .to_owned()
        })
    }
}

fn has_attribute(root: &Path, path: &RelPath, attribute: &str) -> bool {
    let file = root.join(path);
    file.ancestors().skip(1).take_while(|folder| folder.starts_with(root)).any(|folder| {
        let listing = Some(folder.join(ATTRIBUTES)).filter(|listing| listing.is_file());
        let text = listing.and_then(|listing| read_at_most(&listing, MAX_BYTES).ok()).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let marked =
            text.lines().filter(|line| line.split_whitespace().skip(1).any(|word| word == attribute));
        let patterns = Vec::from_iter(marked.filter_map(|line| line.split_whitespace().next())).join("\n");
        let rules = Rules::default().with_patterns(patterns.as_bytes(), folder);
        file.ancestors().take_while(|part| *part != folder).any(|part| rules.ignore(part, part != file))
    })
}
