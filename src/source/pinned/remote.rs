//! Fetching a commit into a temporary bare repository.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::base::{Cause, Error, IoContext, Result, from_disk};
use crate::model::project_lock::{SHA256_DIGITS, is_commit};
use crate::net::fetch;
use crate::source::git::{self, Ended, Failure};
use crate::store::{Context, Scratch};

/// The same as for a download.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const ALL_REFS: [&str; 2] = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];

/// A temporary bare repository that holds `commit`.
pub struct Repository<'a> {
    pub cx: &'a Context,
    folder: Scratch,
    pub url: String,
    pub commit: String,
}

/// By git's rule: an address has a colon before any slash.
pub fn is_path(address: &str) -> bool {
    !address.split('/').next().is_some_and(|first| first.contains(':'))
}

/// Whether an address is a file or a folder of this machine.
pub fn is_local(address: &str) -> bool {
    // A download also takes `FILE:`, and passes over spaces before it.
    let is_file_url = url::Url::parse(address).is_ok_and(|url| url.scheme() == "file");
    is_file_url || is_path(address) || address.starts_with("file:")
}

/// This address did not give the commit, though another address or a later try might.
pub fn unavailable(message: impl Into<String>) -> Error {
    Error::machine(message).because(Cause::Unavailable)
}

fn cannot_run(cause: io::Error) -> Error {
    unavailable(format!("cannot run git: {cause}")).hint("install git")
}

pub fn redacted(address: &str) -> String {
    url::Url::parse(address).map_or_else(|_| address.to_owned(), |url| fetch::redacted(&url).to_string())
}

impl<'a> Repository<'a> {
    /// `with_history` also brings every branch and tag, with all their commits.
    pub fn fetch(cx: &'a Context, url: String, rev: &str, with_history: bool) -> Result<Self> {
        if cx.offline && !is_local(&url) {
            let message =
                format!("{} is not in the cache, and --offline forbids fetching it", redacted(&url));
            return Err(unavailable(message).hint("run `hermetic fetch` while online"));
        }
        let first_try = |clone: &Self| match with_history {
            true => clone.transfer(&[], &ALL_REFS),
            false => clone.transfer(&["--depth=1"], &[rev]),
        };
        let is_sha256 = is_commit(rev) && rev.len() == SHA256_DIGITS;
        let mut clone = Self::empty(cx, url, is_sha256)?;
        let mut fetched = first_try(&clone)?;
        // git fetches only into a repository with the server's hash. Most have SHA-1, so it is not asked first.
        if fetched.is_err()
            && let Some((id, _)) = clone.ask_server(&[], &[])?.split_once('\t')
            && (id.len() == SHA256_DIGITS) != is_sha256
        {
            clone = Self::empty(cx, clone.url, !is_sha256)?;
            fetched = first_try(&clone)?;
        }
        // Not every server lets a commit be fetched by its hash, and none by a shortened hash.
        let is_shallow = !with_history && fetched.is_ok();
        match fetched {
            Err(_) if !with_history => clone.transfer(&[], &ALL_REFS)??,
            fetched => fetched?,
        }
        let find = |name: &str| {
            clone.text(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).ok()
        };
        let found = match is_commit(rev).then(|| find(rev)).flatten() {
            Some(found) => Some(found),
            None if is_shallow || clone.transfer(&[], &[rev])?.is_ok() => find("FETCH_HEAD"),
            None => find(rev),
        };
        if found.is_none() && with_history && clone.is_server_shallow(rev)? {
            let message = format!("{} is a shallow clone, so it lacks the history", redacted(&clone.url));
            return Err(unavailable(message).hint("run `git fetch --unshallow` there"));
        }
        let missing = format!("{} has no branch, tag or commit `{rev}`", redacted(&clone.url));
        clone.commit =
            found.ok_or_else(|| if is_commit(rev) { unavailable(missing) } else { Error::input(missing) })?;
        Ok(clone)
    }

    /// A fetch from such a server succeeds, and only leaves out the names that lead to a part of a history.
    fn is_server_shallow(&self, rev: &str) -> Result<bool> {
        Ok(self.transfer(&["--update-shallow"], &[rev])?.is_ok() && self.folder().join("shallow").exists())
    }

    /// The hash is given, since the user's default need not be the server's.
    fn empty(cx: &'a Context, url: String, is_sha256: bool) -> Result<Self> {
        let clone = Self { cx, folder: cx.store.scratch()?, url, commit: String::new() };
        let mut git = clone.command(&["init", "--quiet", "--bare", "--template="]);
        clone.finish(git.env("GIT_DEFAULT_HASH", if is_sha256 { "sha256" } else { "sha1" }))?;
        Ok(clone)
    }

