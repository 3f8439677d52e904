//! Corrections, and undoing them.

mod correct;
mod undo;
mod undone_reports;
