//! Text from outside, made safe to show on a terminal.

use std::fmt;

/// Spells out the characters that would steer a terminal or turn the text around.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let hidden = matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
        if hidden || c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// Like `printable`, for a message of several lines. Every line but the first is indented, so that a
/// line end in a name cannot start what looks like another message.
pub fn message(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for (index, line) in text.lines().enumerate() {
        if index > 0 {
            shown += if line.starts_with(' ') { "\n" } else { "\n  " };
        }
        shown += &Vec::from_iter(line.split('\t').map(printable)).join("\t");
    }
    shown
}

/// Escapes text for HTML. Everything but our own markup must go through it.
pub struct Html<'a>(pub &'a str);

impl fmt::Display for Html<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            _ => fmt::Write::write_char(f, c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_neither_steer_the_terminal_nor_forge_a_line() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        assert_eq!(message("no a\nerror: b\r\x07\n  c\td"), "no a\n  error: b\\r\\u{7}\n  c\td");
    }
}
