//! The circumstances of someone else's build that ours repeats. They come from a file that is not trusted, so each is a
//! number or a plain path, and is reported.

use std::collections::BTreeMap;

use jiff::civil::{Date, Time};
use serde::Serialize;

use super::traces::{self, Traces};
use crate::base::RelPath;
use crate::formats::archive::container::{Field, calendar};
use crate::formats::diff::Difference;
use crate::model::contract::{SOURCE_DIR, TEMPORARY_DIRS};
use crate::model::definition::is_word;
use crate::model::{Env, Epoch, Job, Leaf, Listing};
use crate::recipes::arguments;

/// Programs look for their parts in these, so a source that lay there could change what they do.
const SEARCHED: [&str; 6] = ["/usr/", "/opt/", "/bin", "/sbin", "/lib", "/home/hermetic"];
const SEARCHED_NAMES: [&str; 6] = ["bin", "sbin", "include", "lib", "lib64", "share"];
const FOR_SOURCES: [&str; 2] = ["/usr/src/", "/usr/local/src/"];

/// How many members with a file's bytes are tried for one with its name.
const MOST_TWINS: usize = 100;
/// A step's whole command is one argument, of at most 128 KiB.
const MOST_COMMANDS: usize = 100 << 10;

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Taken {
    /// `SOURCE_DATE_EPOCH`.
    pub epoch: Option<u64>,
    pub build_path: Option<String>,
    /// The umask was 002.
    pub group_writable: bool,
    /// Variables from a `.buildinfo`.
    pub env: Env,
    /// The times of source files. With any, `SOURCE_DATE_EPOCH` is unset.
    pub file_times: BTreeMap<RelPath, u64>,
}

impl Taken {
    /// Changes the job to suit. One with a network stays as it is pinned.
    pub fn apply(&self, job: &mut Job) {
        if job.network {
            return;
        }
        job.epoch = self.epoch.map_or(job.epoch, Epoch::Seconds);
        job.env.extend(self.env.clone());
        if self.group_writable {
            job.run.insert_str(0, "umask 002; chmod -R g+w .\n");
        }
        if !self.file_times.is_empty() {
            job.run.insert_str(0, &self.touches());
        }
        let Some(path) = &self.build_path else { return };
        let is_inside = |folder: &str| std::path::Path::new(path).starts_with(folder);
        if !TEMPORARY_DIRS.iter().any(|(folder, _)| is_inside(folder))
            && !job.caches.iter().any(|folder| is_inside(folder))
        {
            // Some builds write beside the source. A toolchain has files of its own in /usr and /var.
            let parent = path.rsplit_once('/').map(|(parent, _)| parent);
            let parent =
                parent.filter(|parent| Job::may_keep(parent) && !is_inside("/usr") && !is_inside("/var"));
            job.caches.push(parent.unwrap_or(path).to_owned());
            job.caches.sort();
        }
        job.run = format!(
            "mkdir -p {path}; cp -a . {path}; cd {path}\n(:\n{}\n)\ncp -afu . {SOURCE_DIR}\n",
            job.run
        );
    }

    fn touches(&self) -> String {
        let mut by_time: BTreeMap<u64, Vec<_>> = BTreeMap::new();
        self.file_times
            .iter()
            .for_each(|(path, time)| by_time.entry(*time).or_default().push(format!("./{path}")));
        let others = by_time.into_iter().filter(|(time, _)| Some(*time) != self.epoch);
        let touches = others.map(|(time, paths)| format!("touch -c -d @{time}{}\n", arguments(paths)));
        touches.chain(["unset SOURCE_DATE_EPOCH\n".to_owned()]).collect()
    }

    /// These, with the times that the files of `source` have in their archive. Times can decide what make builds, so
    /// they are only for a file that is equivalent already.
    pub fn with_times(&self, theirs: &Traces, source: &Listing) -> Self {
        let time = |(path, leaf): (&RelPath, &Leaf)| {
            let members = theirs.members.get(&leaf.blob()?.digest)?;
            let namesake = members.iter().take(MOST_TWINS).find(|(name, _)| path.last_name() == name);
            Some((path.clone(), namesake.or(members.first())?.1))
        };
        let taken = Self { file_times: source.iter().filter_map(time).collect(), ..self.clone() };
        if taken.touches().len() > MOST_COMMANDS { self.clone() } else { taken }
    }

