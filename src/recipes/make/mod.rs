//! Plain Make, with or without a configure script that was written by hand.

pub mod makefile;

use std::sync::LazyLock;

use makefile::{Makefiles, may_link_to_absolute_path, prints_only};
use regex::Regex;

use super::checkout::Checkout;
use super::recipe::{Recipe, arguments};
use super::sources::{Sources, ask_for_languages};
use super::{cargo, cuda, go};
use crate::base::Result;

/// make looks for the first three itself.
const FILES: [&str; 9] = [
    "GNUmakefile",
    "makefile",
    "Makefile",
    "Makefile.linux",
    "Makefile.Linux",
    "makefile.linux",
    "Makefile.unix",
    "makefile.unix",
    "unix/Makefile",
];
const SCRIPTS: [&str; 3] = ["configure", "Configure", "configure.sh"];
const PREFIX: &str = "/usr/local";

/// A line of a script's usage, or a label of its `case`, that offers Linux.
static LINUX: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^\s*linux\s*[):|]").expect("it is valid"));
/// A line of a script's usage, for a flag that keeps it from asking questions.
static UNATTENDED: LazyLock<Regex> = LazyLock::new(|| {
    let says =
        "non-?interactive|batch mode|use defaults|(?:avoid|skip|no|not) .*(?:question|prompt|customi[sz])";
    Regex::new(&format!(r"(?mi)^\s*(--?\w[\w-]*)\s+[:-]?\s.*(?:{says})")).expect("it is valid")
});

/// Recognises a `configure` that was written by hand, and that makes the makefile.
pub fn detect_configured(checkout: &Checkout) -> Result<Option<Recipe>> {
    if checkout.has("configure") && checkout.has("Makefile.in") { detect(checkout) } else { Ok(None) }
}

