//! Sharing a database with the Node backend.

mod documents;
mod expiry;
mod mongoose;
