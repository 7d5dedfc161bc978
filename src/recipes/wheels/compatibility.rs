//! Which Pythons, platforms, CUDAs, compilers and torches go together.

use super::axes::{Series, Variant, WINDOWS, X86_64, series};
use crate::base::Result;
use crate::model::definition::pypi_name;
use crate::model::wheels::Wheels;
use crate::recipes::packages::spec_name;
use crate::recipes::recipe::Recipe;

/// From each CUDA on: the newest gcc that its nvcc accepts.
const NEWEST_GCC: [(Series, u32); 4] = [((12, 0), 12), ((12, 4), 13), ((12, 8), 14), ((13, 0), 15)];
/// From each CUDA on: the oldest compute capability that it compiles for.
const OLDEST_ARCHITECTURE: [(Series, Series); 2] = [((12, 0), (5, 0)), ((13, 0), (7, 5))];
/// The compute capabilities after 9.0, each with the first CUDA that knows it.
const LATE_ARCHITECTURES: [(Series, Series); 6] = [
    ((10, 0), (12, 8)),
    ((10, 1), (12, 8)),
    ((10, 3), (12, 9)),
    ((11, 0), (13, 0)),
    ((12, 0), (12, 8)),
    ((12, 1), (12, 9)),
];
/// From each torch on: the major version of the CUDA that its wheels on pip's own index are built with.
const TORCH_CUDA: [(Series, u32); 3] = [((0, 0), 11), ((2, 1), 12), ((2, 11), 13)];
const FIRST_TORCH_WITH_CUDA_13: Series = (2, 9);
/// Each Python 3, with the first torch that has wheels for it.
const FIRST_TORCH: [(u32, Series); 3] = [(12, (2, 2)), (13, (2, 5)), (14, (2, 9))];

fn in_force<T: Copy>(table: &[(Series, T)], version: Series) -> Option<T> {
    table.iter().rfind(|(first, _)| *first <= version).map(|(_, value)| *value)
}

/// Refuses what is known to be impossible. It needs no download.
pub fn check(variant: &Variant<'_>, wheels: &Wheels, recipe: &Recipe) -> Result<()> {
    let (python, platform) = (variant.python(), variant.platform());
    if let Some(package) = recipe.package.as_ref().filter(|package| !package.allows(python)) {
        let range = package.pythons.as_deref().unwrap_or_default();
        return Err(
            variant.impossible(&["python"], format!("the project requires Python {range}, not {python}"))
        );
    }
    let uses = |project: &str| recipe.pypi.iter().any(|requirement| pypi_name(requirement) == project);
    let lacks = match platform {
        X86_64 => None,
        _ if variant.cuda().is_some() => {
            return Err(variant.impossible(&["platform", "cuda"], format!("there is no CUDA for {platform}")));
        }
        _ if uses("torch") => Some("torch, whose libraries are this machine's"),
        WINDOWS if uses("numpy") => Some("numpy, whose headers describe this machine's types"),
        WINDOWS if recipe.needs("cargo") => Some("Rust"),
        WINDOWS if wheels.libraries.iter().any(|spec| !spec.get_ref().starts_with('!')) => {
            Some("`libraries`")
        }
        _ => None,
    };
    if let Some(what) = lacks {
        return Err(
            variant.impossible(&["platform"], format!("a cross build for {platform} cannot use {what}"))
        );
    }
    if let Some(cuda) = variant.cuda() {
        check_cuda(variant, wheels, cuda)?;
    }
    variant.version_of("torch").map_or(Ok(()), |torch| check_torch(variant, wheels, torch))
}

fn check_cuda(variant: &Variant<'_>, wheels: &Wheels, cuda: &str) -> Result<()> {
    let refuse = |why: String| Err(variant.impossible(&["cuda"], why));
    let Some((gcc, oldest)) =
        in_force(&NEWEST_GCC, series(cuda)).zip(in_force(&OLDEST_ARCHITECTURE, series(cuda)))
    else {
        return refuse(format!("conda-forge has no nvcc {cuda}; its first is 12.0"));
    };
    for spec in wheels.tools.iter().map(toml::Spanned::get_ref) {
        let asked = series(spec[spec_name(spec).len()..].trim_start_matches(['=', '>', ' '])).0;
        if ["gcc_linux-64", "gxx_linux-64"].contains(&spec_name(spec)) && asked > gcc {
            return refuse(format!("nvcc {cuda} accepts gcc up to {gcc}, and `tools` has {spec}"));
        }
    }
    for architecture in wheels.cuda_archs.iter().map(|text| &text.get_ref().0) {
        let late = LATE_ARCHITECTURES.iter().find(|(late, _)| *late == series(architecture));
        if series(architecture) < oldest {
            return refuse(format!("CUDA {cuda} no longer compiles for {architecture}"));
        }
        if let Some((_, (major, minor))) = late.filter(|(_, first)| series(cuda) < *first) {
            return refuse(format!(
                "CUDA {cuda} cannot compile for {architecture}, which needs {major}.{minor}"
            ));
        }
    }
    Ok(())
}

fn check_torch(variant: &Variant<'_>, wheels: &Wheels, torch: &str) -> Result<()> {
    let python = variant.python();
    if FIRST_TORCH.iter().any(|&(minor, first)| series(python).1 >= minor && series(torch) < first) {
        return Err(variant
            .impossible(&["python", "torch"], format!("torch {torch} has no wheel for Python {python}")));
    }
    let Some(cuda) = variant.cuda() else { return Ok(()) };
    let refuse = |why: String| variant.impossible(&["cuda", "torch"], why);
    if series(cuda).0 >= 13 && series(torch) < FIRST_TORCH_WITH_CUDA_13 {
        return Err(refuse(format!("CUDA {cuda} needs torch 2.9 or later, not {torch}")));
    }
    let has_index = wheels.index.keys().any(|project| pypi_name(project.get_ref()) == "torch");
    match in_force(&TORCH_CUDA, series(torch)).filter(|major| !has_index && *major != series(cuda).0) {
        Some(major) => {
            Err(refuse(format!("pip's torch {torch} is built with CUDA {major}, and refuses nvcc {cuda}"))
                .hint("or name an index that has the right build, with `index.torch`"))
        }
        None => Ok(()),
    }
}

/// For a project that leaves torch's version open: the limit that keeps it to builds for this CUDA.
pub fn torch_limit(cuda: &str) -> Option<String> {
    let later = TORCH_CUDA.iter().find(|(_, major)| *major > series(cuda).0);
    later.map(|((major, minor), _)| format!("torch<{major}.{minor}"))
}