    /// `path`, if a step can be moved there.
    pub fn usable(path: &str) -> Option<String> {
        let is_plain = path.strip_prefix('/')?.split('/').all(|name| {
            is_word(&name.replacen(['.', '_'], "a", 1), "._+~@,-") && !matches!(name, "." | "..")
        });
        let is_temporary = TEMPORARY_DIRS
            .iter()
            .any(|(folder, _)| path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/')));
        let is_under = |starts: &[&str]| starts.iter().any(|start| path.starts_with(start));
        let is_searched = is_under(&SEARCHED) && !is_under(&FOR_SOURCES)
            || path.rsplit('/').next().is_some_and(|name| SEARCHED_NAMES.contains(&name));
        (is_plain && !is_searched && (is_temporary || Job::may_keep(path))).then(|| path.to_owned())
    }

    /// These, with what else a comparison with our own file shows. Ours was built at `epoch`.
    pub fn refined(&self, theirs: &Traces, ours: &Traces, epoch: u64, differences: &[Difference]) -> Self {
        let is_umask = |found: &Difference| {
            let [theirs, ours] =
                [&found.a, &found.b].map(|mode| u32::from_str_radix(mode.as_deref()?, 8).ok());
            found.what.starts_with(Field::MODE)
                && ours.is_some_and(|ours| ours & 0o020 == 0 && theirs == Some(ours | 0o020))
        };
        Self {
            epoch: date(theirs, ours, epoch).or(self.epoch),
            build_path: self.build_path.clone().or_else(|| build_path(theirs, ours)),
            group_writable: self.group_writable || differences.iter().any(is_umask),
            ..self.clone()
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let date = self.epoch.map(|epoch| format!("the date {}", calendar(epoch)));
        let path = self.build_path.as_ref().map(|path| format!("the build path {path}"));
        let umask = self.group_writable.then(|| "the umask 002".to_owned());
        let times = (!self.file_times.is_empty())
            .then(|| format!("the times of {} of the source's files", self.file_times.len()));
        let variables = self.env.iter().map(|(name, value)| format!("{name}={value}"));
        [date, path, umask, times].into_iter().flatten().chain(variables).collect()
    }
}

/// The folder that stands in their paths where the source's stands in ours.
fn build_path(theirs: &Traces, ours: &Traces) -> Option<String> {
    let mut votes: BTreeMap<&str, usize> = BTreeMap::new();
    for path in theirs.paths.difference(&ours.paths) {
        for end in path.match_indices('/').map(|(at, _)| at).skip(1).chain([path.len()]) {
            let twin = format!("{SOURCE_DIR}{}", &path[end..]);
            if ours.paths.contains(&twin) && !theirs.paths.contains(&twin) {
                *votes.entry(&path[..end]).or_default() += if end == path.len() { 1 } else { 2 };
            }
        }
    }
    let rank = |&(path, votes): &(&str, usize)| (votes, std::cmp::Reverse(path.len()));
    votes
        .into_iter()
        .filter(|(path, _)| Taken::usable(path).is_some())
        .max_by_key(rank)
        .map(|(path, _)| path.to_owned())
}

/// The day and time that they have in the forms in which we have our `epoch`.
fn date(theirs: &Traces, ours: &Traces, epoch: u64) -> Option<u64> {
    let own = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(epoch as i64).ok()?);
    let in_place_of = |format: &'static str| {
        let written = own.strftime(format).to_string();
        let is_replaced = ours.dates.contains(&written) && !theirs.dates.contains(&written);
        theirs.dates.difference(&ours.dates).filter(move |_| is_replaced).map(move |text| (format, text))
    };
    let day = ["%b %e %Y", "%F"]
        .into_iter()
        .flat_map(in_place_of)
        .find_map(|(format, text)| Date::strptime(format, text).ok());
    let time = in_place_of("%T").find_map(|(format, text)| Time::strptime(format, text).ok());
    traces::epoch(day.unwrap_or(own.date()).to_datetime(time.unwrap_or(own.time())))
        .filter(|found| *found != epoch)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traces(paths: &[&str], dates: &[&str]) -> Traces {
        let set = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect();
        Traces { paths: set(paths), dates: set(dates), ..Traces::default() }
    }

    #[test]
    fn the_path_and_the_date_are_those_that_stand_in_place_of_ours() {
        let ours =
            traces(&["/src/out", "/src/lib/a.c", "/etc/app"], &["Jan  1 2000", "00:00:00", "1999-12-31"]);
        let paths = ["/home/zo/app/out", "/home/zo/app/lib/a.c", "/usr/lib/gcc/12/include", "/etc/app"];
        let taken = Taken::default().refined(
            &traces(&paths, &["Mar  2 2024", "11:30:00", "1999-12-31"]),
            &ours,
            946_684_800,
            &[],
        );
        assert_eq!(taken.lines(), ["the date 2024-03-02 11:30:00 UTC", "the build path /home/zo/app"]);
        assert!(Taken::default().refined(&ours, &ours, 946_684_800, &[]) == Taken::default());
    }

    #[test]
    fn only_a_plain_path_outside_the_sandboxs_own_folders_is_used() {
        for path in ["/build/a-1.0+b~1", "/tmp/tmp.x/.a", "/home/runner/_work"] {
            assert!(Taken::usable(path).is_some(), "{path}");
        }
        for path in [
            "",
            "/",
            "a",
            "/a b",
            "/a;b",
            "/$(b)",
            "/tmp",
            "/tmp/../etc",
            "/src/a",
            "/proc/1",
            "/etc/a",
            "/home",
            "/a//b",
            "/usr/local/x",
            "/lib64",
            "/opt/a",
            "/tmp/wheel/bin",
            "/home/hermetic/.cargo",
        ] {
            assert!(Taken::usable(path).is_none(), "{path}");
        }
    }
}
