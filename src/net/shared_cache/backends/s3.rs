//! A shared cache in a bucket of S3, or of a server that speaks its protocol.

use std::time::Duration;

use futures_util::StreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpClient, HttpConnector};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ClientOptions, MultipartId, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

use crate::base::{Error, Result, parallel};
use crate::net::fetch::Fetcher;
use crate::net::shared_cache::content::{Chunks, LARGE, Upload};
use crate::net::shared_cache::objects::Objects;
use crate::net::tokio;
use crate::store::Context;

/// S3 wants each part but the last to have at least 5 MiB, and takes at most 10,000.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
/// A part is held in memory, to be signed and perhaps sent again.
const PARTS_AT_ONCE: usize = 4;

pub struct S3 {
    client: AmazonS3,
    prefix: Path,
    parts: Semaphore,
}

/// Our own client, which follows no redirect: a signed request goes only where the user said.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

/// Says what is wrong with an `s3://` address.
pub fn check(url: &Url) -> Result<(), &'static str> {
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
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url))
}

/// A CI service sets a secret that it withholds to the empty string.
fn variables() -> AmazonS3Builder {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase().parse().ok()?;
        Some((key, value.to_str().map(str::trim).filter(|value| !value.is_empty())?.to_owned()))
    });
    let mut variables: Vec<(Key, String)> = variables.collect();
    variables.sort_by_key(|(key, _)| *key == Key::Region);
    variables
        .into_iter()
        .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}

/// With no credentials object_store would ask the cloud's metadata address, unless it signs nothing.
fn is_anonymous(builder: &AmazonS3Builder, may_ask_instance: bool) -> bool {
    let all = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    !(may_ask_instance
        || all(&[Key::AccessKeyId])
        || all(&[Key::WebIdentityTokenFile, Key::RoleArn])
        || all(&[Key::ContainerCredentialsRelativeUri])
        || all(&[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile]))
}

impl S3 {
    pub fn open(cx: &Context, url: &Url) -> Result<Self> {
        let option =
            |name: &str| url.query_pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into_owned());
        let mut builder = variables();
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
        }
        let retry =
            RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(120), ..Default::default() };
        let builder = builder
            .with_bucket_name(url.host_str().unwrap_or_default())
            .with_region(region)
            .with_retry(retry)
            .with_http_connector(Connector(Fetcher::new(cx).client(&server)?));
        Ok(Self {
            client: builder.build().map_err(explain)?,
            prefix: Path::from_url_path(url.path()).expect("the address was checked"),
            parts: Semaphore::new(PARTS_AT_ONCE),
        })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    fn room_for_part(&self) -> SemaphorePermit<'_> {
        tokio().block_on(self.parts.acquire()).expect("the semaphore is never closed")
    }

    fn put_parts(&self, path: &Path, id: &MultipartId, upload: &Upload) -> Result<()> {
        let size = PART_BYTES.max(upload.blob.size.div_ceil(MAX_PARTS));
        let chunks = Mutex::new(upload.chunks(size)?.enumerate());
        let turns = vec![(); upload.blob.size.div_ceil(size) as usize];
        let mut parts = parallel::map(&turns, PARTS_AT_ONCE, |()| {
            let _room = self.room_for_part();
            let next = chunks.lock().next();
            let (index, chunk) = next.ok_or_else(|| Error::machine("an earlier part could not be read"))?;
            let part = self.client.put_part(path, id, index, chunk?.into());
            Ok((index, upload.meter.unseen(size, || call(part))?))
        })?;
        parts.sort_by_key(|(index, _)| *index);
        let parts = parts.into_iter().map(|(_, part)| part).collect();
        upload.settling(|| call(self.client.complete_multipart(path, id, parts)).map(drop))
    }
}

impl Objects for S3 {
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

    fn put_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        call(self.client.put(&self.path(name), bytes.into())).map(drop)
    }

    fn put_blob(&self, name: &str, upload: &Upload) -> Result<()> {
        let (path, size) = (self.path(name), upload.blob.size);
        if size <= PART_BYTES {
            let _room = (size >= LARGE).then(|| self.room_for_part());
            let whole = upload.chunks(size)?.next().expect("a blob has a first chunk")?;
            return upload.meter.unseen(size, || call(self.client.put(&path, whole.into())).map(drop));
        }
        let id = call(self.client.create_multipart(&path))?;
        // The parts of an upload that is neither completed nor aborted are kept, and charged for.
        self.put_parts(&path, &id, upload)
            .inspect_err(|_| drop(call(self.client.abort_multipart(&path, &id))))
    }
}

fn call<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    tokio().block_on(request).map_err(explain)
}

fn look_up<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
    match tokio().block_on(request) {
        Err(absent @ object_store::Error::NotFound { .. })
            if !absent.to_string().contains(">NoSuchBucket<") =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some).map_err(explain),
    }
}

/// Keeps only the code of an S3 error: the rest of its body can quote the access key and the token.
fn explain(cause: object_store::Error) -> Error {
    let first: &dyn std::error::Error = &cause;
    let text = std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first).to_string();
    let between = |start: &str, end: &str| {
        let rest = text.split_once(start)?.1;
        Some(rest.split_once(end).map_or(rest, |(inside, _)| inside))
    };
    let status = between("status code: ", ":");
    let code = between("<Code>", "<").filter(|code| code.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let error = Error::machine(match (status, code) {
        (Some(status), Some(code)) => format!("the server answers {status} ({code})"),
        (Some(answer), None) | (None, Some(answer)) => format!("the server answers {answer}"),
        (None, None) => text.split('<').next().unwrap_or_default().to_owned(),
    });
    if status.is_some_and(|status| status.starts_with("403")) {
        error.hint(
            "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; without s3:ListBucket, S3 denies a miss",
        )
    } else if text.contains("edirect") || code == Some("AuthorizationHeaderMalformed") {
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
