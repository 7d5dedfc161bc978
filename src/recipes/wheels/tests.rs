use super::toolchains::Project;
use super::{steps, variants};
use crate::base::{Document, Result};
use crate::model::definition::words;
use crate::model::wheels::Asked;
use crate::model::{Definition, Manifest, Plan};
use crate::recipes::Checkout;

fn plan(table: &str) -> Result<(Manifest, Plan)> {
    let mut manifest = Manifest::parse(Document::new("hermetic.toml", &format!("[wheels]\n{table}")))?;
    steps::expand(&mut manifest, None)?;
    Plan::new(&manifest, &[]).map(|plan| (manifest, plan))
}

/// The definitions that build and test the table's first wheel.
fn definitions(table: &str, files: &[(&str, &str)]) -> Result<(Definition, Option<Definition>)> {
    let temp = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(temp.path().join(name), text).unwrap());
    let checkout =
        Checkout::new(temp.path(), files.iter().map(|(name, _)| (*name).to_owned()).collect(), false);
    let (manifest, plan) = plan(table)?;
    let project =
        Project::read(&checkout, &manifest, manifest.body.wheels.as_ref().unwrap().get_ref(), &plan)?;
    let (variant, asked) = (&variants(&plan)[0], Asked::default());
    Ok((
        project.build(variant, &asked)?.definition,
        project.test(variant, &asked)?.map(|test| test.definition),
    ))
}

fn requiring(requirement: &str) -> String {
    format!("[build-system]\nrequires = ['{requirement}']\n")
}

#[test]
fn each_back_end_gets_what_the_project_names() {
    let (lists, script) = ("find_package(ZLIB REQUIRED)\n", "dependency('zlib')\n");
    for (requirement, file, text, packages) in [
        ("scikit-build-core", "CMakeLists.txt", lists, &["cmake=3", "zlib"][..]),
        ("meson-python", "meson.build", script, &["ninja", "zlib", "git"]),
        ("maturin>=1", "Cargo.toml", "[dependencies]\npyo3 = '0.23'\n", &["rust=1.95"]),
        ("hatchling", "Makefile", "", &[]),
        ("cython", "setup.py", "Extension('a', ['a.pyx'], libraries=['yaml'])\n", &["yaml"]),
    ] {
        let files = [("pyproject.toml", &requiring(requirement)[..]), (file, text)];
        let (build, _) = definitions("python = ['3.11']", &files).unwrap();
        let base = words(&build.conda["base"]);
        assert!(packages.iter().all(|package| base.contains(package)), "{base:?}");
        assert!(words(&build.pypi).contains(&requirement));
    }
}

#[test]
fn the_table_adds_and_removes_packages_and_a_cross_build_gets_the_libraries_of_its_platform() {
    let files = [("setup.py", "Extension('a', ['a.c'], libraries=['yaml', 'z'])\n")];
    let table = "python = ['3.13']\nlibraries = ['!yaml', 'libpng']\ntools = ['swig']\ntest = 'pytest'\n";
    let (build, test) = definitions(table, &files).unwrap();
    assert!(words(&build.conda["base"]).ends_with(&["swig", "zlib", "libpng"]), "{build:?}");
    let test = test.unwrap();
    assert_eq!(words(&test.pypi), ["pytest"]);
    assert!(!test.conda.values().flatten().any(|spec| spec.get_ref().contains("gcc")));

    let (build, _) = definitions(&format!("{table}platforms = ['manylinux_2_28_aarch64']"), &files).unwrap();
    assert_eq!(words(&build.conda["target"]), ["zlib", "libpng", "python=3.13.*=*_cp313"]);
    assert_eq!(build.subdir("target"), "linux-aarch64");
}

