//! `hermetic cache`.

use indicatif::BinaryBytes;
use serde_json::json;

use crate::base::{Error, Result, printable};
use crate::build;
use crate::build::Settings;
use crate::cli::flags::shared_cache::{self, CacheFlags, PushFlags};
use crate::cli::flags::{ProjectFlags, SourceFlags, lookup_settings};
use crate::cli::global::Global;
use crate::cli::render::streams::{print, print_json};
use crate::cli::render::table;
use crate::model::{ResultKey, Selection};
use crate::store::gc::{self, Inventory, Limit};
use crate::store::{Context, compiles, results};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hermetic cache gc --max-size 20G\n  hermetic cache evict wheel/36-mkl --remote-cache s3://builds/hermetic"
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say where the cache folder is, and what takes its space
    Info,
    /// Remove what was used least recently; safe while builds run
    Gc {
        /// The size to trim to, such as 20G; 0 empties the cache
        #[arg(long, value_name = "SIZE", value_parser = crate::base::size::parse)]
        max_size: u64,
    },
    /// Hash every blob and open every result; remove the damaged ones, and then exit with 3
    Verify,
    /// Forget results, here and perhaps in a shared cache
    Evict(Evict),
}

#[derive(clap::Args)]
struct Evict {
    /// Steps, jobs as STEP/VARIANT, or keys as a warning or `build --json` gives them
    #[arg(value_name = "STEP|KEY", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    project: ProjectFlags,
    #[command(flatten)]
    sources: SourceFlags,
    /// Also evict from the shared cache of the environment or configuration; --remote-cache implies it
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    cache: CacheFlags,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let cx = global.context(false)?;
    let report = |mut value: serde_json::Value, text: String| {
        value["version"] = 1.into();
        if args.json { print_json(&value) } else { print(text) }
    };
    match args.command {
        Command::Info => {
            let shares = Inventory::take(&cx.store).shares();
            let bytes: u64 = shares.iter().map(|share| share.bytes).sum();
            let rows = shares.iter().filter(|share| share.items > 0).map(|share| {
                let kind = json!(share.kind).as_str().unwrap_or_default().to_owned();
                [kind, share.items.to_string(), BinaryBytes(share.bytes).to_string()]
            });
            let folder = cx.store.root().to_string_lossy();
            let text = format!(
                "{} in {}\n{}",
                BinaryBytes(bytes),
                printable(&folder),
                table::render(["kind", "items", "size"], rows)
            );
            report(json!({ "folder": folder, "bytes": bytes, "kinds": shares }), text)?;
        }
        Command::Gc { max_size } => {
            let done = gc::collect(&cx, Limit { above: max_size, down_to: max_size, since: None })?;
            if done.bytes > max_size {
                cx.events
                    .notice(format!("{} items stay because a running command may need them", done.in_use));
            }
            let (freed, left) = (BinaryBytes(done.freed), BinaryBytes(done.bytes));
            report(json!(done), format!("removed {} items ({freed}); {left} left\n", done.removed))?;
        }
        Command::Verify => {
            let done = crate::store::verify::verify(&cx)?;
            let mut text: String =
                done.removed.iter().map(|path| format!("damaged: {}\n", printable(path))).collect();
            text += &format!("checked {} blobs and {} results\n", done.blobs, done.results);
            report(json!(done), text)?;
            if !done.removed.is_empty() {
                return Err(Error::mismatch("the cache held damaged files")
                    .hint("they have been removed, and the next build makes them anew"));
            }
        }
        Command::Evict(evict) => {
            let evicted = evict.run(&cx)?;
            report(json!({ "results": evicted }), evicted.iter().map(Evicted::describe).collect())?;
        }
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct Evicted {
    name: String,
    key: ResultKey,
    /// Whether it was in that cache.
    local: bool,
    shared: Option<bool>,
}

impl Evict {
    fn run(&self, cx: &Context) -> Result<Vec<Evicted>> {
        let settings = self.cache.apply(cx, &PushFlags::default(), lookup_settings())?;
        let wanted = self.shared || self.cache.remote_cache.as_ref().is_some_and(|url| !url.is_empty());
        let shared = wanted
            .then(|| settings.shared_cache.as_ref().ok_or_else(|| shared_cache::no_cache("--shared")))
            .transpose()?;
        let evict_one = |name: &String, key: ResultKey| {
            let local = results::remove(&cx.store, key)?;
            let shared = shared.map(|shared| {
                let cache = shared.cache();
                cache
                    .evict(key)
                    .map_err(|error| error.within(format_args!("cannot evict from {}", cache.address())))
            });
            Ok(Evicted { name: name.clone(), key, local, shared: shared.transpose()? })
        };
        let mut evicted = Vec::new();
        // A bad result may have been made of them.
        compiles::remove_pulled(&cx.store)?;
        for (name, keys) in self.keys(cx, &settings)? {
            let mut all = keys.into_iter().map(|key| evict_one(&name, key)).collect::<Result<Vec<_>>>()?;
            // A job is listed under each key that it was found under, or else under its usual one.
            let found: Vec<_> = all.extract_if(.., |one| one.local || one.shared == Some(true)).collect();
            all.truncate(usize::from(found.is_empty()));
            evicted.extend(found.into_iter().chain(all));
        }
        Ok(evicted)
    }

    fn keys(&self, cx: &Context, settings: &Settings) -> Result<Vec<(String, Vec<ResultKey>)>> {
        let mut keys = Vec::new();
        let mut names = self.names.clone();
        names.retain(|name| name.parse().map(|key| keys.push((name.clone(), vec![ResultKey(key)]))).is_err());
        if names.is_empty() {
            return Ok(keys);
        }
        let project = self.sources.apply(self.project.open()?)?;
        let asked = project.plan.asked(&Selection { names, only: Vec::new() })?;
        // A job's key depends on what its needs made, which may be known only to the shared cache.
        let needs = asked.iter().flat_map(|&id| &project.plan.jobs[id].needs).map(|need| need.job);
        let needs = project.plan.with_needs(needs);
        let mut build = build::scan(cx, &project, &needs, settings)?;
        build.pull()?;
        for id in asked {
            build.include(id)?;
            let name = build.job(id).name.to_string();
            let action = build.action(id)?.ok_or_else(|| {
                Error::input(format!(
                    "the key of `{name}` is not known, since a job that it needs is not cached"
                ))
                .hint("name the key itself")
            })?;
            keys.push((name, [false, true].map(|copied| build.key(id, &action, copied)).into()));
        }
        Ok(keys)
    }
}

impl Evicted {
    fn describe(&self) -> String {
        let outcome = match (self.local, self.shared == Some(true)) {
            (true, true) => "evicted here and from the shared cache",
            (true, false) => "evicted here",
            (false, true) => "evicted from the shared cache",
            (false, false) => "not cached",
        };
        format!("{}: {outcome}\n", self.name)
    }
}
