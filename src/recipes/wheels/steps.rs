//! The steps that the table stands for.
//!
//! Their commands and variables are part of every action, and old locks hold old programs: add to them only for a new key.

use std::ops::Range;

use toml::Spanned;

use super::axes::{self, CPU};
use crate::base::{RelPath, Result};
use crate::model::Manifest;
use crate::model::definition::pypi_name;
use crate::model::manifest::{Gpu, Name, Step, Table, Text};
use crate::model::plan;
use crate::model::wheels::{BUILD, LOCKS_FOLDER, REPAIR, SDIST, TEST, Wheels, WheelsPin};
use crate::recipes::recipe::arguments;

pub(super) const TOOLS: &str = "/usr/local/lib/wheels";
/// The driver's libraries, and those that must be the very ones that `import torch` has loaded.
const NEVER_VENDORED: [&str; 7] = [
    "libcuda.so*",
    "libnvidia-*",
    "libtorch.so",
    "libtorch_*",
    "libc10.so",
    "libc10_*",
    "libcaffe2_nvrtc.so",
];
/// For torch and CMake, which would ask the machine's GPU.
const DEFAULT_ARCHITECTURES: [&str; 3] = ["7.5", "8.0", "9.0+PTX"];

/// Adds the table's steps to the manifest. Without `pin`, they serve only to name the jobs and their locks.
pub fn expand(manifest: &mut Manifest, pin: Option<&WheelsPin>) -> Result<()> {
    let Some(table) = manifest.body.wheels.take() else { return Ok(()) };
    let expansion = Expansion { wheels: table.get_ref(), span: table.span(), pin };
    expansion.add_variables(manifest);
    let steps = expansion.steps(manifest)?;
    for (name, step) in steps {
        if let Some((own, _)) = manifest.body.step.get_key_value(name) {
            let error = manifest.error(own.span(), format!("[wheels] has a step `{name}` of its own"));
            return Err(error.hint("give this one another name"));
        }
        manifest.body.step.insert(expansion.text(name), step);
    }
    for path in pin.iter().flat_map(|pin| &pin.dependencies) {
        if manifest.body.dependencies.iter().all(|own| own.get_ref() != path) {
            manifest.body.dependencies.push(expansion.text(path));
        }
    }
    manifest.body.wheels = Some(table);
    Ok(())
}

/// The project's folder, from the manifest's; `None` for that itself.
pub fn folder(manifest: &Manifest, wheels: &Wheels) -> Result<Option<RelPath>> {
    let written = wheels.folder.as_ref().filter(|text| !["", ".", "./"].contains(&&text.get_ref()[..]));
    let parse = |text: &Spanned<String>| {
        RelPath::new(text.get_ref()).map_err(|cause| manifest.error(text.span(), cause.to_string()))
    };
    written.map(parse).transpose()
}

/// Turns the command of a job that builds into one that writes a report of what the back end asks for.
pub fn asking(run: &str, report: &str, has_test: bool) -> String {
    format!("{run} --report=/src/{report}{}", if has_test { " --has-test" } else { "" })
}

struct Expansion<'a> {
    wheels: &'a Wheels,
    span: Range<usize>,
    pin: Option<&'a WheelsPin>,
}

