//! From a traced run to its record. Whatever cannot be accounted for is a reason to keep none.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use regex::bytes::Regex;

use super::call::Named;
use super::places::{Place, Places};
use super::view::{Content, Contents, MAX_FILE_BYTES, View, output_words};
use crate::base::Blob;
use crate::sandbox::compiles::{ABSENT, Agent, Event, Run, Status, Use};
use crate::store::Store;
use crate::store::compiles::{self, Compile, Output, Role, Seen};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is valid")
}

/// The programs whose output follows from their arguments, their variables and their files. Shells run nvcc's parts.
static KNOWN_PROGRAMS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u)(?:/|-)(?: gcc|g\+\+|cc|c\+\+|cpp|clang|clang\+\+|cc1|cc1plus|cc1obj|cc1objplus|f951|as|collect2|ld|lld|gold|objcopy
        |lto1|lto-wrapper|nvcc|cicc|ptxas|fatbinary|nvlink|cudafe\+\+|cudafe|bin2c|sh|bash|dash|env|rm )(?:-[\d.]+|\.\w+)?$",
    )
});
/// In the paths of gcc from 7 on and of clang from 16 on, which take `__DATE__` and `__TIME__` from `SOURCE_DATE_EPOCH`.
static KNOWS_EPOCH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)/gcc/[^/]+/(?:[7-9]|\d\d)[\d.]*/cc1|/clang-(?:1[6-9]|[2-9]\d)$|/llvm-(?:1[6-9]|[2-9]\d)/bin/",
    )
});
/// How compilers say that the machine failed them, and not the source.
static MACHINE_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i-u)no space left|quota exceeded|file too large|out of memory|memory exhausted|cannot allocate|bad_alloc|allocation fail\
         |temporarily unavailable|too many open|input/output error|internal (?:compiler )?error|(?:with|to|by|got) signal|signal terminated|killed|catastrophic|text file busy",
    )
});

/// A smaller file is hashed before it is written, since the store may have it.
const SMALL_BYTES: u64 = 1 << 20;

type Reason = String;

/// What the calls of one step share.
pub struct Step<'a> {
    pub store: &'a Store,
    pub places: &'a Places,
    pub contents: &'a Contents,
    /// Its `SOURCE_DATE_EPOCH` is a number.
    pub has_date: bool,
}

/// All that a run did at one path outside the toolchain.
#[derive(Default)]
struct Uses<'a> {
    events: Vec<&'a Event<'a>>,
}

impl<'a> Uses<'a> {
    fn has(&self, kinds: &[Use]) -> bool {
        self.events.iter().any(|event| kinds.contains(&event.kind))
    }

    fn first_change(&self) -> Option<usize> {
        self.events.iter().position(|event| is_change(event.kind))
    }
}

fn is_change(kind: Use) -> bool {
    matches!(kind, Use::Create | Use::Replace | Use::Change | Use::Append | Use::Remove)
}

/// nvcc names these after its process id, and finds them again by listing their folder.
fn is_nvccs_own(path: &str) -> bool {
    path.contains("/tmpxft_")
}

/// The files to remove before a killed run is repeated. `None` if it has used up something that it cannot get again.
pub fn left_by(run: &Run) -> Option<Vec<&[u8]>> {
    let (events, mut first) = (run.events()?, IndexMap::new());
    for event in events.iter().filter(|event| is_change(event.kind)) {
        first.entry(event.path).or_insert(event.before);
    }
    let is_stream = |event: &Event<'_>| {
        event.kind == Use::ReadInput
            || event.kind == Use::Read && event.before.is_ok_and(|file| file.kind().is_fifo())
    };
    let made =
        first.into_iter().filter(|(path, before)| before.is_err() && !path.ends_with(b"/.hermetic-nvcc"));
    (!events.iter().any(is_stream)).then(|| made.map(|(path, _)| path).collect())
}

/// The files that it wrote anew, but for temporary ones.
pub fn written_by(run: &Run) -> Vec<&str> {
    let replaced = run.events().into_iter().flatten().filter(|event| event.kind == Use::Replace);
    let paths = replaced.filter_map(|event| str::from_utf8(event.path).ok());
    paths.filter(|path| !path.starts_with("/dev/") && !is_nvccs_own(path)).collect()
}

