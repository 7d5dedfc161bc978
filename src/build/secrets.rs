//! The values of a step's `secrets`, and which cached results they leave usable.
//!
//! A value is in no key. What a job with a network makes is pinned, so no value can shape it. The result of any
//! other job stays on this machine, beside a note by which other values are told from the ones that it had.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use ring::pbkdf2;
use serde::{Deserialize, Serialize};

use crate::base::secret::SHORTEST;
use crate::base::{Error, Result, env, json};
use crate::model::{Action, Env, Job, ResultKey, TreeId};
use crate::store::{Area, Store};

/// Makes it slow to guess a weak value from its hash.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");

/// Those of the action's secrets that the caller has set.
pub fn values(action: &Action) -> Env {
    action.secrets.iter().filter_map(|name| Some((name.clone(), env::text(name)?))).collect()
}

/// Fails unless the caller has set all that the job needs in order to run.
pub fn require(job: &Job) -> Result<()> {
    for name in &job.secrets {
        let flaw = match env::get(name).as_ref().map(|value| value.to_str()) {
            None => "is not set, or is empty".to_owned(),
            Some(None) => "is not UTF-8".to_owned(),
            Some(Some(value)) if value.trim().len() < SHORTEST => {
                format!("has fewer than {SHORTEST} characters, too few to tell it from other text")
            }
            Some(Some(_)) => continue,
        };
        return Err(Error::input(format!("`{}` must run, and its secret {name} {flaw}", job.name))
            .at(job.place.clone())
            .hint(format!("set {name} in the environment in which you run hermetic")));
    }
    Ok(())
}

/// Whether other values could give the action other outputs, with no pin to notice it.
pub fn may_shape(action: &Action) -> bool {
    !action.secrets.is_empty() && !action.network
}

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    outputs: TreeId,
    hashes: BTreeMap<String, String>,
}

fn hashes(action: &Action, key: ResultKey) -> BTreeMap<String, String> {
    let hash = |(name, value): (String, String)| {
        let (salt, mut hash) = (format!("{} {name}", key.0), [0; 32]);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt.as_bytes(), value.as_bytes(), &mut hash);
        (name, hex::encode(hash))
    };
    values(action).into_iter().map(hash).collect()
}

/// Notes that the caller's values gave `outputs`.
pub fn remember(store: &Store, action: &Action, key: ResultKey, outputs: TreeId) -> Result<()> {
    if !may_shape(action) {
        return Ok(());
    }
    let note = Note { version: 1, outputs, hashes: hashes(action, key) };
    store.write(&store.entry(Area::Secrets, key.0), &json::compact(&note))
}

impl Note {
    fn read(store: &Store, key: ResultKey) -> Option<Self> {
        let path = store.entry(Area::Secrets, key.0);
        let bytes = store.mark_used(&path).then(|| std::fs::read(&path))?.ok()?;
        serde_json::from_slice::<Self>(&bytes).ok().filter(|note| note.version == 1)
    }

    fn changed(&self, action: &Action, key: ResultKey) -> Vec<String> {
        let mut now = hashes(action, key);
        now.retain(|name, hash| self.hashes.get(name) != Some(&*hash));
        now.into_keys().collect()
    }
}

/// The secrets that the caller has set to other values than the result under `key` had, as far as that matters.
pub fn changed(store: &Store, action: &Action, key: ResultKey) -> Vec<String> {
    Note::read(store, key).map(|note| note.changed(action, key)).unwrap_or_default()
}

/// Whether a cached result was made with each value that the caller has set, as far as that matters.
pub fn allow(store: &Store, action: &Action, key: ResultKey, outputs: TreeId) -> bool {
    let fits = |note: Note| note.outputs == outputs && note.changed(action, key).is_empty();
    !may_shape(action) || Note::read(store, key).is_some_and(fits)
}
