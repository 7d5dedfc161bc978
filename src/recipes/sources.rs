//! What a project's C, C++ and CUDA sources say of the toolchain that they need.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::checkout::{Checkout, file_name};
use super::packages::{Added, Name};
use super::recipe::Recipe;
use super::toolchain::NEWER_LIBC;

/// Further files are not read.
const MAX_FILES: usize = 20_000;
const ENDINGS: [&str; 11] = [".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx", ".cu", ".cuh", ".C"];
const CUDA_ENDINGS: [&str; 1] = [".cu"];

/// What glibc 2.17 and its kernel headers may lack.
static AFTER_OLDEST_LIBC: LazyLock<Regex> = LazyLock::new(|| {
    let calls =
        "getrandom|getentropy|reallocarray|explicit_bzero|memfd_create|copy_file_range|statx|renameat2";
    Regex::new(&format!(r"<(?:linux/|sys/random\.h|threads\.h)|(?-u:\b)(?:{calls}) ?\("))
        .expect("it is valid")
});
/// Headers that a later toolchain brings, with that toolchain.
const LATER_HEADERS: [(&[&str], &[&str]); 2] = [
    (&["format", "print", "generator", "stdfloat"], &["gcc_linux-64=14", "gxx_linux-64=14"]),
    (
        &["linux/io_uring.h", "linux/openat2.h", "linux/landlock.h", "linux/close_range.h"],
        &["sysroot_linux-64=2.34"],
    ),
];

pub struct Sources {
    /// Each header that is not the project's own: whether some file includes it under no `#if`, and where.
    includes: BTreeMap<String, (bool, String)>,
    after_oldest_libc: Option<String>,
    pub has_kernels: bool,
}

impl Sources {
    pub fn read(checkout: &Checkout) -> Self {
        let is_source = |path: &&str| ENDINGS.iter().any(|ending| path.ends_with(ending));
        // A header that is generated has a template beside its place.
        let templates = [".in", ".cmake", ".cmakein"];
        let names =
            checkout.files().map(|path| templates.iter().fold(path, |path, end| path.trim_end_matches(end)));
        let own: HashSet<&str> = names.filter(is_source).flat_map(endings_of).collect();
        let mut sources = Self {
            includes: BTreeMap::new(),
            after_oldest_libc: None,
            has_kernels: checkout.has_ending(&CUDA_ENDINGS),
        };
        let files = checkout.own_files().filter(is_source).filter(|path| !file_name(path).contains("test"));
        for (path, script) in files.take(MAX_FILES).filter_map(|path| Some((path, checkout.read(path)?))) {
            if sources.after_oldest_libc.is_none() {
                sources.after_oldest_libc =
                    AFTER_OLDEST_LIBC.find(&script.text).map(|at| script.origin(at.start()));
            }
            for (offset, header, is_plain) in
                includes(&script.text, path.contains(".h") || path.ends_with(".cuh"))
            {
                if !own.contains(header)
                    && sources.includes.get(header).is_none_or(|(was, _)| is_plain && !was)
                {
                    sources.includes.insert(header.to_owned(), (is_plain, script.origin(offset)));
                }
            }
        }
        sources
    }

    /// Whether they have kernels, or call the CUDA toolkit.
    pub fn use_cuda(&self) -> bool {
        self.has_kernels || self.includes.keys().any(|header| is_cuda(header))
    }

    pub fn always_include_cuda(&self) -> bool {
        self.includes.iter().any(|(header, (is_plain, _))| *is_plain && is_cuda(header))
    }

    /// Asks for what no build script names: the compiler's and glibc's versions, and the parts of the CUDA toolkit.
    pub fn ask_for_tools(&self, recipe: &mut Recipe) {
        recipe.versions.extend(self.after_oldest_libc.clone().map(|origin| (NEWER_LIBC.to_owned(), origin)));
        for (header, (is_plain, origin)) in &self.includes {
            if is_cuda(header) {
                recipe.ask(Name::Header(header.clone()), false, origin);
            }
            let later =
                LATER_HEADERS.iter().filter(|(headers, _)| *is_plain && headers.contains(&&header[..]));
            // nvcc 12.4 accepts no later gcc.
            let specs = later
                .flat_map(|(_, specs)| *specs)
                .filter(|spec| !recipe.cuda || spec.starts_with("sysroot"));
            recipe
                .versions
                .extend(specs.map(|spec| ((*spec).to_owned(), origin.clone())).collect::<Vec<_>>());
        }
    }

    /// For a build system that does not look for what it uses.
    pub fn ask_for_headers(&self, recipe: &mut Recipe) {
        for (header, (_, origin)) in self.includes.iter().filter(|(_, (is_plain, _))| *is_plain) {
            recipe.ask(Name::Header(header.clone()), true, origin);
        }
    }
}

fn is_cuda(header: &str) -> bool {
    Name::Header(header.to_owned()).package().is_some_and(|package| package.added == Added::WithCuda)
}

/// `a/b/c.h`, `b/c.h` and `c.h`.
fn endings_of(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.split_once('/')?.1))
}

/// The offset and the header of each `#include`, and whether it is under no `#if` but a header's guard.
fn includes(text: &str, is_header: bool) -> Vec<(usize, &str, bool)> {
    let (mut found, mut offset, mut depth, mut may_be_guard) = (Vec::new(), 0, 0_usize, is_header);
    for line in text.split_inclusive('\n') {
        if let Some(directive) = line.trim_start().strip_prefix('#').map(str::trim_start) {
            if let Some(rest) = directive.strip_prefix("include") {
                found.extend(rest.split(['<', '>', '"']).nth(1).map(|header| (offset, header, depth == 0)));
            } else if directive.starts_with("if") {
                depth += usize::from(!(may_be_guard && directive.starts_with("ifndef")));
            } else if directive.starts_with("endif") {
                depth = depth.saturating_sub(1);
            }
            may_be_guard = false;
        }
        offset += line.len();
    }
    found
}

/// Asks for the compilers and generators of the languages that the project has files in.
pub fn ask_for_languages(checkout: &Checkout, recipe: &mut Recipe, fortran_is_required: bool) {
    let languages: [(&[&str], &str, bool); 5] = [
        (&[".c"], "gcc", true),
        (&[".cc", ".cpp", ".cxx"], "g++", true),
        (&[".y", ".yy", ".ypp"], "bison", false),
        (&[".l", ".ll", ".lpp"], "flex", false),
        (&[".f", ".F", ".f90", ".F90"], "gfortran", fortran_is_required),
    ];
    for (endings, program, required) in languages {
        if let Some(file) =
            checkout.own_files().find(|path| endings.iter().any(|ending| path.ends_with(ending)))
        {
            recipe.ask(
                Name::Program(program.to_owned()),
                required,
                crate::base::printable(&checkout.path(file)),
            );
        }
    }
}