#[test]
fn an_impossible_combination_is_refused_by_name() {
    let settings = requiring("setuptools") + "[project]\nrequires-python = '>=3.10'\n";
    for (table, message) in [
        (
            "python = ['3.9']",
            "`3.9-manylinux_2_28_x86_64` cannot be built: the project requires Python >=3.10",
        ),
        ("python = ['3.12']\ncuda = ['11.8']", "no nvcc 11.8"),
        ("python = ['3.12']\ncuda = ['12.8']\nplatforms = ['win_amd64']", "no CUDA for win_amd64"),
        (
            "python = ['3.12']\ncuda = ['12.8', '12.6']\ncuda-archs = ['12.0']",
            "-12.6` cannot be built: CUDA 12.6",
        ),
        ("python = ['3.12']\ncuda = ['13.0']\ncuda-archs = ['7.0']", "no longer compiles for 7.0"),
        ("python = ['3.12']\ncuda = ['12.4']\ntools = ['gxx_linux-64=14']", "accepts gcc up to 13"),
        ("python = ['3.12']\ncuda = ['13.0']\nrequires.torch = ['2.8']", "needs torch 2.9 or later"),
        ("python = ['3.12']\ncuda = ['13.0']\nrequires.torch = ['2.9']", "is built with CUDA 12"),
        ("python = ['3.14']\nrequires.torch = ['2.8']", "no wheel for Python 3.14"),
        ("python = ['3.12']\nplatforms = ['win_amd64']\npypi = ['numpy']", "cannot use numpy"),
        ("python = ['3.12']\nindex.a = 'https://me:word@example.org'", "holds a login"),
        ("python = ['3.12']\nindex.a = 'https://example.org/{{cuda.tag}}'", "undefined"),
        ("python = ['3.7']", "a Python from 3.8 on"),
        ("python = ['3.12', '3.12']", "are both named"),
        ("python = ['3.12']\nplatforms = ['linux']", "there is no platform"),
        ("python = ['3.12']\ncuda-archs = ['8.0']", "needs `cuda`"),
        ("python = ['3.12']\nexclude = [{ torch = '2.8' }]", "no axis `torch`"),
        ("python = ['3.12']\ngpu = true", "need `test`"),
        ("python = ['3.12']\nfolder = 'python'", "there is no python/pyproject.toml"),
        ("python = ['3.12']\n[step.sdist]\nrun = ''", "has a step `sdist`"),
        ("", "names no Python"),
    ] {
        let error = definitions(table, &[("pyproject.toml", &settings)]).expect_err(table);
        assert!(error.message.contains(message), "{table}: {error}");
    }
}

#[test]
fn the_axes_reach_the_versions_the_indexes_and_the_architectures() {
    let table = "python = ['3.11', '3.12']\ncuda = ['12.6', '12.8']\ncuda-archs = ['8.0', '9.0+PTX']\n\
        requires = { torch = ['2.8', '2.7'], numpy = ['2.2'] }\nexclude = [{ cuda = '12.6', torch = '2.8' }]\n\
        index = { torch = 'https://${LOGIN}@example.org/whl/cu{{cuda.tag}}' }\ntest = 'pytest tests'\ngpu = true\n";
    let (_, plan) = plan(table).unwrap();
    let job = |name: &str| &plan.jobs[plan.find(name).unwrap()];
    assert_eq!(plan.jobs.len(), 6 * 3 + 1);
    assert_eq!(job("sdist").name.as_str(), "sdist/3.11-manylinux_2_28_x86_64-12.6-2.7-2.2");
    let variant = "3.12-manylinux_2_28_x86_64-12.8-2.8-2.2";
    assert!(job(&format!("wheel-repair/{variant}")).run.ends_with(" --local-version=cu128torch2.8"));
    let build = job(&format!("wheel-build/{variant}"));
    assert_eq!([&build.env["TORCH_CUDA_ARCH_LIST"], &build.env["CUDAARCHS"]], ["8.0;9.0+PTX", "80-real;90"]);
    assert!(build.gpus.is_empty() && !job(&format!("wheel-test/{variant}")).gpus.is_empty());

    let (build, test) = definitions(table, &[("pyproject.toml", &requiring("torch"))]).unwrap();
    for definition in [&build, &test.unwrap()] {
        assert!(words(&definition.pypi).contains(&"torch==2.7.*"));
        assert_eq!(definition.index_of("torch").unwrap().get_ref(), "https://${LOGIN}@example.org/whl/cu126");
    }
    assert!(words(&build.conda["base"]).contains(&"cuda-nvcc=12.6"));
}

#[test]
fn a_wheel_of_an_axis_fits_by_version_python_and_platform() {
    let (_, plan) = plan("python = ['3.12']").unwrap();
    for (file, fits) in [
        ("a-2.1.0+cu128-cp312-cp312-linux_x86_64.whl", true),
        ("a-2.1-1-cp39-abi3-manylinux2014_x86_64.whl", true),
        ("a-2.1-py2.py3-none-any.whl", true),
        ("a-2.10.0-py3-none-any.whl", false),
        ("a-2.1.0-cp311-cp311-linux_x86_64.whl", false),
        ("a-2.1.0-cp312-cp312-win_amd64.whl", false),
        ("a-2.1.0.tar.gz", false),
    ] {
        assert_eq!(variants(&plan)[0].can_install(file, "2.1"), fits, "{file}");
    }
}