impl Expansion<'_> {
    /// Text that errors show as the table's heading.
    fn text(&self, text: impl Into<String>) -> Spanned<String> {
        Spanned::new(self.span.clone(), text.into())
    }

    /// A variable with a line for each of `texts`, if there are any. In a command, a placeholder's value would not stay text.
    fn lines<'t>(&self, name: &str, texts: impl Iterator<Item = &'t str>) -> Option<(Name, Spanned<Text>)> {
        let text = Vec::from_iter(texts).join("\n");
        (!text.is_empty()).then(|| (self.text(name), Spanned::new(self.span.clone(), Text(text))))
    }

    fn add_variables(&self, manifest: &mut Manifest) {
        for version in self.wheels.cuda.iter().map(|version| &version.get_ref().0) {
            let values = manifest.body.variables.entry(self.text("cuda")).or_default();
            let variables = values.entry(self.text(version)).or_default();
            let tag = version.replace('.', "");
            let local = if version == CPU { tag.clone() } else { format!("cu{tag}") };
            variables.entry(self.text("tag")).or_insert(Text(tag));
            variables.entry(self.text("local")).or_insert(Text(local));
        }
    }

    fn steps(&self, manifest: &Manifest) -> Result<Vec<(&'static str, Step)>> {
        let wheels = self.wheels;
        let matrix = axes::matrix(manifest, wheels, |name| self.text(name))?;
        let variant = Vec::from_iter(matrix.keys().map(|axis| format!("{{{{{axis}}}}}"))).join("-");
        let step = |lock: &str, program: &str, options: String| Step {
            lock: Some(self.text(format!("{LOCKS_FOLDER}{lock}.lock"))),
            matrix: matrix.clone(),
            exclude: wheels.exclude.clone(),
            ..Step::new(self.text(format!("/opt/python/bin/python {TOOLS}/{program}.py{options}")))
        };
        let folder = arguments(folder(manifest, wheels)?.map(|folder| format!("--folder={folder}")));
        let own = wheels.exclude_libs.iter().map(|text| &text.get_ref()[..]);
        let left_out = self.lines("HERMETIC_WHEEL_EXCLUDE", NEVER_VENDORED.into_iter().chain(own));
        let settings = self
            .lines("HERMETIC_WHEEL_SETTINGS", wheels.config_settings.iter().map(|text| &text.get_ref()[..]));
        let from_source = |kind: &str, output: &str| Step {
            outputs: vec![self.text(output)],
            env: self.env(manifest).into_iter().chain(settings.clone()).collect(),
            needs: wheels.needs.clone(),
            stabilize: wheels.stabilize.clone(),
            git: self.pin.is_some_and(|pin| pin.git),
            ..step(&format!("build-{variant}"), "build_wheel", format!(" {kind}{folder}"))
        };

        let mut build = Step { publish: false, ..from_source("wheel", "dist") };
        build.env.extend(left_out.clone());
        let repair = Step {
            needs: vec![self.text(BUILD)],
            inputs: Some(Vec::new()),
            outputs: vec![self.text("*.whl")],
            env: left_out.into_iter().collect(),
            ..step("repair", "repair_wheel", self.local_version())
        };
        // It has the first wheel's values, so that `--only` gives it to one part of a matrix.
        let mut sdist = Step { exclude: Vec::new(), ..from_source("sdist", "dist/*.tar.gz") };
        let first = plan::first_combination(manifest, &self.text(BUILD), &build)?;
        for (axis, values) in &mut sdist.matrix {
            values.retain(|value| value.get_ref().0 == first[axis.get_ref()]);
        }
        let mut steps = vec![(BUILD, build), (REPAIR, repair), (SDIST, sdist)];
        match &wheels.test {
            Some(command) => {
                let command = Spanned::new(command.span(), Text(command.get_ref().clone()));
                let test = Step {
                    needs: vec![self.text(BUILD), self.text(REPAIR)],
                    env: wheels
                        .env
                        .clone()
                        .into_iter()
                        .chain([(self.text("HERMETIC_WHEEL_TEST"), command)])
                        .collect(),
                    gpu: Gpu(wheels.gpu.0.clone()),
                    ..step(&format!("test-{variant}"), "try_wheel", folder)
                };
                steps.push((TEST, test));
            }
            None if wheels.gpu.0.is_empty() && wheels.test_requires.is_empty() => {}
            None => return Err(manifest.error(self.span.clone(), "`gpu` and `test-requires` need `test`")),
        }
        Ok(steps)
    }

    /// The option that names the axes with several values, which a wheel's tags do not tell apart.
    fn local_version(&self) -> String {
        let varying = self.wheels.requires.iter().filter(|(_, versions)| versions.len() > 1);
        let labels =
            varying.map(|(axis, _)| format!("{}{{{{{axis}}}}}", pypi_name(axis.get_ref()).replace('-', "")));
        let cuda = (self.wheels.cuda.len() > 1).then(|| "{{cuda.local}}".to_owned());
        match String::from_iter(cuda.into_iter().chain(labels)) {
            label if label.is_empty() => label,
            label => format!(" --local-version={label}"),
        }
    }

    /// The table's variables, and the architectures in each tool's spelling unless the manifest sets those.
    fn env(&self, manifest: &Manifest) -> Table<Spanned<Text>> {
        let mut env = self.wheels.env.clone();
        if self.wheels.cuda.is_empty() {
            return env;
        }
        let given = Vec::from_iter(self.wheels.cuda_archs.iter().map(|text| &text.get_ref().0[..]));
        let all = if given.is_empty() { &DEFAULT_ARCHITECTURES[..] } else { &given };
        let spelled = |spell: fn(&str, bool) -> String| {
            let number = |text: &str| text.trim_end_matches("+PTX").replace('.', "");
            Vec::from_iter(all.iter().map(|text| spell(&number(text), text.ends_with("+PTX"))))
        };
        let cmake = spelled(|number, has_ptx| format!("{number}{}", if has_ptx { "" } else { "-real" }));
        let mut variables = vec![("TORCH_CUDA_ARCH_LIST", all.join(";")), ("CUDAARCHS", cmake.join(";"))];
        if !given.is_empty() && self.pin.is_some_and(|pin| pin.calls_nvcc) {
            let nvcc = spelled(|number, has_ptx| {
                let option = |kind| format!("-gencode=arch=compute_{number},code={kind}_{number}");
                if has_ptx { format!("{} {}", option("sm"), option("compute")) } else { option("sm") }
            });
            variables.push(("NVCC_APPEND_FLAGS", nvcc.join(" ")));
        }
        for (name, value) in variables.into_iter().filter(|(name, _)| !manifest.body.env.contains_key(*name))
        {
            env.entry(self.text(name)).or_insert(Spanned::new(self.span.clone(), Text(value)));
        }
        env
    }
}
