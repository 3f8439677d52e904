//! Lists and exports, and the turns that every long read waits for. None may take MongoDB from the releases.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use moka::sync::Cache;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    domain::{Caller, Deliveries, EscrowFilter, ListCursor, ListPage},
    service::{Call, Error, chain::ChainStatus, in_flight::InFlight},
    store::{Store, StoreError},
};

/// Totals, statements, closes and files together.
const MAX_SCANS: usize = 2;
/// Drivers' and customers' own statements, which must not keep finance from its turn.
const MAX_OWN_STATEMENTS: usize = 2;
const MAX_LISTS: usize = 8;
const MAX_REMEMBERED_CALLERS: u64 = 10_000;
/// With more changes than this in flight, a scan rests for half as long as it works.
const BUSY: usize = 16;
const MAX_REST: Duration = Duration::from_secs(1);

pub struct Reports {
    store: Store,
    in_flight: Arc<InFlight>,
    contracts: Vec<String>,
    scans: Arc<Semaphore>,
    own_statements: Arc<Semaphore>,
    lists: Arc<Semaphore>,
    /// Anyone but staff and finance gets one list or statement at a time.
    turns: Cache<String, Arc<Semaphore>>,
}

impl Reports {
    pub fn new(store: Store, in_flight: Arc<InFlight>, contracts: Vec<String>) -> Self {
        let [scans, own_statements, lists] =
            [MAX_SCANS, MAX_OWN_STATEMENTS, MAX_LISTS].map(|count| Arc::new(Semaphore::new(count)));
        Self {
            store,
            in_flight,
            contracts,
            scans,
            own_statements,
            lists,
            turns: Cache::new(MAX_REMEMBERED_CALLERS),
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
        let _turn = self.turn(call, filter.parties.caller.as_ref()).await?;
        let _permit = wait_for(&self.lists, call).await?;
        Ok(self.store.escrows.list(filter, cursor, limit, call.deadline).await?)
    }

    /// Every page of the list in turn, with its deliveries. The first is read at once, so that a failure there is an ordinary error.
    pub async fn export(
        &self,
        call: &Call,
        filter: EscrowFilter,
    ) -> Result<impl Stream<Item = Result<(ListPage, Deliveries), Error>> + use<>, Error> {
        let permit = self.scan_permit(call).await?;
        let first = timeout_at(call.deadline, self.store.escrows.export(filter).next()).await;
        let (first, next) =
            first.map_err(|_| Error::Database("the escrows were not read in time".to_owned()))??;
        let rest = stream::try_unfold(next, |export| async {
            if let Some(export) = export { export.next().await.map(Some) } else { Ok(None) }
        });
        Ok(stream::iter([Ok(first)]).chain(self.paced(rest)).inspect(move |_| _ = &permit))
    }

    /// None unless the chain is followed.
    pub async fn chain_status(&self, deadline: Instant) -> Result<Option<ChainStatus>, Error> {
        if self.contracts.is_empty() {
            return Ok(None);
        }
        Ok(Some(ChainStatus::read(&self.store, &self.contracts, deadline).await?))
    }

    pub async fn scan_permit(&self, call: &Call) -> Result<OwnedSemaphorePermit, Error> {
        wait_for(&self.scans, call).await
    }

    /// `owner` is the caller, if the statement is their own.
    pub async fn statement_permits(
        &self,
        call: &Call,
        owner: Option<&String>,
    ) -> Result<impl Sized + use<>, Error> {
        let permits = if owner.is_some() { &self.own_statements } else { &self.scans };
        Ok((self.turn(call, owner).await?, wait_for(permits, call).await?))
    }

    async fn turn(
        &self,
        call: &Call,
        caller: Option<&String>,
    ) -> Result<Option<OwnedSemaphorePermit>, Error> {
        let Some(id) = caller else { return Ok(None) };
        wait_for(&self.turns.get_with_by_ref(id, || Arc::new(Semaphore::new(1))), call).await.map(Some)
    }

    /// The same pages, more slowly while releases are busy. They end in an error when the service shuts down.
    pub fn paced<T, Pages: Stream<Item = Result<T, StoreError>>>(
        &self,
        pages: Pages,
    ) -> impl Stream<Item = Result<T, Error>> + use<T, Pages> {
        let start = (Box::pin(pages), Arc::clone(&self.in_flight));
        stream::try_unfold(start, |(mut pages, in_flight)| async move {
            let began = Instant::now();
            let page = in_flight.closing.run_until_cancelled(pages.next()).await.ok_or(Error::Overloaded)?;
            if in_flight.count() > BUSY {
                sleep(MAX_REST.min(began.elapsed() / 2)).await;
            }
            Ok(page.transpose()?.map(|page| (page, (pages, in_flight))))
        })
    }
}

/// Half of the request's time is kept for its work.
async fn wait_for(permits: &Arc<Semaphore>, call: &Call) -> Result<OwnedSemaphorePermit, Error> {
    let wait = call.deadline.saturating_duration_since(Instant::now()) / 2;
    timeout(wait, Arc::clone(permits).acquire_owned())
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or(Error::Overloaded)
}
