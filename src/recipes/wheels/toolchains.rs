//! The definitions of the toolchains that build, repair and test the wheels.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::Spanned;

use super::axes::{AARCH64, Variant, WINDOWS, X86_64, series};
use super::compatibility;
use super::steps::{self, TOOLS};
use crate::base::{Digest, Document, Error, Result};
use crate::model::definition::{Text, check_index, check_no_login, check_pypi, conda_spec, pypi_name, words};
use crate::model::lock::Content;
use crate::model::manifest::List;
use crate::model::wheels::{Asked, LOCKS_FOLDER, Wheels};
use crate::model::{Definition, Manifest, Plan, shipped_locks};
use crate::recipes::checkout::Checkout;
use crate::recipes::packages::{is_library, spec_name};
use crate::recipes::recipe::Recipe;
use crate::recipes::toolchain::{NEWER_LIBC, Toolchain, text};
use crate::recipes::{cuda, python};

macro_rules! tools {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("tools/", $name)))),*] };
}

const SHELL: [&str; 8] = [NEWER_LIBC, "bash", "coreutils", "diffutils", "findutils", "gawk", "grep", "sed"];
const ARM_LIBC: &str = "sysroot_linux-aarch64=2.28";
/// The newest Rust that conda-forge is known to have both parts of.
const ARM_RUST: [&str; 2] = ["rust=1.94", "rust-std-aarch64-unknown-linux-gnu=1.94"];
/// `pip_for_target.py` reaches into it.
const EMULATED_PIP: &str = "pip>=24.3,<26";

/// A hash of all that the toolchains are made from and that a build can check quickly.
pub fn request(root: &Path, manifest: &Manifest, wheels: &Wheels) -> Result<Digest> {
    let file = root.join(steps::folder(manifest, wheels)?.as_ref().map_or("", |folder| folder.as_str()));
    let file = Some(file.join(python::FILE)).filter(|file| file.is_file());
    let settings = file.map(|file| Document::read(&file)?.parse::<toml::Table>()).transpose()?;
    let requires = settings.as_ref().and_then(|settings| settings.get("build-system")?.get("requires"));
    let lists = [&wheels.pypi, &wheels.libraries, &wheels.tools, &wheels.test_requires];
    let (index, axes) = (BTreeMap::from_iter(&wheels.index), Vec::from_iter(wheels.requires.keys()));
    Ok(Digest::of_json(&(
        requires,
        lists,
        index,
        axes,
        uses_pytest(wheels),
        &wheels.folder,
        &wheels.wine_image,
    )))
}

fn uses_pytest(wheels: &Wheels) -> bool {
    wheels.test.as_ref().is_some_and(|command| command.get_ref().contains("pytest"))
}

/// A toolchain, and the path of its lock from the manifest's folder.
pub struct Wanted {
    pub lock: String,
    pub definition: Definition,
}

/// The table, with what the project's build files say.
pub struct Project<'a> {
    manifest: &'a Manifest,
    wheels: &'a Wheels,
    plan: &'a Plan,
    root: PathBuf,
    /// Without CUDA, and with it.
    recipes: BTreeMap<bool, Recipe>,
}

impl<'a> Project<'a> {
    /// Refuses a variant that is known to be impossible.
    pub fn read(
        checkout: &Checkout,
        manifest: &'a Manifest,
        wheels: &'a Wheels,
        plan: &'a Plan,
    ) -> Result<Self> {
        check_lists(manifest, wheels)?;
        let inner = steps::folder(manifest, wheels)?.map(|folder| checkout.enter(folder.as_str()));
        let (checkout, variants) = (inner.as_ref().unwrap_or(checkout), super::variants(plan));
        if checkout.first_of(&[python::FILE, "setup.py"]).is_none() {
            let message = format!("there is no {} and no setup.py", checkout.path(python::FILE));
            let error = Error::input(message).at(variants[0].job.place.clone());
            return Err(error.hint("if the package is in another folder, name that with `folder`"));
        }
        let added = wheels.requires.keys().chain(&wheels.pypi).map(|text| text.get_ref().clone());
        let (added, mut recipes) = (Vec::from_iter(added), BTreeMap::new());
        for has_cuda in BTreeSet::from_iter(variants.iter().map(|variant| variant.cuda().is_some())) {
            recipes.insert(has_cuda, python::for_wheels(checkout, has_cuda, &added)?);
        }
        let project = Self { manifest, wheels, plan, root: checkout.root().to_owned(), recipes };
        variants
            .iter()
            .try_for_each(|variant| compatibility::check(variant, wheels, project.recipe(variant)))?;
        Ok(project)
    }

    pub fn recipe(&self, variant: &Variant<'_>) -> &Recipe {
        &self.recipes[&variant.cuda().is_some()]
    }

    pub fn recipes(&self) -> impl Iterator<Item = &Recipe> {
        self.recipes.values()
    }