    /// Runs `git fetch`. The inner error means that git failed, and another request may still succeed.
    /// After the outer one, none is worth trying.
    pub fn transfer(&self, options: &[&str], refs: &[&str]) -> Result<Result<()>> {
        // Git reports progress only while it keeps a pack, and not while it unpacks one.
        let fetch = ["-c", "fetch.unpackLimit=1", "fetch", "--progress", "--no-tags"];
        self.contact(
            self.command(&[&fetch, options, &["--", &self.url], refs].concat()).stdout(Stdio::null()),
        )
    }

    /// What `git ls-remote` prints.
    pub fn ask_server(&self, options: &[&str], refs: &[&str]) -> Result<String> {
        let path = self.folder.path().join("listed");
        let mut git = self.command(&[&["ls-remote"], options, &["--", &self.url], refs].concat());
        self.contact(git.stdout(File::create(&path).cannot("create", &path)?))??;
        Ok(from_disk(&fs::read(&path).cannot("read", &path)?))
    }

    fn contact(&self, git: &mut Command) -> Result<Result<()>> {
        let url = redacted(&self.url);
        let failed = |cause: &str| unavailable(cause).within(format_args!("cannot fetch {url}"));
        let ended = git::run_until_idle(git, self.folder.path(), IDLE_TIMEOUT, &self.cx.cancel);
        match ended.map_err(cannot_run)? {
            Ended::Exited(status, _) if status.success() => Ok(Ok(())),
            Ended::Exited(_, stderr) => {
                let stderr = String::from_utf8_lossy(&stderr).replace(&self.url, &url);
                let lines = stderr.lines().filter_map(|line| line.rsplit('\r').next());
                let causes =
                    lines.filter(|line| !line.contains(" objects: ") && !line.starts_with("remote: Total "));
                Ok(Err(failed(Vec::from_iter(causes).join("\n").trim())))
            }
            Ended::TimedOut => Err(failed("the server has stopped answering")),
            Ended::Cancelled => Err(Error::cancelled()),
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut git = git::in_bare_repository(self.folder.path());
        git.args(args);
        git
    }

    pub fn run(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.finish(&mut self.command(args))
    }

    pub fn finish(&self, git: &mut Command) -> Result<Vec<u8>> {
        self.cx.cancel.check()?;
        git::run(git).map_err(|failure| match failure {
            Failure::NotStarted(cause) => cannot_run(cause),
            Failure::Exited { stderr, .. } => unavailable(stderr.replace(&self.url, &redacted(&self.url))),
        })
    }

    pub fn text(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(args)?).trim_end().to_owned())
    }
}

/// The address of a submodule of the repository at `parent`. `address` may be relative to that.
pub fn resolve(parent: &str, address: &str) -> Result<String> {
    // A remote repository must not be able to pull in one from this machine.
    if !is_relative(address) && (address.starts_with('-') || is_local(address) && !is_local(parent)) {
        return Err(Error::input(format!("its address {address:?} is not allowed")));
    }
    absolute(parent, address)
}

fn is_relative(address: &str) -> bool {
    address.starts_with("./") || address.starts_with("../")
}

/// Like `resolve`, for an address that is not fetched from.
pub fn absolute(parent: &str, address: &str) -> Result<String> {
    if address.contains(char::is_control) {
        return Err(Error::input(format!("{address:?} is not an address")));
    }
    if !is_relative(address) {
        return Ok(address.to_owned());
    }
    let mut rest = address;
    let mut base = format!("{}/", parent.trim_end_matches('/'));
    while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
        if step == ".." {
            let cut = base[..base.len() - 1].rfind(['/', ':']).filter(|&cut| !base[..=cut].ends_with("//"));
            let above = || Error::input(format!("its address {rest:?} leads above its server"));
            base.truncate(cut.ok_or_else(above)? + 1);
        }
        rest = after;
    }
    Ok(base + rest)
}

#[cfg(test)]
mod tests {
    use super::is_local;

    #[test]
    fn every_spelling_of_a_file_address_is_local() {
        for address in ["/srv/a", "../a", "file:///srv/a", "FILE:///srv/a", " file:///srv/a"] {
            assert!(is_local(address), "{address}");
        }
        for address in ["https://example.org/a", "git@example.org:a.git"] {
            assert!(!is_local(address), "{address}");
        }
    }
}