/// Puts the run's files in the store, and gives its record.
pub fn account(
    step: &Step<'_>,
    agent: &mut Agent<'_>,
    call: &Named,
    run: &Run,
) -> io::Result<Result<Compile, Reason>> {
    let Some(events) = run.events() else { return Ok(Err("its trace is too long".to_owned())) };
    let (code, mut uses) = match check_ending(run).and_then(|code| Ok((code, gather(step, call, &events)?))) {
        Ok(found) => found,
        Err(reason) => return Ok(Err(reason)),
    };
    let mut view = View::new(step.contents);
    merge_absent(agent, &mut view, &mut uses)?;
    view.describe(agent, uses.keys().copied())?;
    let (written, inputs): (Vec<_>, Vec<_>) =
        uses.iter().partition(|(_, uses)| uses.first_change().is_some());
    let checked = inputs.iter().try_for_each(|(path, uses)| check_input(&view, path, uses));
    let places =
        checked.and_then(|()| written.iter().map(|(path, uses)| output_place(&view, path, uses)).collect());
    let places: Vec<Seen> = match places {
        Ok::<Vec<_>, _>(places) => places.into_iter().flatten().collect(),
        Err(reason) => return Ok(Err(reason)),
    };

    let is_read = |path: &str, uses: &Uses<'_>| {
        let target = view.at(path).target;
        target.is_ok_and(|file| {
            file.kind().is_file() && uses.has(&[Use::Read, Use::Start]) || uses.has(&[Use::List])
        })
    };
    let inputs = Vec::from_iter(inputs.into_iter().map(|(path, uses)| (*path, uses, is_read(path, uses))));
    view.read(agent, inputs.iter().filter(|(.., is_read)| *is_read).map(|(path, ..)| *path))?;
    let files = Vec::from_iter(
        places.iter().map(|Seen(path, ..)| &path[..]).filter(|path| view.at(path).own.is_ok()),
    );
    let has_recent = inputs.iter().any(|(path, _, is_read)| {
        *is_read && view.at(path).target.is_ok_and(|file| step.contents.is_recent(&file))
    });
    let (_, stored) = agent.read(&files, |path, bytes| {
        let mut start = Vec::new();
        bytes.take(SMALL_BYTES).read_to_end(&mut start).map_err(|_| unreadable(path))?;
        if has_recent && start.starts_with(b"CPCH") {
            return Err("clang's precompiled header holds the time of a file that the step wrote".to_owned());
        }
        if call.trial.are_in(&start) || !call.trial.is_empty() && start.len() as u64 == SMALL_BYTES {
            return Err(format!("{path} may hold the random name of a trial compile"));
        }
        match start.len() as u64 {
            SMALL_BYTES => {
                step.store.put(start.chain(bytes).take(MAX_FILE_BYTES)).map_err(|error| error.message)
            }
            _ => store(step, &start),
        }
    })?;
    let stored = files.iter().zip(stored).map(|(path, (blob, file))| match (blob?, file) {
        (blob, Ok(file)) if Ok(file) == view.at(path).own && file.size == blob.size => {
            Ok((blob, file.mode & 0o7777))
        }
        _ => Err(unreadable(path)),
    });

    let knows_date = step.has_date
        && call.has_date()
        && events.iter().any(|event| event.kind == Use::Program && KNOWS_EPOCH.is_match(event.path));
    let check = |what: &str, content: Content| match content {
        Content { names_date: true, .. } if !knows_date => {
            Err(format!("{what} may ask for the date, which would be today's"))
        }
        Content { names_own_time: true, .. } if has_recent => {
            Err(format!("{what} may ask for the time of a file that the step wrote"))
        }
        _ => Ok(()),
    };
    let record = || {
        call.texts()
            .filter(|text| text.contains("__"))
            .try_for_each(|text| check("an argument", Content::of(text.as_bytes(), ".c")))?;
        let (mut seen, mut read_once) = (Vec::new(), HashMap::new());
        for ((path, uses, is_read), words) in
            inputs.iter().zip(view.words(inputs.iter().map(|(path, ..)| *path)))
        {
            let content = is_read.then(|| view.content(path).ok_or_else(|| unreadable(path))).transpose()?;
            if let Some(content) = content {
                check(path, content)?;
                // gcc takes two such files for one if they have the same bytes, and were written in the same second.
                let at = view.at(path);
                let is_new =
                    content.is_read_once && at.target.is_ok_and(|file| step.contents.is_recent(&file));
                if is_new && *read_once.entry(content.digest).or_insert(&at.real) != &at.real {
                    return Err(format!("{path} has `#pragma once`, and the step wrote it twice"));
                }
                if content.steers_unseen || uses.has(&[Use::Start]) && !content.is_shell_script {
                    return Err(format!("{path} may do what no trace shows"));
                }
            }
            seen.push(Seen((*path).to_owned(), Role::Input, words, content.map(|content| content.digest)));
        }
        let mut stored = stored;
        let output = |Seen(path, ..): &Seen| {
            let file = view.at(path).own.ok().and_then(|_| stored.next()).transpose()?;
            Ok(Output { path: path.clone(), file })
        };
        let outputs = places.iter().map(output).collect::<Result<_, Reason>>()?;
        let [out, errors] = run.printed.as_ref().ok_or("it printed too much")?;
        seen.extend(places.iter().cloned());
        let printed = [store(step, out)?, store(step, errors)?];
        Ok(Compile {
            version: compiles::VERSION,
            key: call.key,
            seen,
            outputs,
            printed,
            code,
            memory: run.memory,
            pulled: None,
        })
    };
    Ok(record().map(|compile| call.trial.mask(compile)))
}

