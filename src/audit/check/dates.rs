//! Searching outputs for today's date. A static program loads no library, so it reads the real clock in every run.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::{Range, RangeInclusive};

use jiff::{SignedDuration, Timestamp};
use memchr::memmem::Finder;
use regex::bytes::Regex;
use serde::Serialize;

use crate::formats::diff::Part;
use crate::model::Action;

const BLOCK: u64 = 1 << 20;
/// How much text on each side of a year is looked at.
const REACH: usize = 48;
/// How many different spellings and contexts are kept, and how many are shown.
const MAX_CLUES: usize = 10_000;
const MAX_SHOWN: usize = 20;

const MONTH: &str = r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)";

#[derive(Clone, Serialize)]
pub struct Sighting {
    pub at: Vec<String>,
    pub text: String,
    /// Why it may not come from the clock.
    #[serde(skip)]
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// It equals this year, and nothing around it says that it is one.
    Number,
    /// The step's epoch gives the same.
    Epoch,
}

/// The dates that hermetic and the manifest give a step.
pub fn epochs(action: &Action) -> impl Iterator<Item = Timestamp> {
    let own = action.env.get("SOURCE_DATE_EPOCH").and_then(|text| text.parse().ok());
    own.into_iter().chain([action.epoch.cast_signed()]).flat_map(Timestamp::from_second)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Clue {
    /// A second during the check.
    Moment(String),
    /// Today, as it was spelled.
    Day(String),
    /// This year, between two words.
    Year(String, String),
    /// The next year, likewise. No clock gives it, so a number in such a place is counted and is no date.
    NextYear(String, String),
}

/// A clue, and the line or string around it.
struct Hit<'a> {
    clue: Clue,
    before: &'a [u8],
    text: &'a [u8],
}

/// Whose text may explain a clue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The source, the needed outputs, the command and its variables, which a build may reword.
    Input,
    /// So much text that only an exact copy counts.
    Toolchain,
}

/// The ways in which a program may write the date or time at which a job ran.
pub struct DatePatterns {
    seconds: RangeInclusive<i64>,
    header_times: RangeInclusive<String>,
    years: [String; 2],
    next_year: String,
    /// Every clue holds one of these.
    anchors: Vec<Finder<'static>>,
    today: Regex,
    other_day: Regex,
    /// What comes before a year, and what may.
    names_year: Regex,
    about_time: Regex,
    notice: Regex,
}

pub struct Search<'a> {
    patterns: &'a DatePatterns,
    clues: BTreeMap<Clue, Sighting>,
    counted: BTreeSet<Clue>,
    like_epoch: Vec<Sighting>,
}

