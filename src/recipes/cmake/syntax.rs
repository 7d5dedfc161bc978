//! CMake's language, as far as its commands and their arguments.

use std::sync::LazyLock;

use regex::Regex;

pub struct Command<'a> {
    /// In lower case.
    pub name: String,
    /// As written, quotes included. An inner bracket is an argument of its own.
    pub arguments: Vec<&'a str>,
    pub offset: usize,
}

static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let long = r"#?\[\[(?s:.*?)\]\]|#?\[=+\[(?s:.*?)\]=+\]";
    Regex::new(&format!(r#"{long}|#.*|"(?s:[^"\\]|\\.)*"|[()]|(?:[^\s()#"\\]|\\.)+"#)).expect("it is valid")
});

/// Fails with the offset of a command that is never closed.
pub fn commands(text: &str) -> Result<Vec<Command<'_>>, usize> {
    let (mut commands, mut depth) = (Vec::<Command<'_>>::new(), 0_usize);
    for word in WORD.find_iter(text).filter(|word| !word.as_str().starts_with('#')) {
        let was_inside = depth > 0;
        match word.as_str() {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            name if depth == 0 => {
                commands.push(Command {
                    name: name.to_ascii_lowercase(),
                    arguments: Vec::new(),
                    offset: word.start(),
                });
            }
            _ => {}
        }
        if let Some(command) = commands.last_mut().filter(|_| was_inside && depth > 0) {
            command.arguments.push(word.as_str());
        }
    }
    match commands.last() {
        Some(open) if depth > 0 => Err(open.offset),
        _ => Ok(commands),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_quotes_hide_brackets() {
        let text = "# a(\n#[[ b(\n]] IF (x AND (\"y )\" # )\n)) c([=[ ) ]=])";
        let found = commands(text).unwrap();
        let found =
            Vec::from_iter(found.iter().map(|command| (&command.name[..], command.arguments.clone())));
        assert_eq!(found, [("if", vec!["x", "AND", "(", "\"y )\"", ")"]), ("c", vec!["[=[ ) ]=]"])]);
        assert_eq!(commands("a()\nb(").err(), Some(4));
    }
}
