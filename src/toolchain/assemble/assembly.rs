//! The order in which a root is put together: image, apt, conda, links, wheels.

use std::path::{Path, PathBuf};

use super::linker::{Placer, Transfer};
use super::runner::Sandbox;
use super::storage::Shelf;
use super::{ENV_FILE, ROOT, apt, conda, key, pypi, rootfs, system, variables};
use crate::base::{Digest, Result};
use crate::formats::confined::Confined;
use crate::model::definition::link_path;
use crate::model::image_ref::ImagePin;
use crate::model::{Env, Lock};
use crate::sandbox::RuntimeChoice;
use crate::store::{Area, Context, Scratch};
use crate::toolchain::image;

pub(super) struct Assembly<'a> {
    pub cx: &'a Context,
    pub lock: &'a Lock,
    pub runtime: &'a RuntimeChoice,
    pub shelf: Shelf<'a>,
}

/// A private copy of a toolchain, in which a package manager may do as it likes.
pub struct Draft<'a> {
    pub root: Confined,
    pub sandbox: Sandbox<'a>,
    _scratch: Scratch,
}

impl<'a> Draft<'a> {
    pub fn new(cx: &'a Context, lock: &'a Lock, runtime: &'a RuntimeChoice) -> Result<Self> {
        let scratch = cx.store.scratch()?;
        let root = rootfs::create(&scratch.path().join(ROOT))?;
        let env = Assembly::cached(cx, lock, runtime).fill(&root, Transfer::Copy)?;
        Ok(Self { sandbox: Sandbox::draft(cx, runtime, root.path(), env), root, _scratch: scratch })
    }
}

impl<'a> Assembly<'a> {
    pub fn cached(cx: &'a Context, lock: &'a Lock, runtime: &'a RuntimeChoice) -> Self {
        Self { cx, lock, runtime, shelf: Shelf::Cached(&cx.store, Default::default()) }
    }

    /// Makes the root in `folder`, with the variables that come with its files beside it.
    pub fn assemble(&self, folder: &Path) -> Result<()> {
        let root = rootfs::create(&folder.join(ROOT))?;
        let transfer = if self.lock.content().pypi.is_empty() { Transfer::Link } else { Transfer::Copy };
        let env = self.fill(&root, transfer)?;
        rootfs::finish(&root)?;
        rootfs::write_json(&folder.join(ENV_FILE), &env)
    }

    fn fill(&self, root: &Confined, transfer: Transfer) -> Result<Env> {
        let filled = self.fill_unchecked(root, transfer);
        // First, since damage also explains a failure.
        self.shelf.check_used().and(filled)
    }

    fn fill_unchecked(&self, root: &Confined, transfer: Transfer) -> Result<Env> {
        let Self { cx, lock, runtime, .. } = *self;
        let content = lock.content();
        let _task = cx.events.task(format!("assembling {}", lock.name()), None);
        let layer = content.image.as_ref().map(|pin| self.image_layer(pin)).transpose()?;
        let packages = conda::unpack(self)?;

        let placer = Placer::new(&cx.store, transfer)?;
        let mut env = Env::new();
        if let Some(layer) = layer {
            placer.tree(&layer.join(ROOT), root, "/")?;
            env = rootfs::read_json(&layer.join(ENV_FILE))?;
        }
        packages.install(root, &placer)?;
        for (path, target) in &content.definition.links {
            root.symlink(link_path(path.get_ref())?, target.get_ref())?;
        }
        system::furnish(root)?;
        drop(placer);

        let env = variables::of_root(env, content);
        if !content.pypi.is_empty() {
            pypi::install(&Sandbox::draft(cx, runtime, root.path(), env.clone()), root, &content.pypi)?;
        }
        Ok(env)
    }

    /// The image with the lock's apt packages in it, and the image's variables.
    fn image_layer(&self, pin: &ImagePin) -> Result<PathBuf> {
        let Self { cx, lock, runtime, ref shelf } = *self;
        let debs = &lock.content().apt;
        let mut hashes: Vec<String> = debs.iter().map(|deb| deb.sha256.hex()).collect();
        hashes.sort();
        let input = Digest::of(format!("{} {} {}", pin.platform, pin.digest, hashes.join(" ")));
        shelf.folder(Area::Layers, key("image", input), |folder| {
            let root = rootfs::create(&folder.join(ROOT))?;
            image::unpack(cx, pin, lock.dir(), root.path())?;
            let env = image::env(cx, pin)?;
            rootfs::write_json(&folder.join(ENV_FILE), &env)?;
            if !debs.is_empty() {
                system::furnish(&root)?;
                apt::install(&Sandbox::draft(cx, runtime, root.path(), env), &root, debs)?;
            }
            Ok(())
        })
    }
}