fn unreadable(path: &str) -> Reason {
    format!("{path} changed meanwhile, cannot be read, or is larger than 1 GiB")
}

fn store(step: &Step<'_>, bytes: &[u8]) -> Result<Blob, Reason> {
    if bytes.is_empty() {
        Ok(Blob::of(bytes))
    } else {
        step.store.put_bytes(bytes).map_err(|error| error.message)
    }
}

/// A failure is kept only if the compiler plainly blames its input.
fn check_ending(run: &Run) -> Result<u8, Reason> {
    let printed = || run.printed.iter().flatten();
    let blames_input = || {
        printed().any(|text| memchr::memmem::find(text, b"error").is_some())
            && !printed().any(|text| MACHINE_FAILURE.is_match(text))
    };
    let code = run.code.filter(|code| run.killed == 0 && (*code == 0 || *code <= 2 && blames_input()));
    code.ok_or_else(|| "it failed in a way that may not repeat".to_owned())
}

/// The events by path, without those that the key accounts for.
fn gather<'a>(
    step: &Step<'_>,
    call: &Named,
    events: &'a [Event<'a>],
) -> Result<IndexMap<&'a str, Uses<'a>>, Reason> {
    let (mut all, is_nvcc) = (IndexMap::<&str, Uses<'_>>::new(), call.is_nvcc());
    let temporary =
        |event: &'a Event<'a>| Some(&event.path[..memchr::memmem::find(event.path, b"/tmpxft_")?]);
    let temporary_folder = events.iter().filter(|event| is_nvcc && is_change(event.kind)).find_map(temporary);
    for event in events {
        let shown = || String::from_utf8_lossy(event.path);
        match event.kind {
            Use::Unknown => return Err(format!("it makes system call {}", shown())),
            Use::ReadInput if !call.names_its_input() => return Err("it reads its standard input".to_owned()),
            Use::ReadInput => continue,
            // So clang finds the real name of a file that it has opened, and the record has that name.
            Use::LookAtLink
                if event
                    .path
                    .strip_prefix(b"/proc/self/fd/")
                    .is_some_and(|rest| rest.iter().all(u8::is_ascii_digit)) =>
            {
                continue;
            }
            Use::List if Some(event.path) == temporary_folder => continue,
            _ => {}
        }
        match (event.kind, step.places.of(event.path)) {
            (Use::Program, Place::Fixed(_)) if !KNOWN_PROGRAMS.is_match(event.path) => {
                return Err(format!("it runs {}, which is no part of a compiler", shown()));
            }
            (Use::Program | Use::MapCode, Place::Changing) => {
                return Err(format!("it runs {}, which is not the toolchain's", shown()));
            }
            (_, Place::Changing) => {
                let path =
                    str::from_utf8(event.path).map_err(|_| format!("the name {} is not UTF-8", shown()))?;
                all.entry(path).or_default().events.push(event);
            }
            _ => {}
        }
    }
    // Those of other calls.
    all.retain(|path, uses| {
        !is_nvccs_own(path) || uses.has(&[Use::Read, Use::Create, Use::Replace, Use::Change, Use::Append])
    });
    Ok(all)
}

/// A compiler looks for each header in each folder. Where it looked in one that is not there, that folder says it all.
fn merge_absent<'a>(
    agent: &mut Agent<'_>,
    view: &mut View<'_>,
    all: &mut IndexMap<&'a str, Uses<'a>>,
) -> io::Result<()> {
    let parent = |path: &'a str, uses: &Uses<'_>| {
        let is_absent = uses.events.iter().all(|event| event.before == ABSENT && !is_change(event.kind));
        path.rsplit_once('/').filter(|(parent, _)| is_absent && !parent.is_empty()).map(|(parent, _)| parent)
    };
    let mut parents = IndexSet::<_>::from_iter(all.iter().filter_map(|(path, uses)| parent(path, uses)));
    view.describe(agent, parents.iter().copied())?;
    parents.retain(|path| view.at(path).own == ABSENT && !all.contains_key(path));
    all.retain(|path, uses| parent(path, uses).is_none_or(|parent| !parents.contains(parent)));
    all.extend(parents.into_iter().map(|path| (path, Uses::default())));
    Ok(())
}

