//! Naming the kind of a difference between two pieces of text.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::formats::archive::container::Kind;

const MONTH: &str = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*";

/// A difference is of a kind if it vanishes once text of that pattern is blanked. The order matters,
/// since a path can hold a time, and a process id can look like a year.
static PATTERNS: LazyLock<[(Kind, Regex); 5]> = LazyLock::new(|| {
    let times = [
        r"(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?",
        r"\b\d\d?[/.]\d\d?[/.](?:19|20)\d\d\b|\b\d\d/\d\d/\d\d\b",
        r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?",
        &format!(r"\b(?:\d\d?[ -])?{MONTH}\b(?: +\d\d?\b)?"),
        r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]*day)?\b",
        r"(?:\b|[_a-z])20\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:[-_T]?\d{4}(?:\d\d)?)?",
        r"\b(?:9\d{8}|1\d{9})(?:\.\d+|\d{3}|\d{6}|\d{9})?[UL]*\b",
        r"\b(?:19[7-9]|20[0-3])\d\b",
    ];
    [
        // nvcc writes its process id into the names of temporary files and of unnamed namespaces.
        (
            Kind::ProcessId,
            r"tmpxft_[0-9a-f]{8}|_(?:cu|ii)_[0-9a-f]{8}_\d+|(?i:(?:\b|_)p?pid|process(?:.id)?)\W{0,4}\d+",
        ),
        (Kind::BuildId, r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|build.?id\W{0,4}[0-9a-f]+"),
        (Kind::Timestamp, &times.join("|")),
        (Kind::Permissions, r"[-dl](?:[-r][-w][-xsStT]){3}"),
        (Kind::Path, r#"(?:^|[\s"'=:(,\[]|-[IL])(?:/[\w.+@~\x80-\xff-]+)+|\b[A-Z]:(?:\\+[\w.+~-]+)+"#),
    ]
    .map(|(kind, pattern)| {
        (kind, RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid"))
    })
});

pub fn text(a: &str, b: &str) -> Kind {
    let (mut left, mut right) = (a.as_bytes().to_vec(), b.as_bytes().to_vec());
    let mut first = None;
    for (kind, pattern) in &*PATTERNS {
        // Checked before paths are blanked: the same paths in another order differ in order.
        if *kind == Kind::Path && first.is_none() && is_reordered(a, b) {
            return Kind::Order;
        }
        let [in_left, in_right] = [&left, &right]
            .map(|text| pattern.find_iter(text).map(|found| found.as_bytes()).collect::<Vec<_>>());
        if in_left != in_right {
            first = first.or(Some(*kind));
            [left, right] = [left, right].map(|text| pattern.replace_all(&text, &b"_"[..]).into_owned());
            if left == right {
                return first.unwrap_or(*kind);
            }
        }
    }
    Kind::Content
}

/// `text` with a `_` in place of all that may be a time, a path or the like.
pub fn blanked(text: &str) -> String {
    let blank =
        |text: Vec<u8>, (_, pattern): &(Kind, Regex)| pattern.replace_all(&text, &b"_"[..]).into_owned();
    String::from_utf8_lossy(&PATTERNS.iter().fold(text.as_bytes().to_vec(), blank)).into_owned()
}

/// Whether the two have the same words in another order, with the same signs between them.
fn is_reordered(a: &str, b: &str) -> bool {
    let is_sign = |c: char| c.is_whitespace() || ",;:|\"'()[]{}=".contains(c);
    let [left, right] =
        [a, b].map(|text| Vec::from_iter(text.split(is_sign).filter(|word| !word.is_empty())));
    a.matches(is_sign).eq(b.matches(is_sign)) && left != right && rearranged(left, right)
}

/// Whether two lists hold the same items, in whatever order.
pub fn rearranged<T: Ord>(mut a: Vec<T>, mut b: Vec<T>) -> bool {
    a.len() == b.len() && {
        a.sort_unstable();
        b.sort_unstable();
        a == b
    }
}

/// Whether a 64-bit number is likely a count of seconds: between the years 2000 and 2038.
pub fn is_time(number: u64) -> bool {
    (crate::model::contract::EPOCH..1 << 31).contains(&number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_each_kind_and_takes_nothing_else_for_one() {
        for (kind, a, b) in [
            (Kind::Timestamp, "built Fri Dec  5 10:12:00 UTC 2025", "built Sat Jan 30 12:10:59 UTC 2027"),
            (Kind::Timestamp, "at 2025-12-05T10:12:00Z", "at 2027-01-30T01:02:03Z"),
            (Kind::Timestamp, "(c) 2025 Example", "(c) 2026 Example"),
            (Kind::Timestamp, "1.0.dev20251205", "1.0.dev20270130"),
            (Kind::Timestamp, "#define T 1764929520", "#define T 1764929999"),
            (Kind::Timestamp, "/tmp/run-2025-12-05/a.c", "/tmp/run-2025-12-06/a.c"),
            (Kind::ProcessId, "pid: 2025", "pid: 2026"),
            (
                Kind::ProcessId,
                "tmpxft_00000a1f_00000000-6_k.cudafe1.cpp",
                "tmpxft_00000b20_00000000-6_k.cudafe1.cpp",
            ),
            (Kind::Path, "-I/home/a/src -O2", "-I/build/zoë -O2"),
            (Kind::Path, "/tmp/ccAbCdEf.o", "/tmp/ccZyXwVu.o"),
            (Kind::Order, "/src/a.c /src/b.c", "/src/b.c /src/a.c"),
            (Kind::Order, "['x', 'y']", "['y', 'x']"),
            (
                Kind::BuildId,
                "id 123e4567-e89b-12d3-a456-426614174000",
                "id 00000000-e89b-12d3-a456-426614174fff",
            ),
            (Kind::Permissions, "-rw-r--r-- a", "-rw-rw-r-- a"),
            (Kind::Content, "size 2048", "size 4096"),
            (Kind::Content, "version 1.2.10", "version 1.2.11"),
            (Kind::Content, "x = a/b", "x = a/c"),
            (Kind::Content, "a b", "a  b"),
            (Kind::Content, "if (u == r) ok(a, b)", "if (u = r) ok(b, a)"),
            (Kind::Content, "safe at 10:12", "unsafe at 10:13"),
        ] {
            assert_eq!(text(a, b), kind, "{a} against {b}");
        }
    }
}
