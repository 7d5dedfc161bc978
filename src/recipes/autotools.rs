//! autoconf, automake and libtool: a release with its `configure`, or a checkout that must make one.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::checkout::{Checkout, Script, file_name, pattern};
use super::make::makefile::{Makefiles, may_link_to_absolute_path};
use super::packages::Name;
use super::recipe::{Recipe, arguments};
use super::sources::{Sources, ask_for_languages};
use super::switches::{self, Facts, Switches};
use super::{cargo, cuda};
use crate::base::Result;

const INPUTS: [&str; 2] = ["configure.ac", "configure.in"];
const BOOTSTRAPS: [&str; 4] = ["autogen.sh", "bootstrap.sh", "bootstrap", "buildconf"];
/// The packages whose macros a generated `configure` holds already.
const ONLY_TO_GENERATE: [&str; 5] =
    ["automake", "libtool", "autoconf-archive", "gettext", "xorg-util-macros"];
/// Starts of the names of macros that come from gnulib, gettext and the autotools, and probe for much that few need.
const BORROWED: [&str; 8] = ["gl_", "gt_", "AM_", "AC_LIB_", "AC_PROG_", "LT_", "PKG_", "AX_"];
/// The rest of a longer call is not read.
const MAX_CALL: usize = 16 << 10;

static MACRO: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(?:\bdnl\b|^\s*#).*|\b[A-Za-z]\w*_[A-Z]\w*"));
static GENERATED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?mi)^# Generated .*(?:by|using) (?:GNU )?Autoconf"));
/// A rule for `install`, or a line that may bring one in.
static MAY_INSTALL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^(?:[^\t#:=\n]*\binstall\b[^:=\n]*:|\$[({][^:=\n]*(?:TARGET|INSTALL)[^:=\n]*:|[-s]?include\s|@\w+@\s*$|%\s*:)",
    )
});
static DEFINITION: LazyLock<Regex> = LazyLock::new(|| pattern(r"AC_DEFUN\(\[?(\w+)"));
/// A line of `configure --help`, or of the call that makes it.
static SWITCH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?m)(?:^  |HELP_STRING\(\[?)--((?:en|dis)able|with|without)-([\w-]+)[\s\],\[]")
});

pub fn detect_release(checkout: &Checkout) -> Result<Option<Recipe>> {
    GENERATED.is_match(&checkout.text("configure")).then(|| recipe(checkout, true)).transpose()
}

pub fn detect_checkout(checkout: &Checkout) -> Result<Option<Recipe>> {
    checkout.first_of(&INPUTS).map(|_| recipe(checkout, false)).transpose()
}

