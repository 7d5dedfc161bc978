//! Which package has a header, a library, a program or a module. The facts are in `packages.txt`.

use std::fmt;
use std::sync::LazyLock;

/// Something that a build asks its toolchain for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Header(String),
    /// As in `-lNAME`.
    Library(String),
    PkgConfig(String),
    /// As in `find_package(NAME)`.
    CMake(String),
    Program(String),
    /// One of autoconf's.
    Macro(String),
    Crate(String),
    PerlModule(String),
    PythonModule(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Added {
    WhenNamed,
    WhenRequired,
    WithCuda,
}

#[derive(Debug)]
pub struct Package {
    /// Specs; none if conda-forge lacks it.
    pub conda: Vec<&'static str>,
    pub debian: Vec<&'static str>,
    pub added: Added,
    names: Vec<&'static str>,
}

/// The libraries and modules that come with the compiler or the build system.
const BUILT_IN: [&str; 24] = [
    "m",
    "c",
    "dl",
    "rt",
    "pthread",
    "util",
    "resolv",
    "intl",
    "iconv",
    "atomic",
    "gomp",
    "gcc",
    "gcc_s",
    "stdc++",
    "stdc++fs",
    "threads",
    "openmp",
    "backtrace",
    "unixcommands",
    "sh",
    "env",
    "cat",
    "cp",
    "install",
];

/// Python modules whose project on PyPI has another name.
const PYTHON_PROJECTS: [(&str, &str); 16] = [
    ("Crypto", "pycryptodome"),
    ("OpenSSL", "pyopenssl"),
    ("PIL", "pillow"),
    ("attr", "attrs"),
    ("bs4", "beautifulsoup4"),
    ("cv2", "opencv-python-headless"),
    ("dateutil", "python-dateutil"),
    ("distutils", "setuptools"),
    ("elftools", "pyelftools"),
    ("git", "gitpython"),
    ("mesonpy", "meson-python"),
    ("pkg_resources", "setuptools<81"),
    ("poetry", "poetry-core"),
    ("skbuild", "scikit-build"),
    ("sklearn", "scikit-learn"),
    ("yaml", "pyyaml"),
];

static TABLE: LazyLock<Vec<Package>> = LazyLock::new(|| {
    let lines = include_str!("packages.txt").lines();
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(parse).collect()
});

fn parse(line: &'static str) -> Package {
    let added = match line.as_bytes()[0] {
        b'?' => Added::WhenRequired,
        b'!' => Added::WithCuda,
        _ => Added::WhenNamed,
    };
    let mut columns = line.trim_start_matches(['?', '!']).split(" | ");
    let mut words = || columns.next().unwrap_or_default().split(' ').filter(|word| *word != "-").collect();
    Package { conda: words(), debian: words(), names: words(), added }
}

impl Name {
    pub fn text(&self) -> &str {
        let (Self::Header(text)
        | Self::Library(text)
        | Self::PkgConfig(text)
        | Self::CMake(text)
        | Self::Program(text)
        | Self::Macro(text)
        | Self::Crate(text)
        | Self::PerlModule(text)
        | Self::PythonModule(text)) = self;
        text
    }

    pub fn is_built_in(&self) -> bool {
        !matches!(self, Self::PythonModule(_)) && BUILT_IN.contains(&&*self.text().to_ascii_lowercase())
    }

    pub fn package(&self) -> Option<&'static Package> {
        let text = self.text();
        match self {
            Self::Header(_) => look_up(text),
            Self::Library(_) => look_up(&format!("-l{text}")),
            // Meson falls back from one kind to the other, and a project's own `FindNAME.cmake` chooses its name freely.
            Self::PkgConfig(_) | Self::CMake(_) => {
                let lower = text.to_ascii_lowercase();
                let bare = lower.strip_prefix("lib").unwrap_or(&lower);
                [format!("{text}.pc"), format!("{text}.cmake"), format!("{bare}.pc"), format!("lib{bare}.pc")]
                    .into_iter()
                    .chain([format!("-l{bare}")])
                    .find_map(|key| look_up(&key))
            }
            Self::Program(_) => look_up(&format!("bin:{text}")),
            Self::Macro(_) => look_up(&format!("m4:{text}")),
            Self::Crate(_) => look_up(&format!("crate:{text}")),
            Self::PerlModule(_) => look_up(&format!("perl:{text}")),
            Self::PythonModule(_) => None,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Header(_) => "header",
            Self::Library(_) => "library",
            Self::PkgConfig(_) => "pkg-config module",
            Self::CMake(_) => "CMake package",
            Self::Program(_) => "program",
            Self::Macro(_) => "macro",
            Self::Crate(_) => "crate",
            Self::PerlModule(_) => "Perl module",
            Self::PythonModule(_) => "Python module",
        };
        write!(f, "the {kind} `{}`", self.text())
    }
}