    pub fn repair(&self) -> Wanted {
        let mut definition = Definition::default();
        let python = ["python=3.12", "pip"];
        // Since 0.18, patchelf has broken some libraries.
        add_prefix(
            &mut definition,
            "base",
            SHELL.into_iter().chain(["binutils_impl_linux-64", "patchelf=0.17.2"]),
        );
        add_prefix(&mut definition, "python", python);
        definition.pypi.push(text("auditwheel>=6.8,<7"));
        definition
            .pypi
            .extend(super::variants(self.plan).iter().any(Variant::is_abi3).then(|| text("abi3audit")));
        add_tools(&mut definition, &tools!["job.py", "elf.py", "repair_wheel.py"]);
        Wanted { lock: format!("{LOCKS_FOLDER}repair.lock"), definition }
    }

    pub fn build(&self, variant: &Variant<'_>, asked: &Asked) -> Result<Wanted> {
        let (recipe, platform) = (self.recipe(variant), variant.platform());
        let start = Content::parse(&Document::new("py312", shipped_locks::text("py312")?))?;
        let mut definition = Toolchain::new(recipe, &start, false).into_definition();
        let mut base = Vec::from_iter(words(&definition.conda[0]).into_iter().map(str::to_owned));
        put(&mut base, NEWER_LIBC);
        if let Some(version) = variant.cuda() {
            put(&mut base, &format!("cuda-nvcc={version}"));
            put(&mut base, &format!("cuda-version={version}"));
            definition.links.extend(cuda::LINKS.map(|(path, target)| (text(path), text(target))));
            definition.env.insert(text("CUDA_HOME"), text(cuda::HOME));
        }
        if platform == AARCH64 && recipe.needs("cargo") {
            ARM_RUST.iter().for_each(|spec| put(&mut base, spec));
        }
        let mut libraries = Vec::from_iter(base.extract_if(.., |spec| is_library(spec)));
        for spec in self.wheels.libraries.iter().chain(&self.wheels.tools).map(Spanned::get_ref) {
            let name = spec_name(spec.trim_start_matches('!'));
            [&mut base, &mut libraries]
                .into_iter()
                .for_each(|list| list.retain(|old| spec_name(old) != name));
        }
        base.extend(wanted(&self.wheels.tools));
        libraries.extend(wanted(&self.wheels.libraries));

        definition.conda.clear();
        match platform {
            X86_64 => base.append(&mut libraries),
            AARCH64 => {
                let compilers = ["gcc_impl_linux-aarch64=14", "gxx_impl_linux-aarch64=14", ARM_LIBC];
                add_prefix(&mut definition, "cross", compilers);
            }
            _ => {
                libraries.clear();
                add_prefix(&mut definition, "cross", ["gcc_impl_win-64=14", "gxx_impl_win-64=14"]);
            }
        }
        add_target(&mut definition, variant, libraries);
        add_prefix(&mut definition, "base", base);
        add_prefix(&mut definition, "python", [&python_spec(variant), "pip"]);

        let open_torch = variant.cuda().filter(|_| variant.version_of("torch").is_none());
        let uses_torch = recipe.pypi.iter().any(|requirement| pypi_name(requirement) == "torch");
        let has_index = self.wheels.index.keys().any(|project| pypi_name(project.get_ref()) == "torch");
        let limit = open_torch.filter(|_| uses_torch && !has_index).and_then(compatibility::torch_limit);
        let requirements = recipe.pypi.iter().chain(&asked.build).cloned().chain(limit);
        self.add_requirements(&mut definition, variant, requirements.chain(["build".to_owned()]))?;
        definition.check = None;
        definition.env.extend(recipe.env.iter().map(|(name, value)| (text(name), text(value))));
        add_tools(
            &mut definition,
            &tools![
                "job.py",
                "elf.py",
                "old_runtime.py",
                "compilers.py",
                "cross.py",
                "libraries.py",
                "build_wheel.py"
            ],
        );
        let package = recipe.package.as_ref().expect("it is a Python project's recipe");
        let found = serde_json::json!({ "cmake": package.cmake_options, "settings": package.settings });
        add_tools(&mut definition, &[("project.json", &format!("{found}\n"))]);
        Ok(Wanted { lock: format!("{LOCKS_FOLDER}build-{}.lock", variant.name()), definition })
    }