fn recipe(checkout: &Checkout, is_generated: bool) -> Result<Recipe> {
    let mut recipe = Recipe::new("an autotools project", "gcc12", &["make", "gcc"]);
    let input = checkout.first_of(&INPUTS).and_then(|file| checkout.read(file));
    let input_text = input.as_ref().map_or("", |script| &script.text);
    let help = if is_generated { checkout.text("configure") } else { input_text.to_owned() };
    let has_automake = checkout.has("Makefile.am");
    let first = if has_automake { "Makefile.am" } else { "Makefile.in" };
    let makefiles = Makefiles::read(checkout, first, |name| {
        name == first
            || name.ends_with(".am")
            || name.ends_with(".mk") && (name == "local.mk" || !has_automake)
    });
    let sources = Sources::read(checkout);
    if sources.has_kernels && help.to_ascii_lowercase().contains("nvcc") {
        cuda::add(&mut recipe, None);
        cuda::add_home(&mut recipe, &help);
    }
    recipe.prefer_usual_paths();
    if let Some(script) = &input {
        ask_for_macros(&mut recipe, checkout, script, is_generated);
    }
    makefiles.ask_in(&mut recipe, checkout);
    ask_for_languages(
        checkout,
        &mut recipe,
        ["AC_PROG_FC", "AC_PROG_F77"].iter().any(|name| input_text.contains(name)),
    );
    sources.ask_for_tools(&mut recipe);
    cargo::add_if_called(&mut recipe, checkout)?;
    // A manual that was shipped is made again if `configure` writes one of its parts.
    if checkout.files().any(|path| path.ends_with(".texi") || path.ends_with(".texinfo")) {
        recipe.needs_program("makeinfo", "the manual");
    }

    if !is_generated {
        generate(&mut recipe, checkout, input_text);
    }
    let mut options = options(&mut recipe, &help, &makefiles, input_text);
    options.extend(help.contains("--disable-rpath").then(|| "--disable-rpath".to_owned()));
    let shell = if is_generated && !checkout.is_executable("configure") { "sh " } else { "" };
    recipe.line(format!("{shell}./configure{}", arguments(options)));
    let build = r#"make -j"$JOBS""#;
    if !has_automake && checkout.has(first) && !MAY_INSTALL.is_match(&makefiles.text) {
        super::make::gather(&mut recipe, checkout, build, "the makefile installs nothing", true);
        return Ok(recipe);
    }
    recipe.line(build);
    let root = recipe.output_folder(checkout, "root");
    if has_automake || makefiles.text.contains("DESTDIR") {
        recipe.line(format!("make install DESTDIR={root}"));
    } else {
        recipe.line(format!("mkdir -p {root}/usr/local/{{bin,lib,include,share/man/man1}}"));
        recipe.line(format!("make install prefix={root}/usr/local"));
        recipe.guess("the makefile has no DESTDIR, and setting prefix moves all that it installs");
    }
    if may_link_to_absolute_path(&makefiles.text) {
        recipe.make_links_relative(&root);
    }
    if help.contains("libtool") || input_text.contains("LT_INIT") || input_text.contains("PROG_LIBTOOL") {
        // An old .lo would keep make from compiling again, and a .la names the toolchain's folders.
        recipe.inputs.push("!**/*.lo".to_owned());
        recipe.outputs.push("!**/*.la".to_owned());
    }
    Ok(recipe)
}

fn generate(recipe: &mut Recipe, checkout: &Checkout, input: &str) {
    for program in ["autoconf", "automake"].into_iter().chain(input.contains("GETTEXT").then_some("xz")) {
        recipe.needs_program(program, "there is no configure");
    }
    let downloads = |file: &&str| {
        ["git clone", "git submodule", "wget ", "curl ", "gnulib"]
            .iter()
            .any(|sign| checkout.text(file).contains(sign))
    };
    let command = match checkout.first_of(&BOOTSTRAPS).filter(|file| !downloads(file)) {
        Some(script) => format!("NOCONFIGURE=1 sh ./{script}"),
        None => "autoreconf --force --install".to_owned(),
    };
    recipe.guess(format!("there is no configure, and `{command}` makes it"));
    recipe.line(command);
}

fn options(recipe: &mut Recipe, help: &str, makefiles: &Makefiles, input: &str) -> Vec<String> {
    let offered = SWITCH.captures_iter(help).map(|found| (format!("{}-{}", &found[1], &found[2]), false));
    // Help lists the form that changes the default, so only that can be chosen.
    let offered: Switches = offered.collect();
    let generates_documents = switches::names_generator(input) || switches::names_generator(&makefiles.text);
    let facts = Facts { has_cuda_sources: recipe.cuda, generates_documents, installs: true };
    let options =
        Vec::from_iter(switches::choose(&offered, &facts).into_keys().map(|name| format!("--{name}")));
    if !options.is_empty() {
        recipe.guess(format!("configure is given {}", options.join(" ")));
    }
    options
}

