//! Fetching a package's file by its name: from the user's mirrors, or from where the project's files say.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use ring::digest::{Context as Hasher, SHA384, SHA512};
use url::Url;

use super::graph::{LockedFile, Origin};
use super::line::Address;
use super::request::Requirements;
use crate::base::{Blob, Cause, Digest, Error, IoContext, Result};
use crate::net::fetch::{Download, Fetcher, NetrcLogin, none_served, not_cached, redacted};
use crate::net::package_index;
use crate::store::Context;

pub struct Sources<'a> {
    cx: &'a Context,
    named: &'a Requirements,
    fetcher: Fetcher,
    /// pip's own index, if it is known.
    default_index: Option<Url>,
}

impl<'a> Sources<'a> {
    /// How many files to fetch at once.
    pub const CONNECTIONS: usize = 6;

    pub fn new(cx: &'a Context, named: &'a Requirements, default_index: Option<Url>) -> Self {
        let fetcher = Fetcher::new(cx).with_login(Arc::new(NetrcLogin::read(&cx.events)));
        Self { cx, named, fetcher, default_index }
    }

    /// Stores the pinned `file` of `project`.
    pub fn get(&self, project: &str, file: &str, blob: Blob) -> Result<()> {
        if self.cx.store.has(blob) {
            return Ok(());
        }
        let download =
            |url| Download { label: file.to_owned(), urls: vec![url], digest: blob.digest, size: blob.size };
        let fetched = self.try_each(project, file, |url| self.fetcher.get(&[download(url)]));
        fetched.map_err(|error| if self.cx.offline { not_cached(file, blob.digest) } else { error })
    }

    /// Stores a file of another tool's lock, which must have that lock's hash.
    pub fn pin(&self, project: &str, file: &LockedFile) -> Result<Blob> {
        let store = &self.cx.store;
        let digest = file.hashes.iter().find_map(|hash| hash.parse::<Digest>().ok());
        let stored = |digest| Some(Blob { digest, size: store.blob_path(digest).metadata().ok()?.len() });
        if let Some(blob) = digest.and_then(stored).filter(|&blob| store.has(blob)) {
            return Ok(blob);
        }
        let fetch = |url: Url| {
            let blob = self.fetcher.download(&url)?;
            match self.has_hash(blob, &file.hashes)? {
                true => Ok(blob),
                false => Err(Error::mismatch(format!(
                    "{} has {}, not the hash in the lock",
                    redacted(&url),
                    blob.digest
                ))
                .because(Cause::WrongHash)),
            }
        };
        self.try_each(project, &file.name, fetch).map_err(|error| error.at(file.address.place.clone()))
    }

    /// The names of the files of `project`: in its own index, or else in the first of the usual ones that has any.
    pub fn files_of(&self, project: &str) -> Result<Vec<String>> {
        let mut indexes = self.cx.config.pypi_mirrors();
        indexes.extend(self.default_index.clone().filter(|_| indexes.is_empty()));
        if let Some(own) = self.named.own_indexes.get(project) {
            indexes = vec![own.folder_url()?];
        }
        let mut lists = indexes
            .iter()
            .map(|index| package_index::list(&self.fetcher.http, &package_index::page(index, project)));
        lists.find(|list| !list.as_ref().is_ok_and(Vec::is_empty)).unwrap_or(Ok(Vec::new()))
    }

    /// Whether the stored `blob` has one of `hashes`. Those weaker than SHA-256 are not looked at.
    pub fn has_hash(&self, blob: Blob, hashes: &[String]) -> Result<bool> {
        let mut verdict = true;
        for hash in hashes {
            let (kind, digits) = hash.split_once(':').unwrap_or_default();
            let found = match kind {
                "sha256" => blob.digest.hex(),
                "sha384" => self.hash(blob, Hasher::new(&SHA384))?,
                "sha512" => self.hash(blob, Hasher::new(&SHA512))?,
                _ => continue,
            };
            verdict = found.eq_ignore_ascii_case(digits);
            if verdict {
                break;
            }
        }
        Ok(verdict)
    }

    fn hash(&self, blob: Blob, mut hasher: Hasher) -> Result<String> {
        let path = self.cx.store.blob_path(blob.digest);
        let (mut file, mut chunk) = (File::open(&path).cannot("read", &path)?, vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut chunk).cannot("read", &path)? {
            hasher.update(&chunk[..length]);
        }
        Ok(hex::encode(hasher.finish()))
    }

    /// Calls `fetch` with each address of the file in turn, until one serves it.
    fn try_each<T>(&self, project: &str, file: &str, fetch: impl Fn(Url) -> Result<T>) -> Result<T> {
        let Requirements { index, extra_indexes, find_links, .. } = self.named;
        let on_page = |page: Result<Url>| package_index::find(&self.fetcher.http, &page?, file);
        let in_index = |index: Result<Url>| on_page(index.map(|index| package_index::page(&index, project)));
        let mirrors = self.cx.config.pypi_mirrors();
        let default_index = self.default_index.clone().filter(|_| mirrors.is_empty());
        let own_index = self.named.own_indexes.get(project).map(Address::folder_url);
        let addresses = (own_index.into_iter().chain(mirrors.into_iter().map(Ok)).map(in_index))
            .chain(self.locked(file).map(|address| address.url().map(Some)))
            .chain(find_links.iter().map(Address::url).map(on_page))
            .chain(index.iter().chain(extra_indexes).map(Address::folder_url).map(in_index))
            .chain(default_index.map(Ok).into_iter().map(in_index));
        let mut failures = Vec::new();
        for address in addresses.filter_map(Result::transpose) {
            match address.and_then(&fetch) {
                Ok(found) => return Ok(found),
                Err(error) => failures.push(error),
            }
            self.cx.cancel.check()?;
        }
        let hint = "if it has left its index, add a copy of it to `pypi.mirrors` in the configuration file";
        Err(none_served(file, failures).hint(hint))
    }

    /// Where the locks say that a file of this name is.
    fn locked(&self, name: &str) -> impl Iterator<Item = &Address> {
        let packages = self.named.graphs.iter().flat_map(|graph| &graph.packages);
        let files = packages.filter_map(|package| match &package.origin {
            Origin::Index { wheels, sdist } => Some(wheels.iter().chain(sdist)),
            _ => None,
        });
        files.flatten().filter(move |file| file.name == name).map(|file| &file.address)
    }
}
