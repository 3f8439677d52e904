//! Corrections, and undoing them.

mod correct;
mod undo;
