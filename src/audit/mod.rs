//! Checking builds and giving evidence for them: `verify`, `attest`, `bundle`, `sbom` and `check`.

pub mod bundle;
pub mod check;
pub mod components;
pub mod sbom;
pub mod statement;
pub mod verify;
