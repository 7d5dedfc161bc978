//! A shared cache on a Remote Execution API server: its action cache and its storage.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use reqwest::header::HeaderMap;
use url::Url;

use crate::base::{Blob, Error, Result};
use crate::model::ResultKey;
use crate::net::reapi::{Client, Content, Endpoint, Patience, api, to_wire};
use crate::net::shared_cache::backend::Backend;
use crate::net::shared_cache::watchdog::Meter;
use crate::store::Context;

/// The meter ends a silence, after as long as the user allows.
const PATIENCE: Patience = Patience { silence: Duration::from_secs(3600), retries: 3 };

pub struct Grpc(Client);

impl Grpc {
    pub fn open(cx: &Context, url: &Url, headers: &HeaderMap) -> Result<Self> {
        let mut endpoint = Endpoint::parse(url.as_str())?;
        endpoint.headers = headers.clone();
        endpoint.identity = cx.config.executor(url.as_str()).identity();
        Client::new(cx, endpoint, PATIENCE).map(Self)
    }
}

/// The server files results under actions, so a key gets an action that nothing ever runs, and its command.
fn stand_in(key: ResultKey) -> [Vec<u8>; 2] {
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
    fn entry(&self, key: ResultKey) -> Result<Option<api::ActionResult>> {
        let [action, _] = stand_in(key);
        self.0.action_result(Blob::of(&action))
    }

    fn put_entry(&self, key: ResultKey, entry: &api::ActionResult) -> Result<()> {
        let messages = stand_in(key);
        let action = Blob::of(&messages[0]);
        let messages = BTreeMap::from(messages.map(|bytes| (Blob::of(&bytes), Content::Bytes(bytes))));
        self.0.upload(&messages, &|_| Ok(()))?;
        self.0.set_action_result(action, entry.clone())
    }

    fn missing(&self, blobs: &[Blob], _: &Meter) -> Result<Vec<Blob>> {
        Ok(self.0.missing(blobs)?.into_iter().collect())
    }

    fn upload(&self, blobs: &[Blob], meter: &Meter) -> Result<()> {
        self.0.upload(&blobs.iter().map(|blob| (*blob, Content::Stored)).collect(), &|bytes| {
            meter.advance(bytes)
        })
    }

    fn download(&self, blobs: &[Blob], meter: &Meter) -> Result<()> {
        match self.0.download(&blobs.iter().copied().collect(), &|bytes| meter.advance(bytes))?.first() {
            Some(lost) => Err(Error::mismatch(format!("it has lost {}", lost.digest))),
            None => Ok(()),
        }
    }
}
