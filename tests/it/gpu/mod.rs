//! GPU passthrough in the native runtime, against a stand-in for a driver and its devices.

#![cfg(target_os = "linux")]

mod cache;
mod cdi;
mod discovery;
mod hosts;
mod kit;
mod stand_in;