impl DatePatterns {
    /// A job in another time zone than UTC may see the day before or after.
    pub fn new(start: Timestamp, end: Timestamp, zoned: bool) -> Self {
        let slack = SignedDuration::from_hours(if zoned { 14 } else { 0 });
        let days = [start - slack, start, end, end + slack];
        let spellings = days.map(|day| {
            day.strftime(concat!(
                r"%Y[-/._]0?%-m[-/._]0?%-d|%Y%m%d(?:\d{4}|\d{6})?|0?%-m[-/]0?%-d[-/]%Y|0?%-d[-/.]0?%-m[-/.]%Y|",
                r"%m/%d/%y|%d/%m/%y|0?%-d(?:st|nd|rd|th)?[ -]%b[a-z]*,?[ -]%Y|%Y[ -]%b[a-z]*[ -]0?%-d|",
                r"%b[a-z]*\.? +0?%-d(?:st|nd|rd|th)?,? +(?:\d\d:\d\d:\d\d (?:[a-z]{2,5} ){0,2})?%Y"
            ))
            .to_string()
        });
        let next_year = end.strftime("%Y").to_string().parse().map_or(0, |year: u32| year + 1).to_string();
        let mut anchors: Vec<String> = days
            .iter()
            .flat_map(|day| ["%Y", "%m/%d/%y", "%d/%m/%y"].map(|format| day.strftime(format).to_string()))
            .chain([start, end].map(|time| (time.as_second() / 100_000).to_string()))
            .chain([next_year.clone()])
            .collect();
        anchors.sort();
        anchors.dedup();
        let regex = |pattern: &str| Regex::new(&format!("(?i-u){pattern}")).expect("the pattern is valid");
        let [first, last] = [start, end].map(|time| time.strftime("%F %T").to_string());
        Self {
            seconds: start.as_second()..=end.as_second(),
            header_times: first..=last + "~",
            years: [start, end].map(|time| time.strftime("%Y").to_string()),
            next_year,
            anchors: anchors.iter().map(|anchor| Finder::new(anchor).into_owned()).collect(),
            today: regex(&format!(r"(?:^|\D)({})(?:\D|$)", spellings.join("|"))),
            other_day: regex(&format!(
                r"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d {MONTH}[a-z]* \d{{4}}|{MONTH}[a-z]* +\d\d?,? (?:[\d:]{{8}} (?:[a-z]+ )?)?\d{{4}}"
            )),
            names_year: regex(&format!(
                r"(?:copyright|\(c\)|\xc2\xa9)(?:[\W_]|\d{{4}})*$|(?:year|(?:\b|_)date|(?:buil[dt]|generated|compiled|created) (?:in|on))[\W_]*$|{MONTH}[a-z]* $"
            )),
            about_time: regex(
                r"copyright|\(c\)|\xc2\xa9|buil[dt]|year|(?:\b|_)date|generated|compiled|created|version",
            ),
            notice: regex(r"copyright[^_]|\(c\)|\xc2\xa9"),
        }
    }