pub fn detect(checkout: &Checkout) -> Result<Option<Recipe>> {
    let (file, script) = (checkout.first_of(&FILES), checkout.first_of(&SCRIPTS));
    if file.is_none() && script.is_none() {
        return Ok(None);
    }
    let is_makefile = |name: &str| {
        FILES[..3].contains(&name)
            || name.ends_with(".mk")
            || ["Makefile.in", "Makefile.inc", "Makefile.config"].contains(&name)
    };
    let makefiles = Makefiles::read(checkout, file.unwrap_or("Makefile.in"), is_makefile);
    let sources = Sources::read(checkout);
    let mut recipe = Recipe::new("a Make project", "gcc12", &["make"]);
    let mut settings = Vec::new();
    if sources.has_kernels || makefiles.text.contains("nvcc") && sources.always_include_cuda() {
        cuda::add(&mut recipe, Some("cuda12"));
        cuda::add_home(&mut recipe, &makefiles.text);
        settings.extend(cuda_settings(&mut recipe, &makefiles));
    }
    makefiles.ask_in(&mut recipe, checkout);
    ask_for_languages(checkout, &mut recipe, true);
    sources.ask_for_tools(&mut recipe);
    sources.ask_for_headers(&mut recipe);
    cargo::add_if_called(&mut recipe, checkout)?;
    go::add_if_called(&mut recipe, checkout);

    recipe.prefer_usual_paths();
    recipe.line(
        "# Every file has one date, so make would keep a program that an earlier build left in the tree.",
    );
    recipe.line(r"find . -type f \( -perm -u+x -o -name '*.a' -o -name '*.so*' \) -exec touch -d @1 {} +");
    if let Some(script) = script {
        configure(&mut recipe, checkout, script);
    }
    if let Some(file) = file.filter(|file| script.is_none() && !FILES[..3].contains(file)) {
        settings.splice(0..0, ["-f".to_owned(), file.to_owned()]);
        recipe.guess(format!("{file} is the makefile for Linux"));
    }
    for (name, value) in makefiles.variables.iter().filter(|(name, _)| name.eq_ignore_ascii_case("prefix")) {
        let is_in_sandbox = value.starts_with(['.', '~'])
            || ["HOME", "PWD", "pwd", "CURDIR"].iter().any(|word| value.contains(word));
        settings.extend(is_in_sandbox.then(|| format!("{name}={PREFIX}")));
    }
    let make = format!("make{}", arguments(&settings));
    let build = format!(r#"{make} -j"$JOBS"{}"#, arguments(goal(&mut recipe, &makefiles)));
    match installation(&makefiles, script.is_some()) {
        Ok(installation) => install(&mut recipe, checkout, &makefiles, &build, &make, installation),
        Err(why) => gather(&mut recipe, checkout, &build, why, script.is_some()),
    }
    Ok(Some(recipe))
}

fn configure(recipe: &mut Recipe, checkout: &Checkout, script: &str) {
    let text = checkout.text(script);
    let interpreter = ["perl", "python3", "python"]
        .into_iter()
        .find(|name| text.lines().next().is_some_and(|line| line.contains(name)));
    interpreter.inspect(|program| recipe.needs_program(program, &checkout.path(script)));
    let mut words = Vec::new();
    if let Some(flag) = UNATTENDED.captures(&text) {
        words.push(flag[1].to_owned());
    }
    // A script that takes `--prefix` finds the system itself.
    words.extend((LINUX.is_match(&text) && !text.contains("--prefix")).then(|| "linux".to_owned()));
    let program = if checkout.is_executable(script) {
        "./".to_owned()
    } else {
        format!("{} ", interpreter.unwrap_or("sh"))
    };
    let command = format!("{program}{script}{}", arguments(words));
    recipe.guess(format!("{script} is not autoconf's, and `{command}` is how to run it"));
    recipe.line(command);
}

/// The target to name, where the first one is not the build.
fn goal<'a>(recipe: &mut Recipe, makefiles: &'a Makefiles) -> Option<&'a str> {
    let first = makefiles.variables.get(".DEFAULT_GOAL").or(makefiles.goals.first())?;
    let only_prints = makefiles.rules.get(first).is_some_and(|rule| !rule.works);
    let has = |goal: &&str| makefiles.goals.iter().any(|target| target == goal);
    let wants_platform = makefiles.variables.values().any(|value| value == "none") && has(&"linux");
    // Where the default only lists the systems, `generic` is the one that probes the machine.
    let goals = match (wants_platform, only_prints || first == "help") {
        (true, _) => &["linux"][..],
        (false, true) => &["generic", "linux", "all", "build"],
        (false, false) => &[],
    };
    goals.iter().copied().find(has).inspect(|goal| recipe.guess(format!("`make {goal}` is the build")))
}

/// Turns on the variable that brings the kernels into the build.
fn cuda_settings(recipe: &mut Recipe, makefiles: &Makefiles) -> Vec<String> {
    let states = [("0", "1"), ("no", "yes"), ("false", "true"), ("off", "on"), ("OFF", "ON")];
    let on = |value: &str| states.iter().find(|(off, _)| *off == value).map(|(_, on)| *on);
    let off = makefiles.variables.iter().filter(|(_, value)| on(value).is_some());
    let chosen = super::switches::for_cuda(&off.map(|(name, _)| (name.clone(), false)).collect());
    let setting = |name: String| Some(format!("{name}={}", on(&makefiles.variables[&name])?));
    let settings = Vec::from_iter(chosen.into_keys().filter_map(setting));
    settings.iter().for_each(|setting| recipe.guess(format!("{setting} builds the CUDA sources")));
    settings
}

enum Installation {
    /// It honours `DESTDIR`.
    Staged,
    /// These variables, with their values, say where it goes.
    Moved(Vec<(String, String)>),
}

