//! What is done to the database as a whole: indexes, `check` and `migrate`.

pub mod indexes;
mod inspection;
mod migration;
mod retirement;
mod sample;

pub use self::{
    inspection::Inspection,
    migration::Migration,
    retirement::{move_under_new_ids, retire},
    sample::Sample,
};
