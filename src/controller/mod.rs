//! HTTP in and out: each handler reads a request, calls the service and shapes the reply.

pub mod admin;
mod body;
mod csv;
pub mod discrepancies;
mod error;
pub mod escrow;
pub mod events;
mod extract;
pub mod pages;
mod query;
mod reply;
pub mod reports;
pub mod status;
pub mod webhooks;

use std::sync::Arc;

pub use self::{
    body::MAX_BODY_BYTES,
    error::{ApiError, ErrorReply, retry_after, status_of},
    escrow::REPLAYED,
    extract::RequestContext,
};
use crate::service::Services;

pub type App = Arc<Services>;
