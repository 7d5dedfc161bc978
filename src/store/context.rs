//! What one run of hermetic hands to everything it calls.

use std::sync::Arc;

use super::Store;
use super::config::Config;
use crate::base::{Cancel, Events};

#[derive(Clone)]
pub struct Context {
    pub config: Arc<Config>,
    pub store: Store,
    pub events: Events,
    pub cancel: Cancel,
    /// No network may be used; what is not in the store is an error.
    pub offline: bool,
}

#[cfg(test)]
impl Context {
    /// With no configuration and no output.
    pub fn quiet(store: &Store, offline: bool) -> Self {
        let (config, events, cancel) = (Arc::default(), Events::new(|_| {}), Cancel::default());
        Self { config, store: store.clone(), events, cancel, offline }
    }
}