/// Fails unless the input is what it was at each use, so that what is recorded now is what the compiler saw.
fn check_input(view: &View<'_>, path: &str, uses: &Uses<'_>) -> Result<(), Reason> {
    let now = view.at(path);
    let is_plain = |file: Status| file.kind().is_file() || file.kind().is_dir();
    let is_kernels = ["/proc/", "/sys/"].iter().any(|start| now.real.starts_with(start.as_bytes()));
    let is_others = path.starts_with("/proc/") && !path.starts_with("/proc/self/cwd")
        || path.starts_with("/dev/") && now.target.is_err();
    if is_kernels || is_others || !now.target.map_or(true, is_plain) && now.real != b"/dev/null" {
        return Err(format!("it uses {path}, which is no ordinary file"));
    }
    let is_same = |event: &&Event<'_>| match (
        event.before,
        if event.kind == Use::LookAtLink { now.own } else { now.target },
    ) {
        // Other jobs write in a folder, which matters only to one that lists it. An overlay may give it a new inode for that.
        (Ok(then), Ok(now))
            if !now.kind().is_file() && !now.kind().is_symlink() && event.kind != Use::List =>
        {
            then.mode == now.mode
        }
        (then, now) => then == now,
    };
    if uses.events.iter().all(is_same) { Ok(()) } else { Err(format!("{path} changed while it ran")) }
}

/// What was in the place of a file that the run wrote or removed. `None` for a temporary file.
fn output_place(view: &View<'_>, path: &str, uses: &Uses<'_>) -> Result<Option<Seen>, Reason> {
    let (earlier, later) = uses.events.split_at(uses.first_change().unwrap_or_default());
    let (change, now) = (later[0], view.at(path).own);
    let was_there = change.before.is_ok();
    if !was_there && now.is_err() && (change.kind == Use::Create || is_nvccs_own(path)) {
        return Ok(None);
    }
    if uses.has(&[Use::Append]) {
        return Err(format!("it adds to {path}, as other calls may"));
    }
    if was_there && now == change.before {
        return Err(format!("it could not write {path}"));
    }
    let last_change = later.iter().rfind(|event| is_change(event.kind));
    if now.is_err() && last_change.is_some_and(|event| event.kind == Use::Replace) {
        return Err(format!("it could not write {path}, or another program removed that"));
    }
    let was_read = earlier.iter().any(|event| !matches!(event.kind, Use::Look | Use::LookAtLink));
    let is_steady = earlier.iter().all(|event| event.before.is_ok() == was_there);
    let is_replaced =
        is_steady && !(was_there && (was_read || !matches!(change.kind, Use::Replace | Use::Remove)));
    let is_named_by_chance = is_nvccs_own(path) || change.kind == Use::Create && path.starts_with("/tmp/");
    match output_words(change.before)
        .filter(|_| is_replaced && !is_named_by_chance && output_words(now).is_some())
    {
        Some(words) if !path.starts_with("/proc/") || path.starts_with("/proc/self/cwd/") => {
            Ok(Some(Seen(path.to_owned(), Role::Output, words, None)))
        }
        _ => Err(format!("it changes {path}, and does not just write a file of its own there")),
    }
}
