//! A shared cache in a bucket of S3, or of a server that speaks its protocol.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use futures_util::StreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpClient, HttpConnector};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientOptions, MultipartId, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

use crate::base::{Error, IoContext, Result, env, parallel};
use crate::net::http::{self, has_login};
use crate::net::retry::RetryPolicy;
use crate::net::shared_cache::backend::{Backend, CacheError, Kind, Target, check_host_and_path};
use crate::net::shared_cache::objects::{self, LARGE, ObjectStore, Upload};
use crate::net::transfer::Chunks;
use crate::net::{root_cause, tokio};

pub const KIND: Kind = Kind {
    schemes: &["s3"],
    form: "s3://BUCKET/PREFIX",
    check,
    connect,
    needs_network: true,
    needs_folder_blobs: false,
};

/// S3 wants each part but the last to have at least 5 MiB, and takes at most 10,000.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
/// A part is held in memory, to be signed and perhaps sent again.
const PARTS_AT_ONCE: usize = 4;
/// object_store does the retrying, and adds jitter to these pauses.
const RETRY: RetryPolicy = RetryPolicy::exponential(4, 2, Duration::from_secs(15));

struct S3 {
    client: AmazonS3,
    prefix: Path,
    parts: Semaphore,
    /// Keeps the file of `container_token` open.
    _token: Option<File>,
}

/// Our own client, which follows no redirect: a signed request goes only where the user said.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn check(_: &str, url: &Url) -> Result<(), &'static str> {
    if has_login(url) {
        return Err("S3 takes its credentials from the AWS_ variables");
    }
    check_host_and_path(url)?;
    for (name, value) in url.query_pairs() {
        match &*name {
            "region" if is_region(&value) => {}
            "endpoint" if endpoint(&value).is_some() => {}
            "credentials" if value == "instance" => {}
            _ => return Err("it may end with `region=NAME`, `endpoint=URL` and `credentials=instance`"),
        }
    }
    let is_bucket =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if url.port().is_some() || !url.host_str().is_some_and(is_bucket) {
        return Err("the bucket's name comes first, and a server goes in `?endpoint=URL`");
    }
    Path::from_url_path(url.path()).map(drop).map_err(|_| "the prefix has an empty or forbidden name in it")
}

fn is_region(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn endpoint(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    (matches!(url.scheme(), "http" | "https") && !has_login(&url) && url.query().is_none()).then_some(url)
}

/// Reads the `AWS_` variables. An empty one counts as unset, since that is how CI services withhold a secret.
fn builder_from_env() -> AmazonS3Builder {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase().parse().ok()?;
        Some((key, value.to_str().map(str::trim).filter(|value| !value.is_empty())?.to_owned()))
    });
    let mut variables: Vec<(Key, String)> = variables.collect();
    // AWS_REGION comes last, so that it wins over AWS_DEFAULT_REGION.
    variables.sort_by_key(|(key, _)| *key == Key::Region);
    variables
        .into_iter()
        .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}

/// The token for container credentials, in a file in memory. object_store takes it only from a file, and panics
/// at a line end. `None` if there is no token, or its own file will do, which is then read anew when it changes.
fn container_token(builder: &AmazonS3Builder) -> Result<Option<File>> {
    let has = |key| builder.get_config_value(&key);
    if has(Key::ContainerCredentialsFullUri).is_none() || has(Key::AccessKeyId).is_some() {
        return Ok(None);
    }
    let path = has(Key::ContainerAuthorizationTokenFile);
    let read =
        path.as_ref().map(|path| std::fs::read_to_string(path).cannot_input("read", path)).transpose()?;
    let Some(text) = read.or_else(|| env::text("AWS_CONTAINER_AUTHORIZATION_TOKEN")) else { return Ok(None) };
    if http::secret_header(text.trim()).is_none() {
        return Err(Error::input(
            "AWS_CONTAINER_AUTHORIZATION_TOKEN, or its file, is not one line of plain text",
        ));
    }
    if path.is_some() && text == text.trim() {
        return Ok(None);
    }
    let file = memfd_create("token", MemfdFlags::CLOEXEC).map(File::from).map_err(std::io::Error::from);
    file.and_then(|mut file| file.write_all(text.trim().as_bytes()).map(|()| Some(file)))
        .cannot("keep", "a token")
}

