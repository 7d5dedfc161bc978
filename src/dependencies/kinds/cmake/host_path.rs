//! Which paths of this machine a project lets CMake's requests read.

use crate::dependencies::files::parent;

/// Whether one of the project's `requests` names the folder of `path` or something directly in it, or a text of
/// the `step` names that folder or the path itself. A step's other paths, such as `/tmp/build`, are its sandbox's.
pub fn is_named(path: &str, requests: &[String], step: &[String]) -> bool {
    let path = path.trim_end_matches('/');
    let folder = parent(path);
    if path.contains("..") || path.contains('%') || !folder.contains(char::is_alphanumeric) {
        return false;
    }
    endings(requests, folder).iter().any(|rest| rest.is_empty() || rest.rfind('/') == Some(0))
        || endings(step, folder).contains(&"")
        || endings(step, path).contains(&"")
}

/// The rest of each word of `texts` that starts with the path `start`, with no slash at its end.
fn endings<'a>(texts: &'a [String], start: &str) -> Vec<&'a str> {
    const QUOTES: [char; 2] = ['"', '\''];
    let is_gap = |c: char| c.is_whitespace() || c == '=' || c == ';';
    let mut found = Vec::new();
    for text in texts {
        for (at, _) in text.match_indices(start) {
            let before = text[..at].trim_end_matches(QUOTES);
            if before.is_empty() || before.ends_with(is_gap) || before.ends_with("file://") {
                let after = &text[at + start.len()..];
                let end = after.find(|c: char| is_gap(c) || QUOTES.contains(&c)).unwrap_or(after.len());
                found.push(after[..end].trim_end_matches('/'));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::is_named;

    #[test]
    fn a_folder_counts_only_where_it_is_named_whole() {
        let requests =
            ["a URL file:///srv/deps/a.tar", "b URL https://example.org/etc/b.tar", "MORE /opt/my deps"]
                .map(String::from);
        let step = ["cmake -B /tmp/build -DC=\"/mnt/c\"\nDESTDIR=/src/root cmake --install".to_owned()];
        for path in ["/srv/deps/a.tar", "/srv/deps/inner.tar", "/opt/my deps/x.tar", "/mnt/c", "/mnt/c/x"] {
            assert!(is_named(path, &requests, &step), "{path}");
        }
        for path in ["/root/notes", "/etc/notes", "/tmp/notes", "/srv/notes", "/srv/deps/../notes", "/notes"]
        {
            assert!(!is_named(path, &requests, &step), "{path}");
        }
    }
}
