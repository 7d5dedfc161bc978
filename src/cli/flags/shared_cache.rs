//! The flags, variables and configuration of the shared cache.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use super::pair;
use crate::base::{Error, Result, env};
use crate::build::Settings;
use crate::build::shared_cache::{NAMESPACE, PushMode, SharedResults};
use crate::formats::signing::{Signer, Signers};
use crate::net::shared_cache::{Address, SharedCache};
use crate::store::Context;
use crate::store::config::{self, KEY_VARIABLE as KEY};

const URL: &str = "HERMETIC_REMOTE_CACHE";
const TOKEN: &str = "HERMETIC_REMOTE_CACHE_TOKEN";
const HEADERS: &str = "HERMETIC_REMOTE_CACHE_HEADERS";
const TIMEOUT_SECONDS: u32 = 15;

#[derive(clap::Args)]
#[command(next_help_heading = "Shared cache")]
pub struct CacheFlags {
    /// A cache that machines share: file://, http(s)://, s3:// or grpc(s)://; empty for none [env: HERMETIC_REMOTE_CACHE]
    #[arg(long, value_name = "URL")]
    pub remote_cache: Option<String>,
    /// Use only the entries that a key in this allowed-signers file has signed
    #[arg(long, env = "HERMETIC_REMOTE_CACHE_SIGNERS", value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Go on without a shared cache that stalls for this long [default: 15]
    #[arg(long, env = "HERMETIC_REMOTE_CACHE_TIMEOUT", value_name = "SECONDS")]
    remote_cache_timeout: Option<NonZeroU32>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Shared cache")]
pub struct PushFlags {
    /// Also write this machine's results to the shared cache
    #[arg(long)]
    pub push: bool,
    /// Like --push, also for results that rest on a step's `caches`
    #[arg(long)]
    push_incremental: bool,
    /// Sign what is pushed with this OpenSSH key [env: HERMETIC_REMOTE_CACHE_KEY]
    #[arg(long, value_name = "FILE")]
    sign_with: Option<PathBuf>,
}

impl CacheFlags {
    /// `settings`, with the shared cache that the user asks for. Nothing is contacted.
    pub fn apply(&self, cx: &Context, writing: &PushFlags, mut settings: Settings) -> Result<Settings> {
        let config = &cx.config.remote_cache;
        let signers = self.signers.as_ref().or(config.signers.as_ref());
        settings.signers =
            signers.map(|file| Signers::read(file, NAMESPACE, jiff::Timestamp::now())).transpose()?;
        let push = match writing {
            PushFlags { push_incremental: true, .. } => PushMode::Incremental,
            PushFlags { push: true, .. } => PushMode::Clean,
            _ => PushMode::Nothing,
        };
        let pushes = push != PushMode::Nothing;
        let key = writing.key(config)?;
        // The key is kept out of the source even when nothing is signed, since a step could read it.
        settings.skip.extend(key.clone().and_then(|file| config::private_half(file).canonicalize().ok()));
        let address = match self.address(config)? {
            Some(address) if !(cx.offline && address.needs_network()) => address,
            _ if !pushes => return Ok(settings),
            Some(address) => return Err(Error::input(format!("--offline forbids pushing to {address}"))),
            None => return Err(no_cache("--push")),
        };

        let signer = key.filter(|_| pushes).map(|file| Signer::open(&file)).transpose()?;
        let seconds = self.remote_cache_timeout.or(config.timeout).map_or(TIMEOUT_SECONDS, u32::from);
        let cache = SharedCache::new(cx, address, pushes, Duration::from_secs(seconds.into()));
        Ok(Settings {
            shared_cache: Some(SharedResults::new(cache, push, signer, cx.events.clone())),
            ..settings
        })
    }

    fn address(&self, config: &config::SharedCache) -> Result<Option<Address>> {
        let text = self.remote_cache.clone().or_else(|| env::text(URL)).or_else(|| config.url.clone());
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
        let mut address = Address::parse(&text)?;
        let configured = config.url.as_deref().map(Address::parse).transpose()?;
        if configured.is_some_and(|configured| configured.is_same_place(&address)) {
            config.headers.iter().try_for_each(|(name, value)| address.set_header(name, value))?;
        }
        for header in headers_from_env(HEADERS, TOKEN) {
            let (name, value) =
                header.ok_or_else(|| Error::input(format!("each line of {HEADERS} is NAME=VALUE")))?;
            address.set_header(&name, &value)?;
        }
        Ok(Some(address))
    }
}

impl PushFlags {
    fn key(&self, config: &config::SharedCache) -> Result<Option<PathBuf>> {
        let named = self.sign_with.clone().or_else(|| env::text(KEY).map(PathBuf::from));
        // An error about such a path would print the key.
        if named.as_ref().is_some_and(|path| path.to_string_lossy().contains("PRIVATE KEY")) {
            return Err(Error::input(format!(
                "--sign-with and {KEY} name a key's file, and do not hold the key"
            )));
        }
        Ok(named.or_else(|| config.sign_with.clone()))
    }
}

pub fn no_cache(flag: &str) -> Error {
    Error::input(format!("{flag} needs a shared cache"))
        .hint(format!("pass --remote-cache URL, or set {URL}"))
}

/// The headers that two variables give: `NAME=VALUE` on each line of one, and a bearer token in the other.
/// A line of another form gives `None`.
pub(super) fn headers_from_env(lines: &str, token: &str) -> Vec<Option<(String, String)>> {
    let bearer =
        env::text(token).map(|token| Some(("authorization".into(), format!("Bearer {}", token.trim()))));
    let lines = env::text(lines).unwrap_or_default();
    lines.lines().filter(|line| !line.trim().is_empty()).map(|line| pair(line).ok()).chain(bearer).collect()
}
