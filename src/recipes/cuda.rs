//! CUDA: what it adds to any recipe, and the recipe for kernels with no build system.

use super::checkout::Checkout;
use super::recipe::Recipe;
use super::sources::Sources;
use crate::base::Result;

/// Where NVIDIA's installer puts the toolkit, and where conda-forge's packages put its parts.
pub const HOME: &str = "/usr/local/cuda";
pub const LINKS: [(&str, &str); 5] = [
    ("/usr/local/cuda/bin", "/opt/base/bin"),
    ("/usr/local/cuda/include", "/opt/base/targets/x86_64-linux/include"),
    ("/usr/local/cuda/lib64", "/opt/base/targets/x86_64-linux/lib"),
    ("/usr/local/cuda/nvvm", "/opt/base/nvvm"),
    ("/usr/local/cuda/targets", "/opt/base/targets"),
];
pub const NVCC: &str = "/opt/base/bin/nvcc";
const HOME_VARIABLES: [&str; 5] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR", "CUDAHOME"];
/// Machine code for Volta, Ampere and Hopper, and PTX for what came later.
pub const CMAKE_ARCHITECTURES: &str = "70-real;80-real;90";
pub const TORCH_ARCHITECTURES: &str = "7.0;8.0;9.0+PTX";

pub fn detect(checkout: &Checkout) -> Result<Option<Recipe>> {
    if !checkout.has_ending(&[".cu"]) {
        return Ok(None);
    }
    let mut recipe = Recipe::new("CUDA sources", "cuda12", &["nvcc"]);
    recipe.cuda = true;
    Sources::read(checkout).ask_for_tools(&mut recipe);
    recipe.line(r#"find . -name '*.cu' -print0 | xargs -0 -P "$JOBS" -I @ nvcc -c @ -o @.o"#);
    recipe.outputs.push("**/*.cu.o".to_owned());
    recipe
        .guess("there is no build system, so each .cu file is compiled to an object, and nothing is linked");
    Ok(Some(recipe))
}

/// Makes the recipe one for CUDA, on the shipped `lock` if its own can be swapped for that.
pub fn add(recipe: &mut Recipe, lock: Option<&'static str>) {
    recipe.cuda = true;
    recipe.what += " with CUDA";
    recipe.lock = lock.unwrap_or(recipe.lock);
    recipe.needs_program("nvcc", "");
}

/// Lays the toolkit out as NVIDIA's installer does, for a `script` that looks for it by path.
pub fn add_home(recipe: &mut Recipe, script: &str) {
    let variables = Vec::from_iter(HOME_VARIABLES.into_iter().filter(|name| script.contains(name)));
    if !variables.is_empty() || script.contains(HOME) || script.contains("lib64") {
        recipe.links.extend(LINKS);
        recipe.env.extend(
            variables.into_iter().chain(["CUDA_HOME"]).map(|name| (name.to_owned(), HOME.to_owned())),
        );
    }
}
