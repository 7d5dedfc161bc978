//! The table that `init` writes.

use crate::fixture::Project;

/// What `init` says, and the table.
fn written(files: &[(&str, &str)]) -> (String, String) {
    let project = Project::empty();
    files.iter().for_each(|(name, text)| _ = project.write(name, text));
    let said = project.hermetic(&["init"]).succeeds().says("next: hermetic lock").stderr;
    project.hermetic(&["build"]).exits(2).says("is not locked yet").says("run `hermetic lock`");
    (said, project.read("hermetic.toml").split_once("[wheels]\n").unwrap().1.to_owned())
}

#[apply(test!)]
fn the_table_has_the_projects_python_folder_and_cuda() {
    assert_eq!(written(&[("setup.py", "")]).1, "python = [\"3.12\"]\n");
    let old = written(&[("python/setup.py", "setup(python_requires='<3.11')")]).1;
    assert_eq!(old, "python = [\"3.10\"]\nfolder = \"python\"\n");

    let settings = "[build-system]\nrequires = ['maturin']\n[tool.maturin]\nfeatures = ['pyo3/abi3-py39']\n";
    assert_eq!(written(&[("pyproject.toml", settings), ("Cargo.toml", "")]).1, "python = [\"3.12-abi3\"]\n");

    let (_, plain) = written(&[("setup.py", "nvcc"), ("a.cu", "#include <cublas_v2.h>\n")]);
    assert!(
        plain.contains("cuda = [\"12.8\"]\n") && plain.contains("exclude-libs = [\"libcublas*\"]"),
        "{plain}"
    );
    let (said, torch) = written(&[("setup.py", "import torch\nCUDAExtension()"), ("a.cu", "")]);
    assert!(
        torch.contains("requires = { torch = [\"2.8\"] }") && said.contains("is for torch 2.8"),
        "{said}"
    );
}

#[apply(test!)]
fn cibuildwheels_settings_are_read_and_the_rest_is_named() {
    let settings = r#"
[project]
requires-python = ">=3.10"
name = "demo"
optional-dependencies = { test = ["demo[fast]"], fast = ["numpy"] }
[dependency-groups]
base = ["six"]
test = ["pytest>=8", { include-group = "base" }]
[tool.cibuildwheel]
build = "cp3{9,10,11,12}-*"
skip = ["cp311-*", "*-musllinux*"]
test-command = "pytest {project}/tests -k '{{a}}'"
test-extras = ["test"]
test-groups = ["test"]
environment = { WITH_SPEEDUPS = "1", CFLAGS = "$CFLAGS -O3" }
config-settings = { setup-args = ["-Da=1", "-Db=2"] }
before-all = "yum install -y zlib-devel"
[tool.cibuildwheel.linux]
archs = ["x86_64", "aarch64", "s390x"]
repair-wheel-command = "auditwheel repair --exclude libfoo.so.1 -w {dest_dir} {wheel}"
[tool.cibuildwheel.macos]
archs = ["arm64"]
"#;
    let (said, table) = written(&[("pyproject.toml", settings), ("setup.py", "")]);
    let expected = r#"python = ["3.10", "3.12"]
platforms = ["manylinux_2_28_x86_64", "manylinux_2_28_aarch64"]
test = "pytest /src/tests -k '{{'{{'}}a}}'"
test-requires = ["pytest>=8", "six", "numpy"]
env = { WITH_SPEEDUPS = "1" }
config-settings = ["setup-args=-Da=1", "setup-args=-Db=2"]
exclude-libs = ["libfoo.so.1"]
"#;
    assert_eq!(table, expected);
    assert!(said.contains("left out: archs s390x, before-all, environment CFLAGS, macos\n"), "{said}");
    let saved = format!("\u{feff}{}", settings.replace('\n', "\r\n"));
    assert_eq!(written(&[("pyproject.toml", &saved), ("setup.py", "")]), (said, table));
}
