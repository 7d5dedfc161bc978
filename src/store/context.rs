//! What one run of hermetic hands to everything it calls.

use super::Store;
use crate::base::{Cancel, Events};

#[derive(Clone)]
pub struct Context {
    pub store: Store,
    pub events: Events,
    pub cancel: Cancel,
    /// No network may be used; what is not in the store is an error.
    pub offline: bool,
}
