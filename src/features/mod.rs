//! The optional parts. The core imports none of them, and they know each other only by their `mod.rs`.

pub mod books;
pub mod chain;
pub mod corrections;
pub mod dashboard;
pub mod events;
