//! Statements, their files, and closing a period.

mod balances;
mod closing;
mod groups;
mod overview;
mod review;
mod rows;
mod scans;
mod statements;

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{sync::Mutex, time::timeout_at};

pub use self::{
    closing::{CLOSE_TIMEOUT, Close, Closed, FileFormat},
    groups::{GroupCursor, GroupPage, Grouping},
    overview::RowDigest,
    rows::RowPage,
};
use self::{
    review::Reviewer,
    scans::{Scans, hold_turn},
};
use super::store::{Ledger, ListExport};
use crate::{
    domain::{Deliveries, EscrowFilter, ListPage},
    features::chain::ChainService,
    service::{Call, Error, Leased, Services},
    store::Store,
};

/// A statement of open time may have to read every escrow, so it gets longer than other requests.
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long MongoDB keeps a draft: the rows or groups that a scan could not hold in memory.
const DRAFT_LIFETIME: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Clone)]
pub struct Bookkeeper {
    store: Store,
    ledger: Ledger,
    scans: Arc<Scans>,
    /// A close is refused until the follower has read its whole period.
    chain: Arc<ChainService>,
    /// An instance makes one close at a time.
    closing: Arc<Mutex<()>>,
}

impl Bookkeeper {
    pub fn start(core: &Services, chain: Arc<ChainService>) -> Self {
        let books = Self {
            store: core.store.clone(),
            ledger: Ledger::new(core.store.runner.clone()),
            scans: Arc::new(Scans::new(Arc::clone(&core.admission))),
            chain,
            closing: Arc::default(),
        };

        let reviewer = Leased::new(core.store.clone(), "books", Reviewer(books.clone()));
        core.workers.spawn(
            "review of the books",
            reviewer.lasting(review::LEASE_LENGTH),
        );
        books
    }

    /// Every page of the list in turn, with its deliveries. The first is read at once, so that a
    /// failure there is an ordinary error response.
    pub async fn export(
        &self,
        call: &Call,
        filter: EscrowFilter,
    ) -> Result<impl Stream<Item = Result<(ListPage, Deliveries), Error>> + use<>, Error> {
        let turn = self.scans.turn(call).await?;

        let export = ListExport::start(self.store.escrows.clone(), filter);
        let Ok(read) = timeout_at(call.deadline, export.next()).await else {
            return Err(scan_timed_out());
        };
        let (first, next) = read?;

        let rest = stream::try_unfold(next, |export| async {
            match export {
                Some(export) => export.next().await.map(Some),
                None => Ok(None),
            }
        });
        let pages = stream::iter([Ok(first)]).chain(self.scans.paced(rest));

        Ok(hold_turn(turn, pages))
    }
}

fn scan_timed_out() -> Error {
    Error::Database("the escrows were not read in time".to_owned())
}
