//! Lists, totals and exports.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{Call, Error, chain::follow::ChainStatus, in_flight::InFlight};
use crate::{
    domain::{Caller, EscrowFilter, ListCursor, ListPage, Period, Totals},
    store::Store,
};

/// Totals read every escrow, so they get longer than other requests.
pub const TOTALS_TIMEOUT: Duration = Duration::from_secs(60);
const EXPORT_PAGE_SIZE: u16 = 1000;
const EXPORT_PAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// Totals and exports together, so that they leave MongoDB to the releases.
const MAX_SCANS: usize = 2;

pub struct Reports {
    store: Store,
    in_flight: Arc<InFlight>,
    contracts: Vec<String>,
    scans: Arc<Semaphore>,
}

impl Reports {
    pub fn new(store: Store, in_flight: Arc<InFlight>, contracts: Vec<String>) -> Self {
        Self { store, in_flight, contracts, scans: Arc::new(Semaphore::new(MAX_SCANS)) }
    }

    pub async fn list(
        &self,
        call: &Call,
        caller: &Caller,
        filter: EscrowFilter,
        cursor: Option<ListCursor>,
        limit: u16,
    ) -> Result<ListPage, Error> {
        let party = (!caller.is_staff()).then(|| caller.user_id.clone());
        Ok(self.store.escrows.list(EscrowFilter { party, ..filter }, cursor, limit, call.deadline).await?)
    }

    pub async fn totals(&self, call: &Call, period: Period) -> Result<Totals, Error> {
        let (permit, store) = (self.wait_to_scan(call).await?, self.store.clone());
        // A task of its own, so that the permit lasts as long as the scan even if the client hangs up.
        let scan = tokio::spawn(async move {
            (store.escrows.totals(period, Instant::now() + TOTALS_TIMEOUT).await, permit).0
        });
        let finished = self.in_flight.closing.run_until_cancelled(scan).await.ok_or(Error::Overloaded)?;
        Ok(finished.map_err(|panic| Error::Database(panic.to_string()))??)
    }

    /// Every page in turn. The first is read at once, so that a failure there is an ordinary error.
    pub async fn export(
        &self,
        call: &Call,
        filter: EscrowFilter,
    ) -> Result<impl Stream<Item = Result<ListPage, Error>> + use<>, Error> {
        let permit = self.wait_to_scan(call).await?;
        let first = self.store.escrows.list(filter.clone(), None, EXPORT_PAGE_SIZE, call.deadline).await?;
        let (store, closing) = (self.store.clone(), self.in_flight.closing.clone());
        let rest = stream::try_unfold(first.next, move |cursor| {
            let _held_by_the_stream = &permit;
            let (store, filter, is_closing) = (store.clone(), filter.clone(), closing.is_cancelled());
            async move {
                match cursor {
                    None => Ok(None),
                    Some(_) if is_closing => Err(Error::Overloaded),
                    Some(_) => {
                        let page = store
                            .escrows
                            .list(filter, cursor, EXPORT_PAGE_SIZE, Instant::now() + EXPORT_PAGE_TIMEOUT)
                            .await?;
                        let next = page.next;
                        Ok(Some((page, next)))
                    }
                }
            }
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }

    /// None unless the chain is followed.
    pub async fn chain_status(&self, deadline: Instant) -> Result<Option<ChainStatus>, Error> {
        if self.contracts.is_empty() {
            return Ok(None);
        }
        Ok(Some(ChainStatus::read(&self.store, &self.contracts, deadline).await?))
    }

    async fn wait_to_scan(&self, call: &Call) -> Result<OwnedSemaphorePermit, Error> {
        let half_the_time = call.deadline - call.deadline.saturating_duration_since(Instant::now()) / 2;
        timeout_at(half_the_time, Arc::clone(&self.scans).acquire_owned())
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or(Error::Overloaded)
    }
}
