use std::collections::HashSet;
use std::fs;

use super::*;

const HASH: &str = "sha256:00000000000000000000000000000000000000000000000000000000000000ff";

/// Writes the files, and reads the first.
fn read_files(files: &[(&str, &[u8])]) -> Result<Requirements> {
    let dir = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    read_all(&[dir.path().join(files[0].0)])
}

fn lines(requirements: &[Requirement]) -> String {
    requirements.iter().map(Requirement::line).collect()
}

#[test]
fn a_requirements_file_is_read_as_pip_reads_it() {
    let top = format!(
        "# made by hand \\\n--index-url=https://example.org/simple#x  # ours\n--extra https://example.org/more\n\
         -f wheels --pre\n-rsub/more.txt\n\nRuamel.YAML [a, b] (>= 1, <2) ; os_name == 'posix' \\\n\
         \t--hash={HASH} \\\n    # via nothing\nsix\t# last"
    );
    let files: [(_, &[u8]); 3] = [
        ("a.txt", top.as_bytes()),
        ("sub/more.txt", b"-c 'upper limits.txt'\nidna==3.*  # caf\xe9"),
        ("sub/upper limits.txt", b"six<2"),
    ];
    let read = read_files(&files).unwrap();
    assert_eq!(
        lines(&read.wanted),
        format!("idna==3.*\nRuamel.YAML[a,b]>=1,<2 ; os_name == 'posix' --hash={HASH}\nsix\n")
    );
    assert_eq!(lines(&read.constraints), "six<2\n");
    assert_eq!(read.index.unwrap().text, "https://example.org/simple#x");
    assert_eq!((read.extra_indexes.len(), &read.find_links[0].text[..]), (1, "wheels"));
    assert_eq!(read.options, ["--pre"]);
}

