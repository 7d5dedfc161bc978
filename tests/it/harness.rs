//! Collects and runs the tests. Rust's own harness cannot skip a test at run time, and `libtest-mimic` can.
//!
//! A test is a function marked `#[apply(test!)]`. It calls `need`, `need_root` or `skip` for what a machine may lack.
//! A skipped test is reported as ignored, with the reason. If `CI` is set, it fails instead.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind, resume_unwind};
use std::process::ExitCode;
use std::sync::Mutex;
use std::{env, thread};

use clap::Parser;
use libtest_mimic::{Arguments, Completion, Failed, FormatSetting, Trial};

/// Registers a function as a test. `#[ignore = "reason"]` may follow the attribute.
macro_rules! test {
    ($(#[doc = $doc:literal])* $(#[ignore = $reason:literal])? fn $name:ident() $body:block) => {
        $(#[doc = $doc])*
        fn $name() $body

        inventory::submit!(crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($name)),
            ignored_because: [$($reason)?].first().copied(),
            function: $name,
        });
    };
}

pub struct Test {
    pub path: &'static str,
    pub ignored_because: Option<&'static str>,
    pub function: fn(),
}

inventory::collect!(Test);

/// What a skipped test unwinds with: the reason.
struct Skipped(String);

/// Stops the calling test, because this machine cannot run it. Call it on the test's own thread.
#[track_caller]
pub fn skip(reason: &str) -> ! {
    assert!(env::var_os("CI").is_none(), "CI is set, and this test cannot run: {reason}");
    resume_unwind(Box::new(Skipped(reason.to_owned())))
}

/// Skips the calling test unless all of `programs` are on `PATH`.
#[track_caller]
pub fn need(programs: &[&str]) {
    let path = env::var_os("PATH").unwrap_or_default();
    for name in programs {
        if !env::split_paths(&path).any(|folder| folder.join(name).is_file()) {
            skip(&format!("`{name}` is not installed"));
        }
    }
}

/// Skips the calling test unless it runs as root. `purpose` is what it needs root for.
#[track_caller]
pub fn need_root(purpose: &str) {
    if !rustix::process::geteuid().is_root() {
        skip(&format!("{purpose} needs root"));
    }
}

thread_local! {
    /// What to show if this thread's test fails. It is `None` on other threads, and with `--nocapture`.
    static CAPTURED: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Panics on the threads that tests start. Nothing says which test started a thread.
static OTHER_PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// How many tests were skipped for each reason.
static SKIPS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// Use this in place of `println!`, which is not captured. The text is shown if the test fails, or with `--nocapture`.
pub fn log(text: &str) {
    CAPTURED.with_borrow_mut(|captured| match captured {
        Some(captured) => *captured += &format!("{text}\n"),
        None => eprintln!("{text}"),
    });
}

fn capture_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Backtrace::capture();
    let text = match backtrace.status() {
        BacktraceStatus::Captured => format!("{panic}\nstack backtrace:\n{backtrace}"),
        _ => panic.to_string(),
    };
    if CAPTURED.with_borrow(Option::is_some) { log(&text) } else { OTHER_PANICS.lock().unwrap().push(text) }
}

fn skipped(reason: String) -> Completion {
    *SKIPS.lock().unwrap().entry(reason.clone()).or_default() += 1;
    Completion::ignored_with(reason)
}

impl Test {
    /// Its path without the crate's name.
    fn name(&self) -> &'static str {
        self.path.split_once("::").unwrap().1
    }

    fn trial(&'static self, args: &Arguments) -> Trial {
        let captures = !args.nocapture;
        match self.ignored_because {
            // `libtest-mimic` prints a reason only for a test that is ignored at run time.
            Some(reason) if !(args.ignored || args.include_ignored || args.list) => {
                Trial::ignorable_test(self.name(), || Ok(skipped(reason.to_owned())))
            }
            // A new thread, so that the test has its own thread-local variables.
            reason => Trial::ignorable_test(self.name(), move || {
                let thread = thread::Builder::new().name(self.name().to_owned());
                thread.spawn(move || self.run(captures))?.join().unwrap()
            })
            .with_ignored_flag(reason.is_some()),
        }
    }

    fn run(&self, captures: bool) -> Result<Completion, Failed> {
        let earlier_panics = OTHER_PANICS.lock().unwrap().len();
        CAPTURED.set(captures.then(String::new));
        match catch_unwind(AssertUnwindSafe(self.function)).map_err(|payload| payload.downcast::<Skipped>()) {
            Ok(()) => Ok(Completion::Completed),
            Err(Ok(reason)) => Ok(skipped(reason.0)),
            Err(Err(_)) => {
                let mut message = CAPTURED.take().unwrap_or_default();
                for panic in &OTHER_PANICS.lock().unwrap()[earlier_panics..] {
                    message += &format!("While this test ran, another thread {panic}\n");
                }
                Err(message.into())
            }
        }
    }
}

/// The arguments of `libtest-mimic`, and those of Rust's own harness that it lacks.
#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    args: Arguments,
    /// More filters. A test runs if it matches any of them.
    filters: Vec<String>,
    /// The same as --nocapture.
    #[arg(long)]
    no_capture: bool,
}

pub fn main() -> ExitCode {
    let CommandLine { mut args, mut filters, no_capture } = CommandLine::parse();
    args.nocapture |= no_capture;
    args.test_threads = args.test_threads.or_else(|| env::var("RUST_TEST_THREADS").ok()?.parse().ok());

    let mut trials: Vec<Trial> = inventory::iter::<Test>().map(|test| test.trial(&args)).collect();
    trials.sort_by(|a, b| a.name().cmp(b.name()));

    // `libtest-mimic` takes only one filter, so it is given the exact names of the tests to leave out.
    if !filters.is_empty() {
        filters.extend(args.filter.take());
        let each: Vec<_> =
            filters.into_iter().map(|one| Arguments { filter: Some(one), ..args.clone() }).collect();
        let left_out = trials.iter().filter(|trial| each.iter().all(|args| args.is_filtered_out(trial)));
        (args.skip, args.exact) = (left_out.map(|trial| trial.name().to_owned()).collect(), true);
    }

    if !args.nocapture {
        std::panic::set_hook(Box::new(capture_panic));
    }
    let conclusion = libtest_mimic::run(&args, trials);
    if args.format != Some(FormatSetting::Json) {
        for (reason, count) in &*SKIPS.lock().unwrap() {
            println!("{count:>5} ignored: {reason}");
        }
    }
    conclusion.exit_code()
}
