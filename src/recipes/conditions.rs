//! Whether a line of a build script is reached on Linux with its default options, as far as reading can tell.

use std::ops::Not;

/// Deeper brackets and chains of `not` are not looked into.
const MAX_NESTING: usize = 64;

/// Ordered so that "and" is `min`, and "or" is `max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    #[default]
    No,
    Maybe,
    Yes,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

/// The `if` blocks around a line.
pub struct Branches {
    /// How the file itself is reached.
    outer: Truth,
    /// For each block: whether one of its branches so far is taken, and how the current one is reached.
    open: Vec<(Truth, Truth)>,
}

impl Branches {
    pub fn new(outer: Truth) -> Self {
        Self { outer, open: Vec::new() }
    }

    pub fn reach(&self) -> Truth {
        self.open.last().map_or(self.outer, |(_, reach)| *reach)
    }

    pub fn begin(&mut self, condition: Truth) {
        self.open.push((condition, self.reach().min(condition)));
    }

    /// An `else if`; with `Truth::Yes`, an `else`.
    pub fn otherwise(&mut self, condition: Truth) {
        if let Some((taken, _)) = self.open.pop() {
            self.open.push((taken.max(condition), self.reach().min(!taken).min(condition)));
        }
    }

    pub fn end(&mut self) {
        self.open.pop();
    }
}

/// Evaluates `and`, `or`, `not` and brackets, each a word of its own. `test` is given the words between them.
pub fn evaluate(words: &[&str], test: &dyn Fn(&[&str]) -> Truth) -> Truth {
    nested(words, test, 0)
}

fn nested(words: &[&str], test: &dyn Fn(&[&str]) -> Truth, depth: usize) -> Truth {
    let inner = |words: &[&str]| nested(words, test, depth + 1);
    if depth > MAX_NESTING {
        return Truth::Maybe;
    }
    if let parts @ [_, _, ..] = &split(words, "or")[..] {
        return parts.iter().map(|part| inner(part)).max().unwrap_or_default();
    }
    if let parts @ [_, _, ..] = &split(words, "and")[..] {
        return parts.iter().map(|part| inner(part)).min().unwrap_or_default();
    }
    match words {
        [first, rest @ ..] if first.eq_ignore_ascii_case("not") => !inner(rest),
        ["(", between @ .., ")"] => inner(between),
        _ => test(words),
    }
}

fn split<'a>(words: &'a [&'a str], operator: &str) -> Vec<&'a [&'a str]> {
    let mut depth = 0;
    let is_operator = |word: &&str| {
        depth += i32::from(*word == "(") - i32::from(*word == ")");
        depth == 0 && word.eq_ignore_ascii_case(operator)
    };
    words.split(is_operator).collect()
}

#[cfg(test)]
mod tests {
    use super::Truth::{Maybe, No, Yes};
    use super::*;

    #[test]
    fn what_is_unknown_decides_only_where_it_must() {
        let test = |words: &[&str]| words.concat().parse::<bool>().map_or(Maybe, Truth::from);
        for (text, expected) in [
            ("x and false", No),
            ("x OR true", Yes),
            ("x and true", Maybe),
            ("true or x and false", Yes),
            ("( true or x ) and false", No),
            ("not ( false or false )", Yes),
            ("f ( true or true )", Maybe),
        ] {
            assert_eq!(evaluate(&Vec::from_iter(text.split(' ')), &test), expected, "{text}");
        }
    }

    #[test]
    fn a_later_branch_is_reached_only_if_no_earlier_one_is() {
        let mut branches = Branches::new(Yes);
        branches.begin(No);
        assert_eq!(branches.reach(), No);
        branches.otherwise(Yes);
        assert_eq!(branches.reach(), Yes);
        branches.otherwise(Maybe);
        assert_eq!(branches.reach(), No);
        branches.end();
        assert_eq!(branches.reach(), Yes);
    }
}
