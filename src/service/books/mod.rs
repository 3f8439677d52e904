//! Statements, their files, and closing a period.

mod closing;
mod groups;
mod rows;
mod statements;

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;

pub use self::{
    closing::{CLOSE_TIMEOUT, Close, Closed},
    groups::{GroupCursor, GroupPage, Grouping},
    rows::RowPage,
};
use super::reads::Reports;
use crate::store::Store;

/// A statement of open time reads every escrow, so it gets longer than other requests.
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long what a report has put aside in MongoDB is kept.
const DRAFT_LIFETIME: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Clone)]
pub struct Bookkeeper {
    pub store: Store,
    pub reports: Arc<Reports>,
    /// An instance makes one close at a time.
    pub closing: Arc<Mutex<()>>,
}
