//! CMake and Meson give each trial compile a random folder and name. Keys and records have a mask in their place.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use crate::store::compiles::{Compile, Seen};

static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)(CMakeScratch/TryCompile-)\w{6}\b|(\bcmTC_)[0-9a-f]{5}\b|(meson-private/tmp)\w{8}\b";
    Regex::new(pattern).expect("it is valid")
});

/// Each random name of a call, and its mask. That holds a zero, as no path or argument does.
#[derive(Default)]
pub struct Names(Vec<(String, String)>);

impl Names {
    /// None, if two of them would have one mask.
    pub fn of<'a>(texts: impl Iterator<Item = &'a Vec<u8>>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let pair = |found: Captures<'_>| (text(&found[0]), text(&mask(&found)));
        let pairs = BTreeSet::from_iter(texts.flat_map(|text| NAMES.captures_iter(text)).map(pair));
        let masks = BTreeSet::from_iter(pairs.iter().map(|(_, mask)| mask));
        if masks.len() == pairs.len() { Self(pairs.into_iter().collect()) } else { Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        !self.is_empty() && NAMES.is_match(bytes)
    }

    /// For one of the texts that the names were found in.
    pub fn mask_text<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.is_empty() { text.into() } else { NAMES.replace_all(text, mask) }
    }

    pub fn mask(&self, mut compile: Compile) -> Compile {
        self.0.iter().for_each(|(name, mask)| replace(&mut compile, name, mask));
        compile
    }

    pub fn unmask<'a>(&self, compile: &'a Compile) -> Cow<'a, Compile> {
        let mut compile = Cow::Borrowed(compile);
        self.0.iter().for_each(|(name, mask)| replace(compile.to_mut(), mask, name));
        compile
    }
}

fn mask(found: &Captures<'_>) -> Vec<u8> {
    found.iter().skip(1).flatten().flat_map(|start| [start.as_bytes(), b"\0"].concat()).collect()
}

fn replace(compile: &mut Compile, old: &str, new: &str) {
    let seen = compile.seen.iter_mut().flat_map(|Seen(path, _, words, _)| [path, words]);
    for text in seen.chain(compile.outputs.iter_mut().map(|output| &mut output.path)) {
        *text = text.replace(old, new);
    }
}
