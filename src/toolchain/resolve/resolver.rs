//! What the stages of resolving share.

use std::path::Path;

use crate::base::{Document, Error, Place, Result};
use crate::model::Lock;
use crate::model::definition::Text;
use crate::model::lock::Content;
use crate::sandbox::RuntimeChoice;
use crate::store::Context;
use crate::toolchain::assemble::runner::Runner;
use crate::toolchain::assemble::{self, Toolchain};

pub struct Resolver<'a> {
    pub cx: &'a Context,
    pub runtime: &'a RuntimeChoice,
    pub document: &'a Document,
    pub output: &'a Path,
    pub previous: Option<&'a Content>,
}

impl Resolver<'_> {
    pub fn lock(&self, content: Content) -> Result<Lock> {
        Lock::new(self.output, content)
    }

    /// Assembles `content` without the definition's `[env]`, whose values may not be expandable yet.
    pub fn prepare_without_env(&self, content: &Content) -> Result<Toolchain> {
        let mut content = content.clone();
        content.definition.env.clear();
        assemble::prepare(self.cx, &self.lock(content)?, self.runtime)
    }

    pub fn runner(&self, toolchain: Toolchain) -> Runner<'_> {
        Runner::read_only(self.cx, self.runtime, toolchain.id, toolchain.dir, toolchain.env)
    }

    /// Where `text` stands in the definition.
    pub fn place(&self, text: &Text) -> Place {
        self.document.place(text.span())
    }

    /// The previous lock, if `same` holds of it and its definition was not edited after it was resolved.
    pub fn unchanged(&self, same: impl Fn(&Content) -> bool) -> Option<&Content> {
        self.previous.filter(|old| old.request == old.definition.request() && same(old))
    }

    pub fn need_network(&self, to: &str) -> Result<()> {
        if self.cx.offline {
            return Err(
                Error::machine(format!("cannot {to} under --offline")).hint("run it without --offline")
            );
        }
        Ok(())
    }
}
