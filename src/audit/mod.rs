//! Checking builds and giving evidence for them: `verify`, `attest`, `bundle`, `sbom`, `check` and `reproduce`.

pub mod bundle;
pub mod check;
pub mod claims;
pub mod components;
pub mod copies;
pub mod coverage;
pub mod origin;
pub mod reproduce;
pub mod sbom;
pub mod statement;
pub mod verify;
