//! `hermetic diff`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indexmap::IndexMap;
use serde_json::json;

use crate::base::{Blob, Digest, Error, Fault, IoContext, Result, printable};
use crate::build::output::read_receipt;
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};
use crate::cli::save::save_page;
use crate::formats::diff::html::{FileRow, Page, Tone};
use crate::formats::diff::{self, Difference, Entry, Listing};
use crate::model::Receipt;
use crate::store::Context;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hermetic diff old/demo.whl new/demo.whl\n  \
                        hermetic diff ours/receipt.json theirs/receipt.json --report ../diff.html")]
pub struct Args {
    /// A file, a folder or a receipt
    a: PathBuf,
    /// Another of the same sort
    b: PathBuf,
    /// Print the differences as JSON
    #[arg(long)]
    json: bool,
    /// Also write the differences as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

/// What the two arguments turned out to be.
enum Sides {
    /// With A's name.
    Files(String),
    Folders([Listing; 2]),
    Receipts([Receipt; 2]),
}

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let (cx, paths) = (global.context(true)?, [args.a.as_path(), args.b.as_path()]);
    let (sides, differences) = compare(&cx, paths)?;
    let (causes, not_compared) = (diff::causes(&differences), sides.not_compared(paths));
    let verdict = match (differences.is_empty(), not_compared.is_empty()) {
        (true, true) => "the same".to_owned(),
        (true, false) => "the same receipts".to_owned(),
        _ => format!("different: {}", causes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
    };
    let [a, b] = paths.map(Path::to_string_lossy);
    if args.json {
        print_json(&json!({
            "version": 1, "a": a, "b": b, "same": differences.is_empty(), "kinds": causes,
            "differences": differences, "not_compared": not_compared,
        }))?;
    } else {
        let gaps = not_compared.iter().map(|job| {
            format!(
                "not compared: the files of `{}`, which do not lie beside both receipts\n",
                printable(job)
            )
        });
        print(
            String::from_iter(differences.iter().map(|found| format!("{found}\n")).chain(gaps))
                + &verdict
                + "\n",
        )?;
    }
    if let Some(path) = &args.report {
        let otherwise = |name: &str| match not_compared.contains(name) {
            _ if diff::is_cut(&differences) => (Tone::Quiet, "past the list's limit"),
            true => (Tone::Warning, "files not compared"),
            false => (Tone::Good, "same"),
        };
        let (heading, names) = sides.rows();
        let mut groups: IndexMap<_, _> =
            names.into_iter().map(|name| (name.to_owned(), (otherwise(name), Vec::new()))).collect();
        for difference in &differences {
            let name = difference.at.first().map_or("(all)", String::as_str);
            groups.entry(name.to_owned()).or_insert((otherwise(name), Vec::new())).1.push(difference);
        }
        save_page(
            path,
            &Page::of_kinds(format!("A and B are {verdict}"), [&a, &b], heading, groups, sides.files(paths)?),
        )?;
    }
    Ok(if differences.is_empty() { ExitCode::SUCCESS } else { Fault::Mismatch.into() })
}

fn compare(cx: &Context, paths @ [a, b]: [&Path; 2]) -> Result<(Sides, Vec<Difference>)> {
    let store = &cx.store;
    let is_folder = |path: &Path| path.metadata().cannot_input("read", path).map(|found| found.is_dir());
    match (is_folder(a)?, is_folder(b)?) {
        (true, true) => {
            let listings = [diff::read_folder(a)?, diff::read_folder(b)?];
            diff::listings(store, &listings[0], &listings[1]).map(|found| (Sides::Folders(listings), found))
        }
        (false, false) => {
            if let Some(receipts) = receipts(cx, a, b)? {
                let found = diff::receipts(store, receipts.each_ref(), paths.map(folder_of))?;
                // Otherwise the bytes may still differ, in something that is not compared above.
                if !diff::causes(&found).is_empty() || diff::files(store, a, b, "")?.is_empty() {
                    return Ok((Sides::Receipts(receipts), found));
                }
            }
            let name = a.file_name().unwrap_or_default().to_string_lossy().into_owned();
            diff::files(store, a, b, &name).map(|found| (Sides::Files(name), found))
        }
        (a_is_folder, _) => {
            let (folder, file) = if a_is_folder { (a, b) } else { (b, a) };
            Err(Error::input(format!("{} is a folder, but {} is not", folder.display(), file.display()))
                .hint("compare two files, two folders or two receipts"))
        }
    }
}

fn folder_of(receipt: &Path) -> &Path {
    receipt.parent().unwrap_or(receipt)
}

impl Sides {
    /// The jobs whose files were not read on both sides.
    fn not_compared(&self, paths: [&Path; 2]) -> BTreeSet<&str> {
        let Self::Receipts(receipts) = self else { return BTreeSet::new() };
        let jobs = receipts.iter().zip(paths).flat_map(|(receipt, path)| {
            receipt.jobs.iter().filter(move |job| !diff::is_at_hand(job, folder_of(path)))
        });
        jobs.map(|job| job.name.as_str()).collect()
    }

    /// What the rows of the report are, and those to show even if nothing in them differs.
    fn rows(&self) -> (&'static str, Vec<&str>) {
        match self {
            Self::Files(name) => ("file", vec![name]),
            Self::Folders(_) => ("file", Vec::new()),
            Self::Receipts(both) => {
                ("job", both.iter().flat_map(|receipt| &receipt.jobs).map(|job| job.name.as_str()).collect())
            }
        }
    }

    fn files(&self, paths: [&Path; 2]) -> Result<Vec<FileRow>> {
        let hash = |path: &Path| {
            Ok::<_, Error>(File::open(path).and_then(Blob::read).cannot_input("read", path)?.digest)
        };
        let mut rows = BTreeMap::new();
        let mut add = |name: String, side: usize, digest: Option<Digest>, is_compared| {
            let row = rows.entry(name.clone()).or_insert(FileRow { name, digests: [None; 2], is_compared });
            (row.digests[side], row.is_compared) = (digest, row.is_compared && is_compared);
        };
        for (side, path) in paths.into_iter().enumerate() {
            match self {
                Self::Files(name) => add(name.clone(), side, Some(hash(path)?), true),
                Self::Folders(listings) => {
                    for (name, entry) in &listings[side] {
                        if let Entry::File { path, .. } = entry {
                            add(diff::shown(name), side, Some(hash(path)?), true);
                        }
                    }
                }
                Self::Receipts(receipts) => {
                    for artifact in receipts[side].artifacts() {
                        let Some(listed) = artifact.leaf.blob() else { continue };
                        let file = Some(folder_of(path).join(&artifact.path)).filter(|file| file.is_file());
                        let found = file.map(|file| hash(&file)).transpose()?;
                        add(artifact.path.to_string(), side, found.or(Some(listed.digest)), found.is_some());
                    }
                }
            }
        }
        Ok(rows.into_values().collect())
    }
}

/// Both files as receipts, if that is what they are.
fn receipts(cx: &Context, a: &Path, b: &Path) -> Result<Option<[Receipt; 2]>> {
    if !(diff::is_receipt(a)? && diff::is_receipt(b)?) {
        return Ok(None);
    }
    let read = read_receipt(a).and_then(|a| Ok([a, read_receipt(b)?]));
    let complain = |error: &Error| cx.events.notice(format!("{}; comparing as text", error.message));
    Ok(read.inspect_err(complain).ok())
}
