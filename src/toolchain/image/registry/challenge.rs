//! Parsing a WWW-Authenticate header.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Challenge {
    /// In lower case, as are the names of the parameters.
    pub scheme: String,
    pub parameters: BTreeMap<String, String>,
}

/// One header may hold several challenges, and a quoted value may hold commas.
pub fn parse(header: &str) -> Vec<Challenge> {
    let mut challenges: Vec<Challenge> = Vec::new();
    let mut rest = header;
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return challenges;
        }
        let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
        let Some(after) = after.trim_start().strip_prefix('=') else {
            challenges.push(Challenge { scheme: word.to_ascii_lowercase(), parameters: BTreeMap::new() });
            rest = after;
            continue;
        };
        let (value, after) = value(after.trim_start());
        if let Some(challenge) = challenges.last_mut() {
            challenge.parameters.insert(word.to_ascii_lowercase(), value);
        }
        rest = after;
    }
}

fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return (value.trim_end().to_owned(), rest);
    };
    let (mut value, mut characters) = (String::new(), quoted.chars());
    while let Some(character) = characters.next().filter(|character| *character != '"') {
        value.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    (value, characters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_part_challenges_except_in_quotes() {
        let found = parse(
            r#"Basic realm="a \"b\"", BEARER Realm="https://t/?a=b" , service = s,scope="r:x:pull,push""#,
        );
        assert_eq!(found.len(), 2);
        assert_eq!(found[0].parameters["realm"], "a \"b\"");
        assert_eq!(found[1].scheme, "bearer");
        assert_eq!(Vec::from_iter(found[1].parameters.values()), ["https://t/?a=b", "r:x:pull,push", "s"]);
    }

    #[test]
    fn every_short_header_is_parsed_to_its_end() {
        let marks = ['a', ' ', ',', '=', '"', '\\', 'é'];
        for number in 0..marks.len().pow(5) {
            let header: String =
                (0..5).map(|place| marks[number / marks.len().pow(place) % marks.len()]).collect();
            assert!(parse(&header).iter().all(|challenge| !challenge.scheme.is_empty()), "{header}");
        }
    }
}
