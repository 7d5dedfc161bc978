//! From a definition to a lock: each ecosystem's own resolver chooses, and every file is pinned.

mod activation;
mod apt;
mod check;
mod conda;
mod pypi;

use std::path::Path;

use toml::Spanned;

use super::image;
use crate::base::{Document, Error, Result};
use crate::model::image_ref::Reference;
use crate::model::lock::Content;
use crate::model::{Definition, Lock};
use crate::sandbox::RuntimeChoice;
use crate::store::Context;

pub struct Request<'a> {
    pub definition: Definition,
    /// The text that the definition's spans point into.
    pub document: &'a Document,
    /// The canonical folder of that text's file.
    pub dir: &'a Path,
    /// Where the lock will lie, in a canonical folder.
    pub output: &'a Path,
    /// The lock whose pins are kept where they still fit.
    pub previous: Option<&'a Content>,
    /// Run the check even if `previous` passed the same one.
    pub recheck: bool,
}

/// What the steps of locking share.
struct Locker<'a> {
    cx: &'a Context,
    runtime: &'a RuntimeChoice,
    document: &'a Document,
    output: &'a Path,
    previous: Option<&'a Content>,
}

pub fn toolchain(cx: &Context, runtime: &RuntimeChoice, request: Request<'_>) -> Result<Lock> {
    let Request { definition, document, dir, output, previous, recheck } = request;
    let locker = Locker { cx, runtime, document, output, previous };
    let mut content = Content::new(definition);
    locker.pin_image(&mut content, dir)?;
    content.conda = conda::solve(&locker, &content)?;
    content.apt = apt::resolve(&locker, &content)?;
    content.pypi = pypi::resolve(&locker, &content)?;

    let same_files = previous.filter(|old| old.checked && old.files_id() == content.files_id());
    if cx.offline && same_files.is_none() && is_bare_digest(cx, &content) {
        cx.events.notice("the image is not in the cache, so the lock records that its check has not run");
        return locker.lock(content);
    }
    content.activation = match same_files {
        Some(old) => old.activation.clone(),
        None => activation::capture(&locker, &content)?,
    };
    let proven = same_files.filter(|_| !recheck).is_some_and(|old| {
        old.definition.env == content.definition.env && old.definition.check == content.definition.check
    });
    if !proven {
        check::run(&locker, &locker.lock(content.clone())?)?;
    }
    content.checked = true;
    locker.lock(content)
}

/// Whether all that is known of the toolchain is the digest of an image that is not here.
fn is_bare_digest(cx: &Context, content: &Content) -> bool {
    let is_cached =
        |pin| image::blobs(cx, pin).is_ok_and(|blobs| blobs.iter().all(|&blob| cx.store.has(blob)));
    let remote = content.image.as_ref().filter(|pin| matches!(pin.reference, Reference::Registry(_)));
    content.conda.is_empty() && remote.is_some_and(|pin| !is_cached(pin))
}

impl Locker<'_> {
    fn lock(&self, content: Content) -> Result<Lock> {
        Lock::new(self.output, content)
    }

    /// Also rewrites a local image's path, so that it starts from the lock's folder.
    fn pin_image(&self, content: &mut Content, dir: &Path) -> Result<()> {
        let Some(text) = &mut content.definition.image else { return Ok(()) };
        let asked: Reference = text.get_ref().parse()?;
        let reference = asked.clone().moved(dir, self.output.parent().unwrap_or(dir));
        let kept = self.previous.and_then(|old| old.image.clone()).filter(|pin| pin.reference == reference);
        let at_image = |error: Error| error.at(self.document.place(text.span()));
        let mut pin =
            kept.map_or_else(|| image::resolve(self.cx, text.get_ref(), dir).map_err(at_image), Ok)?;
        if reference != asked {
            *text = Spanned::new(text.span(), reference.to_string());
        }
        pin.reference = reference;
        content.image = Some(pin);
        Ok(())
    }

    /// The previous lock, if `same` holds of it and it still shows what its pins were chosen for.
    fn unchanged(&self, same: impl Fn(&Content) -> bool) -> Option<&Content> {
        self.previous.filter(|old| old.request == old.definition.request() && same(old))
    }

    fn need_network(&self, to: &str) -> Result<()> {
        if self.cx.offline {
            return Err(
                Error::machine(format!("cannot {to} under --offline")).hint("run it without --offline")
            );
        }
        Ok(())
    }
}
