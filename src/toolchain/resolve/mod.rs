//! From a definition to a lock: each ecosystem's own resolver chooses, and every file is pinned.

mod activation;
mod apt;
mod apt_sources;
mod check;
mod compilers;
mod conda;
pub mod pip;
mod pypi;
mod resolver;
mod scripts;
mod wheel;

use std::path::Path;

pub use conda::Channels;
pub use pip::offered;
use resolver::Resolver;

use super::{image, local_files};
use crate::base::{Document, Result};
use crate::model::lock::Content;
use crate::model::{Definition, ImagePin, Lock, Reference};
use crate::sandbox::RuntimeChoice;
use crate::store::Context;

pub struct Request<'a> {
    pub definition: Definition,
    /// The text that the definition's spans point into.
    pub document: &'a Document,
    /// The canonical folder of that text's file.
    pub dir: &'a Path,
    /// Where the lock will be written. Its folder is canonical.
    pub output: &'a Path,
    /// The lock whose pins are kept where they still fit.
    pub previous: Option<&'a Content>,
    /// Run the check even if `previous` passed the same one.
    pub recheck: bool,
    pub channels: &'a Channels,
}

/// Fails if the conda packages cannot be installed together. It downloads none of them.
pub fn check_solvable(cx: &Context, runtime: &RuntimeChoice, request: &Request<'_>) -> Result<()> {
    let Request { document, output, previous, channels, .. } = *request;
    let resolver = Resolver { cx, runtime, document, output, previous };
    conda::solve(&resolver, channels, &Content::new(request.definition.clone())).map(drop)
}

pub fn toolchain(cx: &Context, runtime: &RuntimeChoice, request: Request<'_>) -> Result<Lock> {
    let Request { definition, document, dir, output, previous, recheck, channels } = request;
    let resolver = Resolver { cx, runtime, document, output, previous };
    let mut moved = definition.clone();
    moved.move_paths(dir, output.parent().unwrap_or(dir));
    let mut content = Content::new(moved);
    content.source = scripts::pin_sources(&resolver, &definition, &content, dir)?;
    content.image = pin_image(&resolver, &definition, dir)?;
    content.conda = conda::solve(&resolver, channels, &content)?;
    content.compilers = previous.map_or_else(|| compilers::table(&content), |old| old.compilers.clone());
    let same_packages = previous.filter(|old| old.conda == content.conda);
    content.activation_files = same_packages.map(|old| old.activation_files.clone()).unwrap_or_default();
    content.apt = apt::resolve(&resolver, &content)?;
    pypi::resolve(&resolver, &mut content, recheck)?;

    let same_files =
        previous.filter(|old| old.checked && old.before_script(0).files_id() == content.files_id());
    // Like the variables, this table is a pin that holds for as long as the packages stay the same.
    if same_files.is_none() {
        content.compilers = compilers::table(&content);
    }
    if cx.offline && same_files.is_none() && is_only_an_uncached_image(cx, &content) {
        cx.events.notice("the image is not in the cache, so the lock records that its check has not run");
        return resolver.lock(content);
    }
    // Scripts add `/usr/local` to the variables. In an edited lock, only the pins show whether it had any.
    let has_none = definition.run.is_empty();
    content.activation = match same_files {
        Some(old) if old.run.is_empty() == has_none && old.definition.run.is_empty() == has_none => {
            old.activation.clone()
        }
        _ => activation::capture(&resolver, &mut content)?,
    };
    if previous.is_some_and(|old| old.activation.contains_key("CFLAGS")) && same_files.is_none() {
        cx.events.notice(
            "the lock no longer sets conda's CFLAGS, such as -O2: a build that wants them must set them",
        );
    }
    scripts::pin_layers(&resolver, &mut content)?;
    let has_passed = same_files.filter(|old| !recheck && old.run == content.run).is_some_and(|old| {
        old.definition.env == content.definition.env && old.definition.check == content.definition.check
    });
    if !has_passed {
        check::run(&resolver, &resolver.lock(content.clone())?)?;
    }
    content.checked = true;
    resolver.lock(content)
}

/// Whether the toolchain is a registry's image that is not in the store, with no conda packages or scripts.
fn is_only_an_uncached_image(cx: &Context, content: &Content) -> bool {
    let is_cached =
        |pin| image::blobs(cx, pin).is_ok_and(|blobs| blobs.iter().all(|&blob| cx.store.has(blob)));
    let remote = content.image.as_ref().filter(|pin| matches!(pin.reference, Reference::Registry(_)));
    content.conda.is_empty() && content.definition.run.is_empty() && remote.is_some_and(|pin| !is_cached(pin))
}

/// The path of a local image starts from `dir` in `definition`, and from the lock's folder in the pin.
fn pin_image(resolver: &Resolver<'_>, definition: &Definition, dir: &Path) -> Result<Option<ImagePin>> {
    let Some(text) = &definition.image else { return Ok(None) };
    let asked: Reference = text.get_ref().parse()?;
    let reference = asked.clone().moved(dir, resolver.output.parent().unwrap_or(dir));
    let old = resolver.previous.and_then(|old| old.image.clone()).filter(|old| old.reference == reference);
    let pin = match old.map(|old| ImagePin { reference: asked.clone(), ..old }) {
        Some(old) if local_files::changed_image(resolver.cx, &old, dir).is_none() => old,
        _ => image::resolve(resolver.cx, asked, dir).map_err(|error| error.at(resolver.place(text)))?,
    };
    Ok(Some(ImagePin { reference, ..pin }))
}
