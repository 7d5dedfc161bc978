//! Meson.

mod script;

pub use script::{FILE, describe};

use super::checkout::Checkout;
use super::description::{Description, publish_linked, tell_switches};
use super::recipe::{Recipe, arguments};
use super::sources::Sources;
use super::switches::Switches;
use super::{cargo, cuda};
use crate::base::Result;

pub fn detect(checkout: &Checkout) -> Result<Option<Recipe>> {
    if !checkout.has(FILE) {
        return Ok(None);
    }
    let sources = Sources::read(checkout);
    let (mut described, chosen) = Description::with_switches(checkout, &sources, describe)?;
    let mut recipe = Recipe::new("a Meson project", "gcc12", &["meson", "ninja", "pkg-config", "g++"]);
    if described.uses_cuda(&sources) {
        cuda::add(&mut recipe, None);
        cuda::add_home(&mut recipe, "CUDA_PATH");
    }
    let options = add_requests(&mut recipe, checkout, &mut described, &chosen);
    sources.ask_for_tools(&mut recipe);
    cargo::add_if_called(&mut recipe, checkout)?;

    recipe.prefer_usual_paths();
    recipe.line(format!("meson setup /tmp/build --buildtype release --libdir lib{}", arguments(options)));
    recipe.line(r#"ninja -C /tmp/build -j "$JOBS""#);
    if described.installs {
        let root = recipe.output_folder(checkout, "root");
        recipe.line(format!("meson install -C /tmp/build --no-rebuild --destdir {root}"));
        if described.makes_links {
            recipe.make_links_relative(&root);
        }
    }
    if described.leaves_product_uninstalled() {
        publish_linked(&mut recipe, checkout, "/tmp/build");
    }
    Ok(Some(recipe))
}

/// Adds what the project asks for to a recipe that runs Meson, and gives the options for that.
pub fn add_requests(
    recipe: &mut Recipe,
    checkout: &Checkout,
    described: &mut Description,
    chosen: &Switches,
) -> Vec<String> {
    described.ask_in(recipe, checkout);
    tell_switches(recipe, described, chosen);
    if checkout.enter("subprojects").files().any(|path| path.ends_with(".wrap") && !path.contains('/')) {
        recipe.dependencies.push(checkout.path("subprojects/*.wrap"));
    }
    let options = script::Options::read(checkout);
    chosen.iter().map(|(name, &on)| options.argument(name, on)).collect()
}