/// How `make install` can be sent to a folder, or why it cannot.
fn installation(makefiles: &Makefiles, is_configured: bool) -> Result<Installation, &'static str> {
    let commands = makefiles.install_commands();
    if commands.iter().all(|command| prints_only(command))
        || !is_configured && !makefiles.goals.iter().any(|goal| goal == "install")
    {
        return Err("the makefile installs nothing");
    }
    let used = makefiles.used_by(&commands);
    let values = used.iter().filter_map(|name| Some(&makefiles.variables.get(*name)?[..]));
    let needs_root = |text: &str| {
        !text.starts_with('-')
            && ["-o root", "-g root", "-o bin", "-o 0", "chown ", "sudo "]
                .iter()
                .any(|sign| text.contains(sign))
    };
    if commands.iter().copied().chain(values).any(needs_root) {
        return Err("`make install` needs root");
    }
    let is_empty = |name: &str| makefiles.variables.get(name).is_none_or(|value| !value.contains('/'));
    if (used.contains("DESTDIR") || is_configured && makefiles.text.contains("DESTDIR"))
        && is_empty("DESTDIR")
    {
        return Ok(Installation::Staged);
    }
    let place = |name: &str| match makefiles.variables.get(name) {
        Some(value) if value.starts_with('/') => {
            let is_program = value.contains("bin/") && !value.ends_with('/') || value.contains(' ');
            (!is_program).then(|| value.clone())
        }
        _ => name.eq_ignore_ascii_case("prefix").then(|| PREFIX.to_owned()),
    };
    let places = Vec::from_iter(used.iter().filter_map(|name| Some(((*name).to_owned(), place(name)?))));
    if places.is_empty() {
        Err("`make install` writes to fixed places")
    } else {
        Ok(Installation::Moved(places))
    }
}

fn install(
    recipe: &mut Recipe,
    checkout: &Checkout,
    makefiles: &Makefiles,
    build: &str,
    make: &str,
    how: Installation,
) {
    let root = recipe.output_folder(checkout, "root");
    let commands = makefiles.install_commands();
    recipe.line(build);
    if !commands
        .iter()
        .any(|line| ["mkdir", "MKDIR", " -d", " -D", "_DIR)"].iter().any(|sign| line.contains(sign)))
    {
        recipe.line("# The makefile expects the usual folders to be there.");
        recipe
            .line(format!("mkdir -p {root}/usr/{{,local/}}{{bin,sbin,lib,include,man/man1,share/man/man1}}"));
    }
    let no_ldconfig = if makefiles.variables.contains_key("LDCONFIG") { " LDCONFIG=true" } else { "" };
    match how {
        Installation::Staged => recipe.line(format!("{make} install DESTDIR={root}{no_ldconfig}")),
        Installation::Moved(places) => {
            let moved = arguments(places.iter().map(|(name, value)| format!("{name}={root}{value}")));
            recipe.line(format!("{make} install{moved}{no_ldconfig}"));
            recipe.line(
                "# The makefile has no DESTDIR, so installed scripts and .pc files may name this folder.",
            );
            recipe.line(format!("grep -rlIZ {root} {root} | xargs -0r sed -i 's|{root}||g'"));
            let names = Vec::from_iter(places.iter().map(|(name, _)| &name[..])).join(" and ");
            recipe.guess(format!(
                "the makefile has no DESTDIR, and setting {names} moves all that it installs"
            ));
        }
    }
    if commands.iter().any(|line| may_link_to_absolute_path(line)) {
        recipe.make_links_relative(&root);
    }
}

pub fn gather(recipe: &mut Recipe, checkout: &Checkout, build: &str, why: &str, is_configured: bool) {
    let made = recipe.output_folder(checkout, "made");
    let newer = if is_configured { "-newer /tmp/configured" } else { r#"-newermt "@$SOURCE_DATE_EPOCH""# };
    if is_configured {
        recipe.line("touch /tmp/configured");
    }
    recipe.line(build);
    recipe.line("# This gathers what make wrote. Name those files in `outputs`, and drop it.");
    recipe.line(format!("mkdir {made} && cd /src"));
    recipe.line(format!(
        "find . -path .{} -prune -o -path ./.git -prune -o ! -type d {newer} ! -name '*.[do]' -exec cp -P --parents -t {made} {{}} +",
        made.trim_start_matches("/src")
    ));
    recipe.guess(format!("{why}, so all that make writes is published, except objects"));
}