    /// It has no compiler. `None` if the table has no test.
    pub fn test(&self, variant: &Variant<'_>, asked: &Asked) -> Result<Option<Wanted>> {
        if self.wheels.test.is_none() {
            return Ok(None);
        }
        let (mut definition, platform) = (Definition::default(), variant.platform());
        // What a manylinux wheel may expect of the system, short of a desktop's libraries.
        let system = ["libstdcxx", "libzlib", "libexpat"];
        match platform {
            X86_64 => add_prefix(&mut definition, "base", SHELL.into_iter().chain(system)),
            AARCH64 => {
                add_prefix(&mut definition, "cross", [ARM_LIBC, "qemu-execve-aarch64"]);
                add_prefix(&mut definition, "base", SHELL);
                // The emulated loader takes this in place of the sandbox's own list, whose libraries are for x86.
                let preloads = "/opt/cross/aarch64-conda-linux-gnu/sysroot/etc/ld.so.preload";
                definition.files.insert(text(preloads), text(""));
            }
            _ => {
                definition.image = Some(self.wheels.wine_image.clone().unwrap_or_else(|| text("debian:13")));
                definition.move_paths(&self.root, &self.root.join(LOCKS_FOLDER));
                definition.apt = vec![text("wine"), text("wine64")];
            }
        }
        add_target(&mut definition, variant, system.into_iter().filter(|_| platform != WINDOWS));
        let pip = if platform == X86_64 { "pip" } else { EMULATED_PIP };
        add_prefix(&mut definition, "python", [&python_spec(variant), pip]);
        add_tools(&mut definition, &tools!["job.py", "try_wheel.py"]);
        if platform != X86_64 {
            let packages = format!("/opt/python/lib/python{}/site-packages", variant.python());
            let start = format!("import pip_for_target; pip_for_target.pretend('{platform}')\n");
            for (name, content) in
                tools!["pip_for_target.py"].into_iter().chain([("pip_for_target.pth", &*start)])
            {
                definition.files.insert(text(&format!("{packages}/{name}")), text(content));
            }
        }
        let pytest = uses_pytest(self.wheels).then(|| "pytest".to_owned());
        let own = self.wheels.test_requires.iter().map(|text| text.get_ref().clone());
        self.add_requirements(&mut definition, variant, asked.run.iter().cloned().chain(own).chain(pytest))?;
        Ok(Some(Wanted { lock: format!("{LOCKS_FOLDER}test-{}.lock", variant.name()), definition }))
    }

    /// The index that the table names for `project`.
    pub fn index(&self, variant: &Variant<'_>, project: &str) -> Result<Option<Text>> {
        let written =
            self.wheels.index.iter().find(|(name, _)| pypi_name(name.get_ref()) == pypi_name(project));
        let Some((_, written)) = written else { return Ok(None) };
        let address = self.plan.expand(self.manifest, variant.job, written)?;
        check_index(&address).map_err(|error| error.at(self.manifest.document.place(written.span())))?;
        Ok(Some(Spanned::new(written.span(), address)))
    }

    fn add_requirements(
        &self,
        definition: &mut Definition,
        variant: &Variant<'_>,
        requirements: impl Iterator<Item = String>,
    ) -> Result<()> {
        let axes = variant.requires().map(|(project, version)| {
            let is_release = version.chars().all(|c| c.is_ascii_digit() || c == '.');
            format!("{project}=={version}{}", if is_release { ".*" } else { "" })
        });
        definition.pypi.clear();
        for requirement in BTreeSet::from_iter(axes.chain(requirements)) {
            check_pypi(&requirement).map_err(|error| error.at(variant.job.place.clone()))?;
            definition.pypi.push(text(&requirement));
        }
        for project in self.wheels.index.keys().map(Spanned::get_ref) {
            definition.index.extend(self.index(variant, project)?.map(|address| (text(project), address)));
        }
        Ok(())
    }
}

fn check_lists(manifest: &Manifest, wheels: &Wheels) -> Result<()> {
    let at = |text: &Text, error: Error| error.at(manifest.document.place(text.span()));
    for text in wheels.pypi.iter().chain(&wheels.test_requires) {
        check_pypi(text.get_ref()).map_err(|error| at(text, error))?;
    }
    for text in wheels.libraries.iter().chain(&wheels.tools) {
        conda_spec(text.get_ref().trim_start_matches('!')).map_err(|error| at(text, error))?;
    }
    wheels
        .index
        .iter()
        .try_for_each(|(project, address)| check_no_login(project.get_ref(), address.get_ref()))
}

/// The specs of a list that are not exclusions.
fn wanted(list: &List) -> impl Iterator<Item = String> {
    list.iter().map(|spec| spec.get_ref().clone()).filter(|spec| !spec.starts_with('!'))
}

fn put(specs: &mut Vec<String>, spec: &str) {
    specs.retain(|old| spec_name(old) != spec_name(spec));
    specs.push(spec.to_owned());
}

/// From 3.13 on there is also a free-threaded build.
fn python_spec(variant: &Variant<'_>) -> String {
    match series(variant.python()) {
        (major, minor @ 13..) => format!("python={major}.{minor}.*=*_cp{major}{minor}"),
        _ => format!("python={}", variant.python()),
    }
}

fn add_prefix<T: AsRef<str>>(definition: &mut Definition, key: &str, specs: impl IntoIterator<Item = T>) {
    definition.conda.insert(text(key), specs.into_iter().map(|spec| text(spec.as_ref())).collect());
}

/// For a cross build, adds the other platform's Python and `libraries`.
fn add_target<T: Into<String>>(
    definition: &mut Definition,
    variant: &Variant<'_>,
    libraries: impl IntoIterator<Item = T>,
) {
    let subdir = match variant.platform() {
        AARCH64 => "linux-aarch64",
        WINDOWS => "win-64",
        _ => return,
    };
    add_prefix(definition, "target", libraries.into_iter().map(Into::into).chain([python_spec(variant)]));
    definition.foreign.insert(text("target"), text(subdir));
}

fn add_tools(definition: &mut Definition, tools: &[(&str, &str)]) {
    definition
        .files
        .extend(tools.iter().map(|(name, content)| (text(&format!("{TOOLS}/{name}")), text(content))));
}
