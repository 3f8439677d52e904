//! What is done to the database as a whole: indexes, `check` and `migrate`.

mod findings;
pub mod indexes;
mod inspection;
mod migration;
mod reuse;

pub use self::{
    findings::{Level, Line, Sample, counted},
    inspection::Inspection,
    migration::Migration,
};