/// Whether to leave requests unsigned. If it must sign and has no credentials,
/// object_store would ask the cloud's metadata server.
fn is_anonymous(builder: &AmazonS3Builder, may_ask_instance: bool) -> bool {
    let all = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    !(may_ask_instance
        || all(&[Key::AccessKeyId])
        || all(&[Key::WebIdentityTokenFile, Key::RoleArn])
        || all(&[Key::ContainerCredentialsRelativeUri])
        || all(&[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile]))
}

fn connect(Target { cx, url, .. }: &Target) -> Result<Box<dyn Backend>> {
    let option = |name: &str| url.query_pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into_owned());
    let mut builder = builder_from_env();
    let token = container_token(&builder)?;
    if let Some(file) = &token {
        builder = builder
            .with_config(Key::ContainerAuthorizationTokenFile, format!("/proc/self/fd/{}", file.as_raw_fd()));
    }
    let region = option("region").or_else(|| builder.get_config_value(&Key::Region));
    let region = region.unwrap_or_else(|| "us-east-1".to_owned());
    let server = option("endpoint")
        .or_else(|| builder.get_config_value(&Key::S3Endpoint))
        .or_else(|| builder.get_config_value(&Key::Endpoint));
    let named = server.is_some();
    let server = endpoint(&server.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com")))
        .filter(|_| is_region(&region))
        .ok_or_else(|| Error::input("AWS_ENDPOINT_URL or AWS_REGION is not valid"))?;
    if named {
        builder = builder.with_config(Key::S3Endpoint, server.as_str().trim_end_matches('/'));
    }
    if is_anonymous(&builder, option("credentials").is_some()) {
        builder = builder.with_skip_signature(true);
        if env::text("AWS_PROFILE").is_some() {
            cx.events.warning(
                "AWS_PROFILE is not read, so requests to S3 are not signed; \
                 first run `eval \"$(aws configure export-credentials --format env)\"`",
            );
        }
    }
    let backoff = BackoffConfig {
        init_backoff: RETRY.first_pause,
        max_backoff: RETRY.longest_pause,
        base: RETRY.factor.into(),
    };
    let retry =
        RetryConfig { backoff, max_retries: RETRY.retries as usize, retry_timeout: Duration::from_secs(120) };
    let builder = builder
        .with_bucket_name(url.host_str().unwrap_or_default())
        .with_region(region)
        .with_retry(retry)
        .with_http_connector(Connector(http::Client::new(cx).raw(&server)?));
    let prefix = Path::from_url_path(url.path()).expect("the address was checked");
    let client = builder.build().map_err(explain)?;
    Ok(objects::backend(cx, S3 { client, prefix, parts: Semaphore::new(PARTS_AT_ONCE), _token: token }))
}

impl S3 {
    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    fn part_permit(&self) -> SemaphorePermit<'_> {
        tokio().block_on(self.parts.acquire()).expect("the semaphore is never closed")
    }

    fn put_parts(&self, path: &Path, id: &MultipartId, upload: &Upload) -> Result<()> {
        let size = PART_BYTES.max(upload.blob.size.div_ceil(MAX_PARTS));
        let chunks = Mutex::new(upload.chunks(size)?.enumerate());
        let turns = vec![(); upload.blob.size.div_ceil(size) as usize];
        let mut parts = parallel::map(&turns, PARTS_AT_ONCE, |()| {
            let _permit = self.part_permit();
            let next = chunks.lock().next();
            let (index, chunk) = next.ok_or_else(|| Error::machine("an earlier part could not be read"))?;
            let part = self.client.put_part(path, id, index, chunk?.into());
            Ok::<_, Error>((index, upload.progress.allow_silence(size, || call(part))?))
        })?;
        parts.sort_by_key(|(index, _)| *index);
        let parts = parts.into_iter().map(|(_, part)| part).collect();
        upload.allow_commit(|| call(self.client.complete_multipart(path, id, parts)).map(drop))
    }
}

impl ObjectStore for S3 {
    fn has(&self, name: &str, size: u64) -> Result<bool> {
        Ok(look_up(self.client.head(&self.path(name)))?.is_some_and(|found| found.size == size))
    }

