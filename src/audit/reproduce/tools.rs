//! The compilers and packers that a file names, and the lines that would put them in a toolchain.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;

/// Each tool's name, and what it leaves in a program. The version is the last group, and a distribution the first of two.
const SIGNS: [(&str, &str); 7] = [
    ("gcc", r"GCC: \((Debian|Ubuntu) (\d[\w.+~-]{1,40})\)"),
    ("gcc", r"GCC: \((?:[^DU)\x00][^)\x00]{0,80})?\) (\d+\.\d+\.\d+)"),
    ("clang", r"clang version (\d+\.\d+\.\d+)"),
    ("rust", r"rustc version (\d+\.\d+\.\d+)"),
    ("go", r"\xff Go buildinf:[\x00-\xff]{18,20}?go(\d+\.\d+(?:\.\d+)?)"),
    ("cuda-nvcc", r"Cuda compilation tools, release (\d+\.\d+)"),
    (CYTHON, r"_cython_(\d+_\d+_\d+)"),
];
const CYTHON: &str = "cython";
const PYTHON: &str = "python";
/// What a wheel calls its generator, and that back end's package. No other name is passed on as advice.
const PACKERS: [(&str, &str); 14] = [
    ("bdist_wheel", "wheel"),
    ("flit", "flit_core"),
    ("hatchling", "hatchling"),
    ("maturin", "maturin"),
    ("meson", "meson-python"),
    ("pdm-backend", "pdm-backend"),
    ("pdm-pep517", "pdm-pep517"),
    ("poetry", "poetry-core"),
    ("poetry-core", "poetry-core"),
    ("py-build-cmake", "py-build-cmake"),
    ("scikit-build-core", "scikit-build-core"),
    ("setuptools", "setuptools"),
    ("skbuild", "scikit-build"),
    ("uv", "uv_build"),
];

pub fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).build().expect("the pattern is valid")
}

