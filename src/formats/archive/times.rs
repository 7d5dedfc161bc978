//! The times that members get: the epoch, but for files whose age a reader compares with their source's.

use super::members::{Mtime, Siblings};

/// The smallest difference between two times that every format can hold.
const TICK: i64 = 2;
/// 2025-01-01. No step ran before it, so an earlier time was set on purpose.
const EARLIEST_STEP: i64 = 1_735_689_600;

/// Whether `time` may be the moment at which the step wrote a file.
pub fn may_be_from_clock(time: i64, epoch: i64) -> bool {
    time > (epoch + TICK).max(EARLIEST_STEP)
}

/// A kind of file that is made from another, and whose reader compares their times.
struct Derived {
    ending: &'static str,
    /// What takes the place of `ending` in its source's name.
    sources: &'static [&'static str],
    /// Whether the reader ignores it unless it is newer than its source. Else the same time will do.
    must_be_newer: bool,
    /// Of two files that a step copies together, either can be this many seconds older by chance.
    slack: i64,
}

const fn for_make(ending: &'static str, sources: &'static [&'static str]) -> Derived {
    Derived { ending, sources, must_be_newer: false, slack: 60 }
}

const DERIVED: &[Derived] = &[
    // Clojure, Emacs and Guile.
    Derived { ending: "__init.class", sources: &[".clj", ".cljc"], must_be_newer: true, slack: TICK },
    Derived { ending: ".elc", sources: &[".el", ".el.gz"], must_be_newer: false, slack: TICK },
    Derived { ending: ".go", sources: &[".scm"], must_be_newer: false, slack: TICK },
    for_make("configure", &["configure.ac", "configure.in"]),
    for_make("aclocal.m4", &["configure.ac", "configure.in"]),
    for_make("Makefile.in", &["Makefile.am"]),
    for_make(".c", &[".y", ".l", ".pyx"]),
    for_make(".cc", &[".yy", ".ll"]),
    for_make(".cpp", &[".ypp", ".lpp", ".pyx"]),
];

/// The time for the member `name`. A derived file stays as up to date, or as out of date, as it was.
pub fn normal_time(name: &[u8], siblings: &Siblings) -> i64 {
    siblings.epoch + DERIVED.iter().find_map(|derived| derived.offset(name, siblings)).unwrap_or(0)
}

impl Derived {
    /// How far from the epoch `name` belongs, if it is of this kind and its source is beside it.
    fn offset(&self, name: &[u8], siblings: &Siblings) -> Option<i64> {
        let stem = name.strip_suffix(self.ending.as_bytes())?;
        let stems = [Some(stem.to_vec()), installed_guile_source(stem)];
        let sources = stems.iter().flatten().flat_map(|stem| {
            self.sources.iter().filter_map(|ending| siblings.time_of(&[stem, ending.as_bytes()].concat()))
        });
        let (own, source) = (siblings.time_of(name)?.seconds(), sources.map(Mtime::seconds).max()?);
        // Whether a new second began between two writes must not show.
        let written_together = [own, source].iter().all(|&time| may_be_from_clock(time, siblings.epoch))
            && own.abs_diff(source) <= self.slack.unsigned_abs();
        Some(match self.must_be_newer {
            true if own > source || written_together => TICK,
            false if own < source && !written_together => -TICK,
            _ => 0,
        })
    }
}

/// `usr/share/guile/site/3.0/a` for `usr/lib/guile/3.0/site-ccache/a`, with any name for the `lib` folder.
fn installed_guile_source(stem: &[u8]) -> Option<Vec<u8>> {
    let (cache, module) = str::from_utf8(stem).ok()?.split_once("/site-ccache/")?;
    let (libraries, version) = cache.rsplit_once("/guile/")?;
    let prefix = &libraries[..libraries.rfind("lib")?];
    Some(format!("{prefix}share/guile/site/{version}/{module}").into_bytes())
}
