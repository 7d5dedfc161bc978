//! `hermetic diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indexmap::IndexMap;
use serde_json::json;

use crate::base::{Error, Fault, IoContext, Result};
use crate::build::output::read_receipt;
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};
use crate::formats::diff::html::Page;
use crate::formats::diff::{self, Difference};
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

pub fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let cx = global.context(true)?;
    let (heading, names, differences) = compare(&cx, &args.a, &args.b)?;
    let causes = diff::causes(&differences);
    let verdict = if differences.is_empty() {
        "the same".to_owned()
    } else {
        format!("different: {}", causes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    };
    let [a, b] = [&args.a, &args.b].map(|path| path.to_string_lossy());
    if args.json {
        let same = differences.is_empty();
        print_json(
            &json!({ "version": 1, "a": a, "b": b, "same": same, "kinds": causes, "differences": differences }),
        )?;
    } else {
        print(
            differences.iter().map(|difference| format!("{difference}\n")).collect::<String>()
                + &verdict
                + "\n",
        )?;
    }
    if let Some(path) = &args.report {
        let mut groups: IndexMap<_, _> = names.into_iter().map(|name| (name, Vec::new())).collect();
        for difference in &differences {
            groups
                .entry(difference.at.first().map_or("(all)", String::as_str).to_owned())
                .or_default()
                .push(difference);
        }
        Page::of_kinds(format!("A and B are {verdict}"), [&a, &b], heading, groups).save(path)?;
    }
    Ok(if differences.is_empty() { ExitCode::SUCCESS } else { Fault::Mismatch.into() })
}

/// What the rows of the report are, those to show even if nothing in them differs, and the differences.
fn compare(cx: &Context, a: &Path, b: &Path) -> Result<(&'static str, Vec<String>, Vec<Difference>)> {
    let store = &cx.store;
    let is_folder = |path: &Path| path.metadata().cannot_input("read", path).map(|found| found.is_dir());
    match (is_folder(a)?, is_folder(b)?) {
        (true, true) => {
            Ok(("file", Vec::new(), diff::listings(store, &diff::read_folder(a)?, &diff::read_folder(b)?)?))
        }
        (false, false) => {
            if let Some([left, right]) = receipts(cx, a, b)? {
                let folders = [a, b].map(|path| path.parent().unwrap_or(path));
                let found = diff::receipts(store, [&left, &right], folders)?;
                // Otherwise the bytes may still differ, in something that is not compared above.
                if !diff::causes(&found).is_empty() || diff::files(store, a, b, "")?.is_empty() {
                    let jobs = left.jobs.iter().chain(&right.jobs).map(|job| job.name.to_string());
                    return Ok(("job", jobs.collect(), found));
                }
            }
            let name = a.file_name().unwrap_or_default().to_string_lossy();
            Ok(("file", vec![name.to_string()], diff::files(store, a, b, &name)?))
        }
        (a_is_folder, _) => {
            let (folder, file) = if a_is_folder { (a, b) } else { (b, a) };
            Err(Error::input(format!("{} is a folder, but {} is not", folder.display(), file.display()))
                .hint("compare two files, two folders or two receipts"))
        }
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