static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| SIGNS.map(|(_, sign)| pattern(sign)));
static GENERATOR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^Generator: (\w[\w.-]{0,40}) \(?(\d[\w.]{0,40})"));
static PYTHON_TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^Tag: cp(\d)(\d\d?)-(abi3)?"));

#[derive(Clone, PartialEq)]
struct Version {
    number: String,
    from: Registry,
}

#[derive(Clone, PartialEq)]
enum Registry {
    Conda,
    Pypi,
    /// With the distribution's name.
    Apt(String),
}

/// By name. A program's start files may come from an older compiler, so the newest version stands.
#[derive(Default)]
pub struct Tools(BTreeMap<String, Version>);

/// A line for the toolchain, and the tools that it is for.
#[derive(Serialize)]
pub struct Closer {
    pub tools: Vec<OtherTool>,
    pub line: String,
    pub place: String,
}

/// A tool of which the two builds have other versions.
#[derive(Serialize)]
pub struct OtherTool {
    pub name: String,
    pub theirs: String,
    pub ours: Option<String>,
}

impl Tools {
    /// Reads a part of the member `name`.
    pub fn read(&mut self, name: &str, bytes: &[u8]) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if name.ends_with(".dist-info/WHEEL") {
            if let Some(found) = GENERATOR.captures(bytes)
                && let Some((_, package)) = PACKERS.iter().find(|(called, _)| called.as_bytes() == &found[1])
            {
                self.add(package, Version { number: text(&found[2]), from: Registry::Pypi });
            }
            if let Some(found) = PYTHON_TAG.captures(bytes) {
                let number = format!(
                    "{}.{}{}",
                    text(&found[1]),
                    text(&found[2]),
                    found.get(3).map_or("", |_| "-abi3")
                );
                self.add(PYTHON, Version { number, from: Registry::Conda });
            }
        }
        // Source and documents may quote any version.
        if !bytes.contains(&0) && !name.ends_with("(declarations)") {
            return;
        }
        for ((tool, _), sign) in SIGNS.iter().zip(&*PATTERNS) {
            for found in sign.captures_iter(bytes) {
                let from = match found.len() {
                    3 => Registry::Apt(text(&found[1])),
                    _ if *tool == CYTHON => Registry::Pypi,
                    _ => Registry::Conda,
                };
                self.add(tool, Version { number: text(&found[found.len() - 1]).replace('_', "."), from });
            }
        }
    }

    fn add(&mut self, name: &str, version: Version) {
        let numbers = |version: &Version| {
            Vec::from_iter(version.number.split(['.', '-']).map(|part| part.parse::<u64>().ok()))
        };
        if self.0.get(name).is_none_or(|old| numbers(old) < numbers(&version)) {
            self.0.insert(name.to_owned(), version);
        }
    }

    /// The lines that would give a toolchain these tools in place of `ours`. `definition` is its file; `None` under `[wheels]`.
    pub fn closer(&self, ours: &Self, definition: Option<&str>) -> Vec<Closer> {
        let mut lines: BTreeMap<(&str, String), (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (tool, Version { number, from }) in &self.0 {
            let own = ours.0.get(tool).map(|own| own.number.clone());
            if own.as_ref() == Some(number) {
                continue;
            }
            let series = number.split('.').next().unwrap_or_default();
            // A gcc that does not end in 0 is a distribution's own.
            let gcc = if *from == Registry::Conda && number.ends_with(".0") { number } else { series };
            let packages = match &tool[..] {
                "gcc" => vec![format!("gcc_linux-64={gcc}"), format!("gxx_linux-64={gcc}")],
                _ => vec![format!("{tool}={}", number.trim_end_matches("-abi3"))],
            };
            let place = definition
                .map_or("under [wheels] in hermetic.toml".to_owned(), |file| format!("at the top of {file}"));
            let (key, place, specs) = match (from, definition) {
                (Registry::Pypi, _) => ("pypi", place, vec![format!("{tool}=={number}")]),
                (_, None) if tool == PYTHON => (PYTHON, place, vec![number.clone()]),
                (_, None) if tool == "cuda-nvcc" => ("cuda", place, vec![number.clone()]),
                (_, None) => ("tools", place, packages),
                (Registry::Apt(system), Some(_)) => (
                    "apt",
                    format!("{place}, with an `image` of {system} that has it"),
                    vec![format!("gcc-{series}={number}")],
                ),
                // The last prefix comes first on PATH.
                (Registry::Conda, Some(file)) => {
                    ("closer", format!("last under [conda] in {file}"), packages)
                }
            };
            let (tools, all) = lines.entry((key, place)).or_default();
            tools.push(OtherTool { name: tool.clone(), theirs: number.clone(), ours: own });
            all.extend(specs);
        }
        let closer = |((key, place), (tools, specs)): (_, (_, Vec<String>))| Closer {
            tools,
            line: format!("{key} = {}", toml::Value::from(specs)),
            place,
        };
        lines.into_iter().map(closer).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_gets_its_line_unless_both_sides_have_it() {
        let (mut theirs, mut ours) = (Tools::default(), Tools::default());
        theirs.read("a.dist-info/WHEEL", b"Generator: bdist_wheel (0.41.2)\nTag: cp311-abi3-linux_x86_64\n");
        theirs.read(
            ".comment",
            b"GCC: (GNU) 10.2.1 20210130\0GCC: (GNU) 4.8.5\0rustc version 1.75.0 (82e1608df)\0",
        );
        theirs.read("b.dist-info/WHEEL", b"Generator: stranger 1.0\n");
        theirs.read(".rodata", b"_cython_3_0_11\0");
        theirs.read("README", b"clang version 3.0.0");
        ours.read(".comment", b"rustc version 1.75.0\0GCC: (Debian 12.2.0-14) 12.2.0\0");
        let lines =
            |a: &Tools, b, file| Vec::from_iter(a.closer(b, file).into_iter().map(|closer| closer.line));
        let packer = r#"pypi = ["cython==3.0.11", "wheel==0.41.2"]"#;
        let gcc = r#"tools = ["gcc_linux-64=10", "gxx_linux-64=10"]"#;
        assert_eq!(lines(&theirs, &ours, None), [packer, r#"python = ["3.11-abi3"]"#, gcc]);
        assert_eq!(lines(&ours, &theirs, Some("t.toml")), [r#"apt = ["gcc-12=12.2.0-14"]"#]);
    }
}
