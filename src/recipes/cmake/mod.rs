//! CMake, with Ninja.

mod lists;

pub use lists::{FILE, describe};

use super::checkout::Checkout;
use super::cuda;
use super::description::{Description, publish_linked, tell_switches};
use super::packages::Name;
use super::recipe::{Recipe, arguments};
use super::sources::Sources;
use super::switches::Switches;
use crate::base::Result;

pub fn detect(checkout: &Checkout) -> Result<Option<Recipe>> {
    if !checkout.has(FILE) {
        return Ok(None);
    }
    let sources = Sources::read(checkout);
    let (mut described, chosen) = Description::with_switches(checkout, &sources, describe)?;
    let mut recipe = Recipe::new("a CMake project", "cmake", &["cmake", "ninja", "g++"]);
    if described.uses_cuda(&sources) {
        cuda::add(&mut recipe, Some("cuda12-cmake"));
    }
    let mut options = add_requests(&mut recipe, checkout, &mut described, &chosen);
    sources.ask_for_tools(&mut recipe);

    let gathers = described.leaves_product_uninstalled();
    options.extend(gathers.then(|| "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON".to_owned()));
    recipe
        .line(format!("cmake -S . -B /tmp/build -G Ninja -DCMAKE_BUILD_TYPE=Release{}", arguments(options)));
    recipe.line(r#"cmake --build /tmp/build -j "$JOBS""#);
    if described.installs {
        let root = recipe.output_folder(checkout, "root");
        recipe.line(format!("DESTDIR={root} cmake --install /tmp/build"));
        if described.makes_links {
            recipe.make_links_relative(&root);
        }
    }
    if gathers {
        publish_linked(&mut recipe, checkout, "/tmp/build");
    }
    Ok(Some(recipe))
}

/// Adds what the project asks for to a recipe that runs CMake, and gives the options for that.
pub fn add_requests(
    recipe: &mut Recipe,
    checkout: &Checkout,
    described: &mut Description,
    chosen: &Switches,
) -> Vec<String> {
    described.ask_in(recipe, checkout);
    tell_switches(recipe, described, chosen);
    recipe.dependencies.extend(described.fetches.then(|| checkout.path(FILE)));
    let mut options = Vec::from_iter(
        chosen.iter().map(|(name, &on)| format!("-D{name}={}", if on { "ON" } else { "OFF" })),
    );
    // CMake's old module would call nvcc through a symlink, and nvcc then cannot find its own parts.
    if recipe.cuda && recipe.requests.iter().any(|request| request.name == Name::CMake("CUDA".to_owned())) {
        options.push(format!("-DCUDA_NVCC_EXECUTABLE={}", cuda::NVCC));
    }
    if recipe.cuda && described.asks_for_own_gpu {
        options.push(format!("-DCMAKE_CUDA_ARCHITECTURES={}", cuda::CMAKE_ARCHITECTURES));
        recipe.guess(format!(
            "a step has no GPU to ask, so CUDA code is built for {}",
            cuda::CMAKE_ARCHITECTURES
        ));
    }
    options
}
