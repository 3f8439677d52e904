//! Lists, totals, statements and exports. None of them may take MongoDB from the releases.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use moka::sync::Cache;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::service::{Call, Error, chain::ChainStatus, in_flight::InFlight};
use crate::{
    domain::{
        Caller, Deliveries, EscrowFilter, ListCursor, ListPage, MovementPage, Parties, Period, Statement,
        StatementFilter, Totals,
    },
    store::{ListExport, Pass, Store, StoreError},
};

/// Totals and statements read every escrow, so they get longer than other requests.
pub const TOTALS_TIMEOUT: Duration = Duration::from_secs(60);

const PAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// Totals, statements and exports together.
const MAX_SCANS: usize = 2;
const MAX_LISTS: usize = 8;
const MAX_REMEMBERED_CALLERS: u64 = 10_000;
/// With more changes than this in flight, a scan rests for half as long as it works.
const BUSY: usize = 16;

pub struct Reports {
    store: Store,
    in_flight: Arc<InFlight>,
    contracts: Vec<String>,
    scans: Arc<Semaphore>,
    lists: Arc<Semaphore>,
    /// Anyone but staff and finance gets one list at a time.
    turns: Cache<String, Arc<Semaphore>>,
}

impl Reports {
    pub fn new(store: Store, in_flight: Arc<InFlight>, contracts: Vec<String>) -> Self {
        let (scans, lists) = (Arc::new(Semaphore::new(MAX_SCANS)), Arc::new(Semaphore::new(MAX_LISTS)));
        Self { store, in_flight, contracts, scans, lists, turns: Cache::new(MAX_REMEMBERED_CALLERS) }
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
        let _turn = match &filter.parties.caller {
            Some(id) => {
                Some(wait_for(&self.turns.get_with_by_ref(id, || Arc::new(Semaphore::new(1))), call).await?)
            }
            None => None,
        };
        let _permit = wait_for(&self.lists, call).await?;
        Ok(self.store.escrows.list(filter, cursor, limit, call.deadline).await?)
    }

    pub async fn totals(&self, call: &Call, period: Period) -> Result<Totals, Error> {
        fold(self.pass(call, Parties::default()).await?, Totals::default(), |totals, page| {
            totals.unreadable += page.unreadable.len() as u64;
            page.escrows.iter().for_each(|escrow| totals.add(escrow, period));
        })
        .await
    }

    /// Fills an empty statement.
    pub async fn statement(
        &self,
        call: &Call,
        filter: StatementFilter,
        statement: Statement,
    ) -> Result<Statement, Error> {
        fold(self.movements(call, filter, statement.grouping.is_some()).await?, statement, Statement::add)
            .await
    }

    pub async fn movements(
        &self,
        call: &Call,
        filter: StatementFilter,
        with_deliveries: bool,
    ) -> Result<impl Stream<Item = Result<MovementPage, Error>> + use<>, Error> {
        let store = self.store.clone();
        Ok(self.pass(call, filter.parties.clone()).await?.and_then(move |page| {
            let mut moved = MovementPage { unplaced: page.unreadable, ..MovementPage::default() };
            for escrow in page.escrows {
                match filter.movements_of(&escrow) {
                    None => moved.unplaced.push(escrow.id.to_string()),
                    Some(movements) if movements.is_empty() => {}
                    Some(movements) => moved.escrows.push((escrow, movements)),
                }
            }
            let (store, ids) = (
                store.clone(),
                moved.escrows.iter().filter_map(|(it, _)| it.delivery.filter(|_| with_deliveries)).collect(),
            );
            async move {
                Ok(MovementPage {
                    deliveries: store.escrows.deliveries(ids, page_deadline()).await?,
                    ..moved
                })
            }
        }))
    }

    /// Every page of the list in turn, with its deliveries.
    pub async fn export(
        &self,
        call: &Call,
        filter: EscrowFilter,
    ) -> Result<impl Stream<Item = Result<(ListPage, Deliveries), Error>> + use<>, Error> {
        self.scan(call, self.store.escrows.export(filter), ListExport::next).await
    }

    /// None unless the chain is followed.
    pub async fn chain_status(&self, deadline: Instant) -> Result<Option<ChainStatus>, Error> {
        if self.contracts.is_empty() {
            return Ok(None);
        }
        Ok(Some(ChainStatus::read(&self.store, &self.contracts, deadline).await?))
    }

    async fn pass(
        &self,
        call: &Call,
        parties: Parties,
    ) -> Result<impl Stream<Item = Result<ListPage, Error>> + use<>, Error> {
        self.scan(call, self.store.escrows.pass(parties), Pass::next).await
    }

    /// Reads page after page, each from where the last one says. The first is read at once, so that a
    /// failure there is an ordinary error.
    async fn scan<Place, Page, Read, Reading>(
        &self,
        call: &Call,
        start: Place,
        read: Read,
    ) -> Result<impl Stream<Item = Result<Page, Error>> + use<Place, Page, Read, Reading>, Error>
    where
        Read: Fn(Place) -> Reading,
        Reading: Future<Output = Result<(Page, Option<Place>), StoreError>>,
    {
        let (permit, in_flight) = (wait_for(&self.scans, call).await?, Arc::clone(&self.in_flight));
        let (first, next) = timeout_at(call.deadline, read(start)).await.map_err(|_| too_slow())??;
        let rest = stream::try_unfold(next, move |place| {
            let _held_by_the_stream = &permit;
            let (reading, in_flight) = (place.map(&read), Arc::clone(&in_flight));
            async move {
                let Some(reading) = reading else { return Ok(None) };
                let began = Instant::now();
                let read =
                    in_flight.closing.run_until_cancelled(reading).await.ok_or(Error::Overloaded)??;
                if in_flight.count() > BUSY {
                    sleep(began.elapsed() / 2).await;
                }
                Ok(Some(read))
            }
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }
}

async fn fold<Page, Sum>(
    pages: impl Stream<Item = Result<Page, Error>>,
    mut sum: Sum,
    add: impl Fn(&mut Sum, Page),
) -> Result<Sum, Error> {
    let mut pages = pin!(pages);
    let add_all = async move {
        while let Some(page) = pages.try_next().await? {
            add(&mut sum, page);
        }
        Ok(sum)
    };
    timeout(TOTALS_TIMEOUT, add_all).await.map_err(|_| too_slow())?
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

fn page_deadline() -> Instant {
    Instant::now() + PAGE_TIMEOUT
}

fn too_slow() -> Error {
    Error::Database("the escrows were not read in time".to_owned())
}
