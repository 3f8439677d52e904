//! Lists and exports, and the turns that every long read waits for. None may take MongoDB from the releases.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    domain::{Caller, Deliveries, EscrowFilter, ListCursor, ListPage},
    service::{
        Call, Error,
        chain::ChainStatus,
        in_flight::{InFlight, Turn, Turns},
    },
    store::{Store, StoreError},
};

/// Of all statements, closes and files together. So a file that is read slowly keeps nobody else from MongoDB.
const MAX_PAGES_AT_ONCE: usize = 2;
/// With more changes than this in flight, a scan rests for half as long as it works.
const BUSY: usize = 16;
const MAX_REST: Duration = Duration::from_secs(1);

pub struct Reports {
    store: Store,
    in_flight: Arc<InFlight>,
    contracts: Vec<String>,
    pages: Arc<Semaphore>,
    files: Turns,
    statements: Turns,
    lists: Turns,
    /// Drivers and customers have turns of their own, so that they cannot keep staff and finance waiting.
    own_statements: Turns,
    own_lists: Turns,
}

impl Reports {
    pub fn new(store: Store, in_flight: Arc<InFlight>, contracts: Vec<String>) -> Self {
        Self {
            store,
            in_flight,
            contracts,
            pages: Arc::new(Semaphore::new(MAX_PAGES_AT_ONCE)),
            files: Turns::new(8, 2),
            statements: Turns::new(4, 2),
            lists: Turns::new(8, 4),
            own_statements: Turns::new(2, 1),
            own_lists: Turns::new(8, 1),
        }
    }

    pub async fn list(
        &self,
        call: &Call,
        caller: &Caller,
        mut filter: EscrowFilter,
        cursor: Option<ListCursor>,
        limit: u16,
    ) -> Result<ListPage, Error> {
        filter.parties.caller = (!caller.sees_every_escrow()).then(|| caller.user_id.clone());
        let _turn =
            wait_for(if caller.sees_every_escrow() { &self.lists } else { &self.own_lists }, call).await?;
        Ok(self.store.escrows.list(filter, cursor, limit, call.deadline).await?)
    }

    /// Every page of the list in turn, with its deliveries. The first is read at once, so that a failure there is an ordinary error.
    pub async fn export(
        &self,
        call: &Call,
        filter: EscrowFilter,
    ) -> Result<impl Stream<Item = Result<(ListPage, Deliveries), Error>> + use<>, Error> {
        let turn = self.file_turn(call).await?;
        let first = timeout_at(call.deadline, self.store.escrows.export(filter).next()).await;
        let (first, next) =
            first.map_err(|_| Error::Database("the escrows were not read in time".to_owned()))??;
        let rest = stream::try_unfold(next, |export| async {
            if let Some(export) = export { export.next().await.map(Some) } else { Ok(None) }
        });
        Ok(stream::iter([Ok(first)]).chain(self.paced(rest)).inspect(move |_| _ = &turn))
    }

    /// None unless the chain is followed.
    pub async fn chain_status(&self, deadline: Instant) -> Result<Option<ChainStatus>, Error> {
        if self.contracts.is_empty() {
            return Ok(None);
        }
        Ok(Some(ChainStatus::read(&self.store, &self.contracts, deadline).await?))
    }

    pub async fn file_turn(&self, call: &Call) -> Result<Turn, Error> {
        wait_for(&self.files, call).await
    }

    /// A close takes one too.
    pub async fn statement_turn(&self, call: &Call, is_callers_own: bool) -> Result<Turn, Error> {
        wait_for(if is_callers_own { &self.own_statements } else { &self.statements }, call).await
    }

    /// The same pages, more slowly while releases are busy. They end in an error when the service shuts down.
    pub fn paced<T, Pages: Stream<Item = Result<T, StoreError>>>(
        &self,
        pages: Pages,
    ) -> impl Stream<Item = Result<T, Error>> + use<T, Pages> {
        let start = (Box::pin(pages), Arc::clone(&self.in_flight), Arc::clone(&self.pages));
        stream::try_unfold(start, |(mut pages, in_flight, permits)| async move {
            let read = async {
                let (_permit, began) = (permits.acquire().await, Instant::now());
                let page = pages.next().await;
                if in_flight.escrow.taken() > BUSY {
                    sleep(MAX_REST.min(began.elapsed() / 2)).await;
                }
                page
            };
            let page = in_flight.closing.run_until_cancelled(read).await.ok_or(Error::Overloaded)?;
            Ok(page.transpose()?.map(|page| (page, (pages, in_flight, permits))))
        })
    }
}

/// Half of the request's time is kept for its work.
async fn wait_for(turns: &Turns, call: &Call) -> Result<Turn, Error> {
    turns
        .take(&call.claimed.caller.user_id, call.deadline.saturating_duration_since(Instant::now()) / 2)
        .await
}
