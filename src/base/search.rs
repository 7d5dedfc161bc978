//! Searching a stream that arrives in pieces.

/// Looks for any of some phrases, also where one is split between two pieces.
pub struct StreamSearch<'a> {
    phrases: Vec<&'a str>,
    /// The end of the stream so far, in which a phrase may have begun.
    tail: Vec<u8>,
    pub found: bool,
}

impl<'a> StreamSearch<'a> {
    pub fn new(phrases: impl IntoIterator<Item = &'a str>) -> Self {
        Self { phrases: Vec::from_iter(phrases), tail: Vec::new(), found: false }
    }

    pub fn read(&mut self, piece: &[u8]) {
        self.tail.extend_from_slice(piece);
        self.found |=
            self.phrases.iter().any(|phrase| memchr::memmem::find(&self.tail, phrase.as_bytes()).is_some());
        let longest = self.phrases.iter().map(|phrase| phrase.len()).max().unwrap_or(0);
        self.tail.drain(..self.tail.len().saturating_sub(longest));
    }
}