/// Whether a build links against the package of this conda spec, and does not run it.
pub fn is_library(spec: &str) -> bool {
    let row = TABLE.iter().find(|row| row.conda.iter().any(|own| spec_name(own) == spec_name(spec)));
    row.is_some_and(|row| !["bin:", "m4:", "perl:"].iter().any(|kind| row.names[0].starts_with(kind)))
}

/// The package with the longest name that fits.
fn look_up(key: &str) -> Option<&'static Package> {
    let fits = |name: &str| match name.strip_suffix('*') {
        Some(start) => key.starts_with(start),
        None if name.ends_with('/') || name.starts_with("m4:") => key.starts_with(name),
        None => key == name || name.ends_with(".cmake") && key.eq_ignore_ascii_case(name),
    };
    let all = TABLE.iter().flat_map(|package| package.names.iter().map(move |name| (name, package)));
    all.filter(|(name, _)| fits(name)).max_by_key(|(name, _)| name.len()).map(|(_, package)| package)
}

/// The requirement that gives a Python module. Most projects are named as their module is.
pub fn python_project(module: &str) -> String {
    let known = PYTHON_PROJECTS.iter().find(|(name, _)| *name == module);
    known.map_or_else(|| module.to_ascii_lowercase().replace('_', "-"), |(_, project)| (*project).to_owned())
}

/// The package that a conda spec or an apt entry names.
pub fn spec_name(spec: &str) -> &str {
    spec.split([' ', '=', '<', '>', '!', '~']).next().unwrap_or(spec)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::model::definition::conda_spec;

    #[test]
    fn every_line_is_whole_and_no_name_stands_twice() {
        let mut seen = HashSet::new();
        for package in TABLE.iter() {
            assert!(
                !package.names.is_empty() && package.conda.len() + package.debian.len() > 0,
                "{package:?}"
            );
            assert!(package.conda.iter().all(|spec| conda_spec(spec).is_ok()), "{package:?}");
            assert!(package.names.iter().all(|name| seen.insert(name)), "{package:?}");
        }
    }

    #[test]
    fn each_kind_of_name_finds_its_package() {
        for (name, expected) in [
            (Name::Header("zlib.h".into()), Some("zlib")),
            (Name::Header("openssl/evp.h".into()), Some("openssl=3")),
            (Name::Header("X11/Xft/Xft.h".into()), Some("xorg-libxft")),
            (Name::Library("boost_regex".into()), Some("libboost-devel")),
            (Name::Library("zz".into()), None),
            (Name::PkgConfig("yaml-0.1".into()), Some("yaml")),
            (Name::CMake("zlib".into()), Some("zlib")),
            (Name::CMake("LibSodium".into()), Some("libsodium")),
            (Name::Program("yacc".into()), Some("bison")),
            (Name::Macro("AX_BOOST_BASE".into()), Some("libboost-devel")),
            (Name::Macro("AX_PTHREAD".into()), Some("autoconf-archive")),
        ] {
            assert_eq!(name.package().map(|package| package.conda[0]), expected, "{name}");
        }
    }
}
