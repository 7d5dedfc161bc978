//! File formats that others define: archives, programs, image layers, signatures and keys.

pub mod archive;
pub mod confined;
pub mod diff;
pub mod layer_writer;
pub mod normalize;
pub mod signing;
pub mod wheel;