/// Reads `configure.ac`, and the files that define the project's own macros that it calls.
fn ask_for_macros(recipe: &mut Recipe, checkout: &Checkout, input: &Script, is_generated: bool) {
    let files = checkout.files().filter(|path| path.ends_with(".m4") && file_name(path) != "aclocal.m4");
    let called = BTreeSet::from_iter(MACRO.find_iter(&input.text).map(|name| name.as_str()));
    let mut defined = BTreeSet::new();
    for script in files.filter_map(|path| checkout.read(path)) {
        let names = Vec::from_iter(DEFINITION.captures_iter(&script.text).map(|found| found[1].to_owned()));
        if names
            .iter()
            .any(|name| called.contains(&name[..]) && !BORROWED.iter().any(|start| name.starts_with(start)))
        {
            ask_for_checks(recipe, &script, false);
        }
        defined.extend(names);
    }
    ask_for_checks(recipe, input, true);
    for found in MACRO.find_iter(&input.text) {
        let name = Name::Macro(found.as_str().to_owned());
        let Some(package) = name.package().and_then(|package| package.conda.first()) else { continue };
        let is_at_hand = is_generated || *package == "autoconf-archive" && defined.contains(found.as_str());
        let is_plain = starts_line(input, found.start())
            && call(input, found.end()).get(2).is_none_or(|other| other.is_empty());
        if !(is_at_hand && ONLY_TO_GENERATE.contains(package)) && (is_plain || !package.starts_with("python"))
        {
            recipe.ask(name, is_plain, input.origin(found.start()));
        }
    }
}

fn starts_line(script: &Script, offset: usize) -> bool {
    offset == 0 || script.text[..offset].ends_with('\n')
}

fn ask_for_checks(recipe: &mut Recipe, script: &Script, is_run: bool) {
    for found in MACRO.find_iter(&script.text) {
        // The kind of name, the argument that lists the names, and the one that says what to do without them.
        let (kind, names, otherwise): (fn(String) -> Name, _, _) = match found.as_str() {
            "PKG_CHECK_MODULES" => (Name::PkgConfig, 1, 3),
            "AC_CHECK_LIB" => (Name::Library, 0, 3),
            "AC_SEARCH_LIBS" => (Name::Library, 1, 3),
            "AC_CHECK_HEADER" | "AC_CHECK_HEADERS" => (Name::Header, 0, 2),
            "AC_CHECK_PROG" | "AC_CHECK_PROGS" | "AC_PATH_PROG" | "AC_PATH_PROGS" | "AC_CHECK_TOOL"
            | "AC_PATH_TOOL" | "AM_MISSING_PROG" => (Name::Program, 1, 2),
            _ => continue,
        };
        let arguments = call(script, found.end());
        let otherwise = arguments.get(otherwise).copied().unwrap_or_default();
        let fails = otherwise.starts_with("AC_MSG_ERROR")
            || otherwise.is_empty() && found.as_str() == "PKG_CHECK_MODULES";
        // A check inside an `if` is indented, in nearly every project.
        let required = fails && is_run && starts_line(script, found.start());
        let words = arguments.get(names).into_iter().flat_map(|list| list.split_whitespace());
        let names =
            words.filter(|word| word.starts_with(char::is_alphabetic)).map(|word| kind(word.to_owned()));
        for name in
            names.filter(|name| name.package().is_some() || required && matches!(name, Name::PkgConfig(_)))
        {
            recipe.ask(name, required, script.origin(found.start()));
        }
    }
}

/// The arguments of the call that opens at `offset`, without their quotes.
fn call(script: &Script, offset: usize) -> Vec<&str> {
    let Some(text) = script.text[offset..].strip_prefix('(') else { return Vec::new() };
    let (mut arguments, mut start, mut quotes, mut brackets) = (Vec::new(), 0, 0, 0);
    for (index, byte) in text.bytes().enumerate().take(MAX_CALL) {
        match byte {
            b'[' => quotes += 1,
            b']' => quotes -= 1,
            _ if quotes > 0 => {}
            b'(' => brackets += 1,
            b')' if brackets > 0 => brackets -= 1,
            b',' | b')' if brackets == 0 => {
                arguments
                    .push(text[start..index].trim_matches(|c: char| c.is_whitespace() || "[]\"".contains(c)));
                start = index + 1;
                if byte == b')' {
                    break;
                }
            }
            _ => {}
        }
    }
    arguments
}
