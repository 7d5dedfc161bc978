//! `hermetic image`: a lock's toolchain as an OCI image, in a file or a registry.

use std::path::{Path, PathBuf};

use crate::base::{Error, IoContext, Result};
use crate::cli::global::Global;
use crate::cli::render::streams::print;
use crate::cli::save::save;
use crate::model::image_ref::{Name, this_platform};
use crate::sandbox::{RuntimeChoice, RuntimeKind};
use crate::source::project;
use crate::store::Context;
use crate::toolchain::assemble;
use crate::toolchain::image::{self, Image};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the toolchain as an OCI archive that `docker load` reads, and print its digest
    #[command(
        after_help = "Example:\n  hermetic image export lockfiles/gcc7.lock -o gcc7.tar --name gcc7:kept"
    )]
    Export {
        #[command(flatten)]
        subject: Subject,
        /// The archive to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// The name that `docker load` gives it [default: hermetic-toolchain:DIGEST]
        #[arg(long, value_name = "NAME:TAG")]
        name: Option<String>,
        /// Use no network; fail if something is not in the cache
        #[arg(long)]
        offline: bool,
    },
    /// Upload the toolchain to a registry, and print its name with its digest
    #[command(
        after_help = "Example:\n  hermetic image push --base lockfiles/gcc5.lock registry.example.org/kept/gcc:5"
    )]
    Push {
        #[command(flatten)]
        subject: Subject,
        /// Where it goes: HOST/REPOSITORY[:TAG]
        reference: String,
    },
}

#[derive(clap::Args)]
struct Subject {
    /// The toolchain's lock: a path, or a name in `lockfiles`
    lock: String,
    /// Copy only the image that the lock starts from, with its digest unchanged, as a mirror needs it
    #[arg(long)]
    base: bool,
    /// The sandbox in which to assemble the toolchain
    #[arg(long, env = "HERMETIC_RUNTIME")]
    runtime: Option<RuntimeKind>,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    match args.action {
        Action::Export { subject, output, name, offline } => {
            let name = name.as_deref().map(tagged).transpose()?;
            export(&global.context(offline)?, &subject, &output, name)?;
        }
        Action::Push { subject, reference } => {
            let (name, cx) = (tagged(&reference)?, global.context(false)?);
            let image = subject.image(&cx)?;
            image::push(&cx, &image, &name)?;
            print(format!("{name}@{}\n", image.manifest.digest))?;
        }
    }
    Ok(())
}

fn export(cx: &Context, subject: &Subject, output: &Path, name: Option<Name>) -> Result<()> {
    if output.exists() && !output.is_file() {
        return Err(Error::input(format!("{} is not a regular file", output.display())));
    }
    let folder = output.parent().unwrap_or(output);
    folder.join(".").read_dir().cannot_input("write", output)?;
    let image = subject.image(cx)?;
    let digest = image.manifest.digest;
    let name = name.map_or_else(|| tagged(&format!("hermetic-toolchain:{}", digest.short())), Ok)?;
    save(output, |file| image::write_archive(cx, &image, &name, file, output))?;
    print(format!("{digest}\n"))
}

fn tagged(text: &str) -> Result<Name> {
    match text.parse()? {
        Name { digest: Some(_), .. } => {
            Err(Error::input(format!("{text} has a digest; an image is named by a tag")))
        }
        name => Ok(name),
    }
}

impl Subject {
    fn image(&self, cx: &Context) -> Result<Image> {
        let lock = project::chosen_lock(&std::env::current_dir().cannot("find", ".")?, &self.lock)?;
        let pin = lock.content().image.as_ref();
        crate::source::definition_file::check_unchanged(&lock)?;
        if !self.base {
            crate::toolchain::local_files::check_unchanged(cx, &lock)?;
            let toolchain = assemble::prepare(cx, &lock, &RuntimeChoice::new(self.runtime))?;
            let platform = pin.map_or_else(this_platform, |pin| pin.platform.clone());
            return image::from_root(cx, &toolchain.dir, &toolchain.env, &platform);
        }
        let shown = &self.lock;
        let pin = pin
            .ok_or_else(|| Error::input(format!("{shown} starts from no image")).hint("leave out --base"))?;
        let image = image::fetch(cx, pin, lock.dir())?;
        if !image.indexes.is_empty() {
            return Err(Error::input(format!(
                "{shown} pins an index of several platforms, which --base cannot copy"
            ))
            .hint(format!("`hermetic lock --update {shown}` pins this platform's manifest instead")));
        }
        Ok(image)
    }
}