#[test]
fn only_what_is_asked_for_is_in_the_digest() {
    let digest = |bytes: &[u8]| read_files(&[("a.txt", bytes)]).unwrap().digest();
    let utf16 = Vec::from_iter("\u{feff}six==1\r\nidna\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(digest(b"six==1\nidna\n"), digest(b"\xef\xbb\xbf# why\r\nsix \\\r\n == 1\r\n\r\nidna"));
    assert_eq!(digest(b"six==1\nidna\n"), digest(&utf16));
    assert_ne!(digest(b"six==1\nidna\n"), digest(b"six==2\nidna\n"));
    assert_ne!(digest(b"six\n"), digest(b"six\n-i https://example.org/simple"));
}

#[test]
fn each_mistake_points_at_its_line() {
    for (line, message) in [
        ("six=1.0", "is not a requirement"),
        ("six @ https://example.org/six", "cannot be pinned"),
        ("https://example.org/six-1.0-py3-none-any.whl", "cannot be pinned"),
        ("-e git+https://example.org/six.git#egg=six", "cannot be pinned"),
        ("-e ./absent", "is not a folder with"),
        ("-r https://example.org/more.txt", "included from an address"),
        ("-r absent.txt", "cannot read"),
        ("-r a.txt", "includes itself"),
        ("-r", "needs a value"),
        ("--index-urll x", "is not an option"),
        ("six==1 --hash=md5:00", "is not a hash"),
        ("--hash=sha256:00", "belongs to no requirement"),
    ] {
        let error = read_files(&[("a.txt", format!("idna\n{line}\n").as_bytes())]).err().unwrap();
        assert!(error.message.contains(message), "{line}: {error}");
        let place = error.place.unwrap();
        assert_eq!(&place.text[place.span], line);
    }
}

#[test]
fn a_project_stands_for_its_dependencies() {
    let project = b"[project]\nname = 'Demo'\ndependencies = ['six']\n\
        [project.optional-dependencies]\nall = ['demo[fast]']\nFast = ['idna']\ndocs = ['sphinx']";
    let with = |text: &str, project: &[u8]| {
        read_files(&[("ci/a.txt", text.as_bytes()), ("pyproject.toml", project)])
    };
    assert_eq!(lines(&with("-e .[all]", project).unwrap().wanted), "six\nidna\n");
    assert_eq!(lines(&with(".. ; os_name == 'nt'", project).unwrap().wanted), "six ; (os_name == 'nt')\n");
    let dynamic = b"[project]\nname = 'demo'\ndynamic = ['dependencies']";
    assert!(with("-e .", dynamic).err().unwrap().message.contains("does not list its dependencies"));
    assert_eq!(with(&format!("-e .\nsix==1 --hash={HASH}"), dynamic).unwrap().wanted.len(), 1);
}

/// The files for a Python 3.12 on which `holds` tells the true markers.
fn chosen(name: &str, text: &str, scope: Scope, holds: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let graph = read_files(&[(name, text.as_bytes())])?.graphs.remove(0);
    let holding =
        HashSet::from_iter(graph.markers().map(|(marker, _)| marker).filter(|marker| holds(marker)));
    let tags = ["cp312-cp312-manylinux_2_17_x86_64", "py3-none-any"].map(String::from);
    let files =
        graph.select(scope, &holding).into_iter().filter_map(|package| package.file_for(&tags).transpose());
    files.map(|file| Ok(file?.name.clone())).collect()
}

#[test]
fn a_uv_lock_gives_what_one_python_needs() {
    let package = |name: &str, version: u8, rest: &str| {
        format!(
            "[[package]]\nname = '{name}'\nversion = '{version}'\nsource.registry = 'https://example.org'\n\
             sdist.url = 'https://example.org/{name}-{version}.zip'\n{rest}\n"
        )
    };
    let lock = [
        "version = 1\n[[package]]\nname = 'demo'\nsource.editable = '.'\ndependencies = [\n\
         { name = 'fork', version = '1', marker = 'old' }, { name = 'fork', version = '2', marker = 'new' },\n\
         { name = 'web', extra = ['socks'] }, { name = 'cloned', marker = 'old' }]\n\
         optional-dependencies.docs = [{ name = 'docs' }]\ndev-dependencies.dev = [{ name = 'lint' }]\n\
         [[package]]\nname = 'cloned'\nsource.git = 'https://example.org/cloned'\n"
            .to_owned(),
        package("fork", 1, ""),
        package("fork", 2, "dependencies = [{ name = 'web' }]"),
        package("web", 1, "optional-dependencies = { socks = [{ name = 'socks' }], docs = [{ name = 'docs' }] }"),
        package("socks", 1, "dependencies = [{ name = 'fork', version = '2' }]"),
        package("docs", 1, "wheels = [{ url = 'https://example.org/docs-1-cp312-cp312-win32.whl' }]"),
        package(
            "lint",
            1,
            "wheels = [{ url = 'https://example.org/lint-1-py2.py3-none-any.whl' },\n\
             { url = 'https://example.org/lint-1%2Bx-cp312-cp312-manylinux2014_x86_64.manylinux_2_17_x86_64.whl' }]",
        ),
    ]
    .concat();
    let lint = "lint-1+x-cp312-cp312-manylinux2014_x86_64.manylinux_2_17_x86_64.whl";
    let new = |scope| chosen("uv.lock", &lock, scope, |marker| marker == "new").unwrap();
    assert_eq!(new(Scope::Default), ["fork-2.zip", "web-1.zip", "socks-1.zip", lint]);
    assert_eq!(new(Scope::Everything), ["fork-2.zip", "web-1.zip", "socks-1.zip", "docs-1.zip", lint]);
    let error = chosen("uv.lock", &lock, Scope::Default, |marker| marker == "old").unwrap_err();
    assert!(error.message.contains("`cloned` cannot be pinned") && error.place.is_some());
}

#[test]
fn a_pylock_has_default_groups() {
    let package = |(name, marker)| {
        format!(
            "[[packages]]\nname = '{name}'\nmarker = \"{marker}\"\nsdist.url = 'https://example.org/{name}.zip'\n"
        )
    };
    let packages =
        [("a", "'dev' in dependency_groups"), ("b", "'docs' in dependency_groups"), ("c", "'dev' in extras")];
    let lock = format!("lock-version = '1.0'\ndefault-groups = ['dev']\n{}", packages.map(package).concat());
    let files = |lock: &str, scope| chosen("pylock.ci.toml", lock, scope, |marker| marker.contains("!="));
    assert_eq!(files(&lock, Scope::Default).unwrap(), ["a.zip"]);
    assert_eq!(files(&lock, Scope::Everything).unwrap(), ["a.zip", "b.zip", "c.zip"]);
    assert!(files(&lock.replace("1.0", "2.0"), Scope::Default).unwrap_err().message.contains("version 2.0"));
}
