//! HTTP in and out: each handler reads a request, calls the service and shapes the reply.

pub mod admin;
mod body;
mod codes;
pub mod discrepancies;
mod error;
pub mod escrow;
pub mod events;
pub mod exceptions;
mod extract;
mod locality;
pub mod neighbours;
pub mod openapi;
pub mod pages;
pub mod periods;
mod query;
mod reply;
pub mod reports;
pub mod statements;
pub mod status;
pub mod view;
pub mod webhooks;

pub use self::{
    body::{MAX_BODY_BYTES, is_declared_too_large},
    error::ApiError,
    extract::{App, OnAuthenticated, RequestContext},
};
