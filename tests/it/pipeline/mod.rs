//! Several steps, matrices, options and pinned sources, and the commands that show them.

mod git_sources;
mod graph;
mod histories;
mod local_sources;
mod matrix;
mod modes;
mod network;
mod secrets;
mod seeing;
mod submodules;
mod unpublished;
mod url_sources;
mod wrong_pins;
