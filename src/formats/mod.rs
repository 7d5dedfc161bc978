//! File formats that others define: archives, programs, image layers, signatures and keys.

pub mod archive;
pub mod confined;
pub mod diff;
pub mod layer_writer;
#[cfg(test)]
pub mod mutate;
pub mod normalize;
pub mod signing;
