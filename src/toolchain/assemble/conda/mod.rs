//! Conda packages: fetched, unpacked once, and linked into prefixes. No script of theirs runs here.

mod base_system;
mod flags;
mod ld_cache;
mod loader;
mod locale;
mod make;
mod package;
mod prefix;
mod relocate;
mod search;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use base_system::{NATIVE_TRIPLETS, SYSROOT_PACKAGE};
use flags::DroppedFlags;
pub(super) use loader::keeping_libraries;
use package::Package;
use rattler_conda_types::{Channel, ChannelConfig};
use url::Url;

use super::assembly::{Assembly, key};
use super::linker::Linker;
use crate::base::{Digest, Error, Result};
use crate::formats::confined::Confined;
use crate::model::lock::Content;
use crate::model::{CondaPin, Pin, definition};
use crate::net::fetch::{Download, Fetcher};
use crate::store::{Area, Config};

/// The channel of that name, at rattler's default address for it.
pub fn channel(name: &str) -> Channel {
    Channel::from_name(name, &ChannelConfig::default_with_root_dir("/".into()))
}

/// Where `file` of a channel may be: at the user's mirrors, and then in the channel itself.
pub fn addresses(config: &Config, channel_name: &str, file: &str) -> Vec<Url> {
    let mut bases = config.conda_mirrors(channel_name);
    bases.push(channel(channel_name).base_url.into());
    bases.iter().filter_map(|base| base.join(&format!("./{file}")).ok()).collect()
}

pub(super) fn downloads<'a>(config: &Config, pins: impl IntoIterator<Item = &'a CondaPin>) -> Vec<Download> {
    let download = |pin: &CondaPin| Download {
        label: pin.file_name().to_owned(),
        urls: addresses(config, pin.channel.as_str(), pin.file.as_str()),
        digest: pin.sha256,
        size: pin.size,
    };
    pins.into_iter().map(download).collect()
}

/// A lock's packages, unpacked and ready to be installed.
pub(super) struct Unpacked<'a> {
    content: &'a Content,
    /// Without an image: the key of the prefix whose C library runs everything, and that library's locale.
    libc: Option<(&'a str, PathBuf)>,
    folders: HashMap<Digest, PathBuf>,
}

pub(super) fn unpack<'a>(assembly: &Assembly<'a>) -> Result<Unpacked<'a>> {
    let content = assembly.lock.content();
    let libc = content.image.is_none().then(|| base_system::choose_libc(content)).transpose()?;
    let mut pins: Vec<&CondaPin> = content.conda.values().flatten().collect();
    // glibc goes first, so that its locale compiles while the rest is unpacked; then the slowest to unpack.
    let is_libc = |pin: &CondaPin| libc.is_some_and(|(_, libc)| libc.sha256 == pin.sha256);
    pins.sort_by_key(|pin| (!is_libc(pin), Reverse(pin.size), pin.sha256));
    pins.dedup_by_key(|pin| pin.sha256);
    let missing: Vec<_> = pins
        .iter()
        .copied()
        .filter(|pin| !assembly.has_part(Area::Packages, key("package", pin.sha256)))
        .collect();
    let locale = |pin| locale::layer(assembly, &open(&folder(assembly, pin)?, pin)?);
    let downloads = downloads(&assembly.cx.config, missing.iter().copied());
    Fetcher::new(assembly.cx).get_each(&downloads, |index| {
        let pin = missing[index];
        if is_libc(pin) { locale(pin) } else { folder(assembly, pin) }.map(drop)
    })?;
    Ok(Unpacked {
        content,
        libc: libc.map(|(key, pin)| locale(pin).map(|locale| (key, locale))).transpose()?,
        folders: pins.iter().map(|pin| Ok((pin.sha256, folder(assembly, pin)?))).collect::<Result<_>>()?,
    })
}

impl Unpacked<'_> {
    /// Installs each prefix and, if there is no image, the base system that their programs need.
    pub fn install(&self, root: &Confined, linker: &Linker) -> Result<()> {
        let flags = DroppedFlags::new(&self.content.compilers)?;
        for (key, pins) in self.content.all_prefixes() {
            let prefix = definition::prefix(key);
            if root.resolve(&prefix)?.is_some() {
                return Err(Error::input(format!("the image already has {prefix}"))
                    .hint(format!("give `{key}` under [conda] another name")));
            }
            let packages = pins.iter().map(|pin| Ok((&pin.name[..], open(&self.folders[&pin.sha256], pin)?)));
            prefix::install(root, &prefix, &packages.collect::<Result<HashMap<_, _>>>()?, linker, &flags)?;
        }
        search::install(root, self.content)?;
        if let Some((key, locale)) = &self.libc {
            base_system::install(root, self.content, &definition::prefix(key))?;
            linker.link_tree(locale, root, locale::LOCALE_DIR)?;
        }
        loader::install(root, self.content)
    }
}

/// Makes conda's compilers and `ldconfig` look in `/usr/local`, where scripts install, as a distribution's do.
pub(super) fn open_usr_local(root: &Confined, content: &Content) -> Result<()> {
    if content.conda.is_empty() {
        return Ok(());
    }
    search::add_usr_local(root, content)?;
    loader::configure_ldconfig(root, content)
}

/// The package's folder. Its blob must be in the store unless it has been unpacked before.
fn folder(assembly: &Assembly<'_>, pin: &CondaPin) -> Result<PathBuf> {
    assembly.cx.cancel.check()?;
    let unpack = |folder: &_| package::unpack(&assembly.cx.store, pin, folder);
    assembly
        .part(Area::Packages, key("package", pin.sha256), unpack)
        .map_err(|error| error.within(pin.file_name()))
}

fn open(folder: &Path, pin: &CondaPin) -> Result<Package> {
    Package::open(folder, pin).map_err(|error| error.within(pin.file_name()))
}
