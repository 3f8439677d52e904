//! The command line, and the guides as they are written.

mod backup_guide;
mod check;
mod compose;
mod cut_over;
mod examples;
mod migrate;
mod reference;
mod restore;
mod runbook;
