//! What the user sees: progress, tables, verdicts and errors.

pub mod folds;
pub mod live;
pub mod progress;
pub mod report;
pub mod streams;
pub mod summary;
pub mod table;
pub mod verdict;