    fn get(&self, name: &str) -> Result<Option<Chunks>> {
        let Some(found) = look_up(self.client.get(&self.path(name)))? else { return Ok(None) };
        let mut stream = found.into_stream();
        Ok(Some(Box::new(std::iter::from_fn(move || {
            Some(tokio().block_on(stream.next())?.map_err(explain))
        }))))
    }

    fn put_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<(), CacheError> {
        Ok(call(self.client.put(&self.path(name), bytes.into())).map(drop)?)
    }

    fn put_blob(&self, name: &str, upload: &Upload) -> Result<(), CacheError> {
        let (path, size) = (self.path(name), upload.blob.size);
        if size <= PART_BYTES {
            let _permit = (size >= LARGE).then(|| self.part_permit());
            let whole = upload.chunks(size)?.next().expect("a blob has a first chunk")?;
            let put = || call(self.client.put(&path, whole.into())).map(drop);
            return Ok(upload.progress.allow_silence(size, put)?);
        }
        let id = call(self.client.create_multipart(&path))?;
        // The parts of an upload that is neither completed nor aborted are kept, and charged for.
        let abort = |_: &Error| drop(call(self.client.abort_multipart(&path, &id)));
        Ok(self.put_parts(&path, &id, upload).inspect_err(abort)?)
    }
}

fn call<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    tokio().block_on(request).map_err(explain)
}

/// Without `s3:ListBucket`, S3 denies what it does not have. A wrong key has another code, except in the answer to a HEAD.
fn look_up<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
    use object_store::Error::{NotFound, PermissionDenied};
    let is_miss = |cause: &object_store::Error| match (cause, http::error_code(&root_cause(cause))) {
        (NotFound { .. }, code) => code != Some("NoSuchBucket"),
        (PermissionDenied { .. }, code) => matches!(code, None | Some("AccessDenied")),
        _ => false,
    };
    match tokio().block_on(request) {
        Err(cause) if is_miss(&cause) => {
            tracing::debug!("a miss: {}", explain(cause).message);
            Ok(None)
        }
        outcome => outcome.map(Some).map_err(explain),
    }
}

/// The HTTP status and S3's error code, which object_store gives only as text in its innermost error.
fn status_and_code(text: &str) -> (Option<&str>, Option<&str>) {
    (text.split_once("status code: ").and_then(|(_, rest)| rest.split(':').next()), http::error_code(text))
}

/// Whether the server redirected, which object_store also gives only as text.
fn is_redirect(text: &str) -> bool {
    text.contains("Redirect") || text.contains("redirect")
}

/// Keeps only the code of an S3 error: the rest of its body can quote the access key and the token.
fn explain(cause: object_store::Error) -> Error {
    let text = root_cause(&cause);
    let (status, code) = status_and_code(&text);
    let error = Error::machine(match (status, code) {
        (Some(status), Some(code)) => format!("the server answers {status} ({code})"),
        (Some(answer), None) | (None, Some(answer)) => format!("the server answers {answer}"),
        (None, None) => text.split('<').next().unwrap_or_default().to_owned(),
    });
    if status.is_some_and(|status| status.starts_with("403")) {
        error.hint("check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what the bucket allows them")
    } else if is_redirect(&text) || code == Some("AuthorizationHeaderMalformed") {
        error.hint("name the bucket's region, with `?region=NAME` or AWS_REGION")
    } else {
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_set_of_credentials_does_not_fall_through_to_the_instance() {
        let with = |keys: &[Key]| {
            keys.iter().fold(AmazonS3Builder::new(), |so_far, key| so_far.with_config(*key, "x"))
        };
        for keys in
            [&[][..], &[Key::RoleArn], &[Key::WebIdentityTokenFile], &[Key::ContainerCredentialsFullUri]]
        {
            assert!(is_anonymous(&with(keys), false), "{keys:?}");
            assert!(!is_anonymous(&with(keys), true), "{keys:?}");
        }
        assert!(!is_anonymous(&with(&[Key::AccessKeyId, Key::SecretAccessKey]), false));
        assert!(!is_anonymous(&with(&[Key::RoleArn, Key::WebIdentityTokenFile]), false));
    }
}