    fn hits(&self, part: &Part<'_>, found: &mut dyn FnMut(Hit<'_>)) -> io::Result<()> {
        match *part {
            Part::Bytes(span) => {
                for block in (0..span.len()).step_by(BLOCK as usize) {
                    let start = block.saturating_sub(REACH as u64);
                    let own = (block - start) as usize;
                    self.hits_in(
                        &span.read(start, BLOCK + 3 * REACH as u64)?,
                        own..own + BLOCK as usize,
                        found,
                    );
                }
            }
            Part::Time(text) if self.header_times.contains(&text.to_owned()) => {
                found(Hit { clue: Clue::Moment(text.to_owned()), before: b"", text: text.as_bytes() });
            }
            Part::Text(text) => self.hits_in(text.as_bytes(), 0..text.len(), found),
            _ => {}
        }
        Ok(())
    }

    /// Reports the clues whose anchors start in `own`.
    fn hits_in(&self, bytes: &[u8], own: Range<usize>, found: &mut dyn FnMut(Hit<'_>)) {
        let in_line = |byte: &&u8| **byte >= b' ' || **byte == b'\t';
        for anchor in &self.anchors {
            for at in anchor.find_iter(bytes).filter(|at| own.contains(at)) {
                let back = bytes[..at].iter().rev().take(REACH).take_while(in_line).count();
                let text = &bytes[at - back..at + bytes[at..].iter().take(REACH).take_while(in_line).count()];
                if let Some(clue) = self.clue(text, back) {
                    found(Hit { clue, before: &text[..back], text });
                }
            }
        }
    }

    fn clue(&self, text: &[u8], at: usize) -> Option<Clue> {
        let string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut days = self.today.captures_iter(text).filter_map(|found| found.get(1));
        if let Some(day) = days.find(|day| day.range().contains(&at)) {
            return Some(Clue::Day(string(day.as_bytes())));
        }
        let (before, rest) = text.split_at(at);
        let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let digits = string(digits);
        if before.last().is_some_and(u8::is_ascii_alphanumeric) {
            return None;
        }
        // Seconds, or thousandths, millionths or billionths of them.
        if matches!(digits.len(), 10 | 13 | 16 | 19) && self.seconds.contains(&digits[..10].parse().ok()?) {
            return Some(Clue::Moment(digits));
        }
        let alone = !after.first().is_some_and(u8::is_ascii_alphanumeric)
            && !self.other_day.find_iter(text).any(|day| day.range().contains(&at));
        let words =
            |text| <[u8]>::split(text, |byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let [before, after] = [words(before).next_back(), words(after).next()].map(Option::unwrap_or_default);
        if alone && digits == self.next_year {
            return Some(Clue::NextYear(string(before), string(after)));
        }
        (alone && self.years.contains(&digits)).then(|| Clue::Year(string(before), string(after)))
    }
}

impl<'a> Search<'a> {
    pub fn new(patterns: &'a DatePatterns) -> Self {
        Self { patterns, clues: BTreeMap::new(), counted: BTreeSet::new(), like_epoch: Vec::new() }
    }

    pub fn read_output(&mut self, at: &[String], part: &Part<'_>) -> io::Result<()> {
        let is_tiny = matches!(part, Part::Bytes(span) if span.len() <= 8);
        self.patterns.hits(part, &mut |hit| {
            let is_doubtful = matches!(hit.clue, Clue::Year(..) | Clue::NextYear(..))
                && !self.patterns.names_year.is_match(hit.before);
            // The year is also just a number, which turns up in any table.
            let is_number = is_doubtful && !is_tiny && !self.patterns.about_time.is_match(hit.before);
            if is_number || self.clues.len() + self.counted.len() >= MAX_CLUES {
                return;
            }
            if let Clue::NextYear(before, after) = hit.clue {
                let year = Clue::Year(before, after);
                self.clues.remove(&year);
                self.counted.insert(year);
            } else if !self.counted.contains(&hit.clue) {
                let text = String::from_utf8_lossy(hit.text).trim().to_owned();
                let doubt = is_doubtful.then_some(Doubt::Number);
                self.clues.entry(hit.clue).or_insert_with(|| Sighting { at: at.to_vec(), text, doubt });
            }
        })
    }

    /// Sets aside the clues that a step's own date accounts for, however recent that is.
    pub fn explain_by_epoch(&mut self, epoch: Timestamp) -> io::Result<()> {
        // A zip holds only even seconds.
        let even = epoch - SignedDuration::from_secs(epoch.as_second() % 2);
        let spellings = [(epoch, "%s"), (epoch, "%F %T"), (even, "%F %T")]
            .map(|(time, format)| time.strftime(format).to_string());
        let is_epoch = |text: &str| spellings.iter().any(|spelling| text.starts_with(spelling));
        self.clues.retain(|clue, _| !matches!(clue, Clue::Moment(text) if is_epoch(text)));
        let mut before = self.clues.clone();
        self.explain(Origin::Input, &Part::Text(&epoch.strftime("%F and %Y").to_string()))?;
        before.retain(|clue, _| !self.clues.contains_key(clue));
        self.like_epoch
            .extend(before.into_values().map(|found| Sighting { doubt: Some(Doubt::Epoch), ..found }));
        Ok(())
    }

    /// Drops the clues that `part` accounts for.
    pub fn explain(&mut self, origin: Origin, part: &Part<'_>) -> io::Result<()> {
        self.patterns.hits(part, &mut |hit| {
            if origin == Origin::Toolchain {
                if hit.clue != Clue::Year(String::new(), String::new()) {
                    self.clues.remove(&hit.clue);
                }
                return;
            }
            // Most projects have this year in a licence, and that must not excuse every other use of it.
            let is_notice = self.patterns.notice.is_match(hit.before);
            self.clues.retain(|clue, _| match (&hit.clue, clue) {
                (Clue::Year(before, after), Clue::Year(left, right)) => {
                    is_notice && before != left && (after != right || after.is_empty())
                }
                (Clue::Day(_), Clue::Day(_) | Clue::Year(..)) => false,
                (known, clue) => known != clue,
            });
        })
    }

    /// Whether text from `origin` could still account for a clue. A toolchain is older than the check.
    pub fn is_open_to(&self, origin: Origin) -> bool {
        self.clues.keys().any(|clue| origin == Origin::Input || !matches!(clue, Clue::Moment(_)))
    }

    pub fn sightings(self) -> Vec<Sighting> {
        let mut sightings = Vec::from_iter(self.clues.into_values().chain(self.like_epoch));
        sightings.sort_by_key(|sighting| sighting.doubt);
        sightings.truncate(MAX_SHOWN);
        sightings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::archive::Span;

    fn alarms(output: &str, origin: Origin, known: &str) -> bool {
        !sightings(output, |search| search.explain(origin, &Part::Text(known))).is_empty()
    }

    fn sightings(output: &str, explain: impl FnOnce(&mut Search<'_>) -> io::Result<()>) -> Vec<Sighting> {
        let start: Timestamp = "2031-03-05T10:00:00Z".parse().unwrap();
        let patterns = DatePatterns::new(start, start + SignedDuration::from_secs(60), false);
        let mut search = Search::new(&patterns);
        search.read_output(&[], &Part::Bytes(&Span::of_bytes(output.as_bytes().to_vec()))).unwrap();
        explain(&mut search).unwrap();
        search.sightings()
    }

    #[test]
    fn a_year_is_doubtful_unless_a_word_says_that_it_is_one() {
        for output in ["2031\n", "generated 2031 files", "build 2031", "version 2031", "(c) X, page 2031"] {
            assert_eq!(sightings(output, |_| Ok(()))[0].doubt, Some(Doubt::Number), "{output}");
        }
        for output in ["Copyright (C) 1999-2031 X", "built in 2031", "#define YEAR \"2031\"", "March 2031"] {
            assert_eq!(sightings(output, |_| Ok(()))[0].doubt, None, "{output}");
        }
        assert!(!alarms("year 2030\nyear 2031\nyear 2032\n", Origin::Input, ""));
        assert!(!alarms("build 2032\nbuild 2031\n", Origin::Input, ""));
    }

    #[test]
    fn the_epoch_is_no_proof_even_during_the_check() {
        let by_epoch =
            |search: &mut Search<'_>| search.explain_by_epoch("2031-03-05T10:00:01Z".parse().unwrap());
        let doubts =
            |output| Vec::from_iter(sightings(output, by_epoch).into_iter().map(|found| found.doubt));
        assert_eq!(doubts("Mar  5 2031\nCopyright 2031\nt=1930471201000\n"), [Some(Doubt::Epoch); 2]);
        assert_eq!(doubts("t=1930471202\n"), [None]);
    }

    #[test]
    fn finds_the_usual_spellings() {
        let spellings = "2031-03-05T10:00|v1.dev20310305|20310305100007|3/5/2031|05.03.2031|03/05/31|Mar  5 2031|\
                         Wed Mar  5 10:00:07 UTC 2031|Wed, 05 Mar 2031|March 5th, 2031|t=1930471207|2031\n|\
                         Copyright 1999-2031 X|\0built in 2031\0|March 2031";
        for output in spellings.split('|') {
            assert!(alarms(output, Origin::Input, ""), "{output}");
        }
        assert!(alarms(&format!("{}2031-03-05", " ".repeat(BLOCK as usize - 2)), Origin::Input, ""));
    }

    #[test]
    fn other_numbers_and_other_days_raise_no_alarm() {
        let others = "2030\n2031\n2032\n|.LFB2031:|x = 120310305|built 2031-03-06|built Mar 15 2031|t=1930479999|\
                      build 20315|built 15/3/2031";
        for output in others.split('|') {
            assert!(!alarms(output, Origin::Input, ""), "{output}");
        }
    }

    #[test]
    fn inputs_explain_more_than_the_toolchain_does() {
        assert!(!alarms("March 5, 2031", Origin::Input, "released = 2031-03-05"));
        assert!(alarms("March 5, 2031", Origin::Toolchain, "released = 2031-03-05"));
        assert!(!alarms("Copyright 2031 X", Origin::Input, "#define YEAR \"2031\""));
        assert!(!alarms("Copyright 2031 X", Origin::Toolchain, "/* Copyright 2031 X */"));
        assert!(alarms("Copyright 2031 X", Origin::Toolchain, "Copyright 2031 Y"));
        assert!(alarms("built in 2031", Origin::Input, "Copyright 2031 X"));
    }
}
