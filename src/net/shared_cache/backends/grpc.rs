//! A shared cache on a Remote Execution API server: its action cache and its storage.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

use crate::base::{Blob, Result};
use crate::model::ResultKey;
use crate::net::reapi::{Client, Content, Endpoint, api, to_wire};
use crate::net::shared_cache::backend::{
    Backend, CacheError, Kind, Target, check_host_and_path, check_no_query,
};
use crate::net::shared_cache::watchdog::Progress;

pub const KIND: Kind = Kind {
    schemes: &["grpc", "grpcs"],
    form: "grpc(s)://HOST:PORT/INSTANCE",
    check: |_, url| check_host_and_path(url).and(check_no_query(url)),
    connect,
    needs_network: true,
    // buildbox-casd hides an entry otherwise.
    needs_folder_blobs: true,
};

/// It is long, so that the user's timeout, which the watchdog holds, comes first.
const TIMEOUT: Duration = Duration::from_secs(3600);
const RETRIES: u32 = 3;

struct Grpc(Client);

fn connect(Target { cx, url, headers, .. }: &Target) -> Result<Box<dyn Backend>> {
    let mut endpoint = Endpoint::parse(url.as_str())?;
    endpoint.headers = headers.clone();
    endpoint.identity = cx.config.executor(url.as_str()).identity();
    Ok(Box::new(Grpc(Client::new(cx, endpoint, TIMEOUT, RETRIES)?)))
}

/// The server keeps results by action, so each key gets an action that nothing runs.
/// Gives that action and its command.
fn placeholder_action(key: ResultKey) -> [Vec<u8>; 2] {
    let arguments = vec!["hermetic-result".to_owned(), key.0.hex()];
    let command = api::Command { arguments, ..Default::default() }.encode_to_vec();
    let action = api::Action {
        command_digest: Some(to_wire(Blob::of(&command))),
        input_root_digest: Some(to_wire(Blob::of(b""))),
        ..Default::default()
    };
    [action.encode_to_vec(), command]
}

impl Backend for Grpc {
    fn entry(&self, key: ResultKey) -> Result<Option<api::ActionResult>, CacheError> {
        let [action, _] = placeholder_action(key);
        Ok(self.0.action_result(Blob::of(&action))?)
    }

    fn put_entry(&self, key: ResultKey, entry: &api::ActionResult) -> Result<(), CacheError> {
        let messages = placeholder_action(key);
        let action = Blob::of(&messages[0]);
        let messages = BTreeMap::from(messages.map(|bytes| (Blob::of(&bytes), Content::Bytes(bytes))));
        self.0.upload(&messages, &|_| Ok(()))?;
        Ok(self.0.set_action_result(action, entry.clone())?)
    }

    fn missing(&self, blobs: &[Blob], _: &Progress) -> Result<Vec<Blob>, CacheError> {
        Ok(self.0.missing(blobs)?.into_iter().collect())
    }

    fn upload(&self, blobs: &[Blob], progress: &Progress) -> Result<(), CacheError> {
        let contents = blobs.iter().map(|blob| (*blob, Content::Stored)).collect();
        Ok(self.0.upload(&contents, &|bytes| progress.advance(bytes))?)
    }

    fn download(&self, blobs: &[Blob], progress: &Progress) -> Result<(), CacheError> {
        match self.0.download(&blobs.iter().copied().collect(), &|bytes| progress.advance(bytes))?.first() {
            Some(lost) => Err(CacheError::entry(format!("it has lost {}", lost.digest))),
            None => Ok(()),
        }
    }
}
