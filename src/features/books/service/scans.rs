//! Statements, files and closes read many escrows. They take turns and pace themselves, so that
//! MongoDB stays free for releases.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};

use crate::{
    service::{Admission, Call, Error, Share, Turn, Turns},
    store::driver::StoreError,
};

/// For all statements, closes and files together. The limit is on pages, so a client that reads
/// its file slowly keeps nobody else from MongoDB.
const MAX_PAGES_AT_ONCE: usize = 2;
/// With more changes than this in flight, a scan rests for half as long as it works.
const BUSY_ABOVE: usize = 16;
const MAX_REST: Duration = Duration::from_secs(1);

const OPERATORS_SCANS: Share = Share {
    in_all: 12,
    per_caller: 4,
};
/// Drivers come in crowds at the end of a month. Most of those who have a turn wait for a place.
const PUBLIC_SCANS: Share = Share {
    in_all: 500,
    per_caller: 1,
};
const PUBLIC_PLACES: usize = 2;
const MAX_WAIT_FOR_PLACE: Duration = Duration::from_secs(45);

/// The right to add up one's own statement now. While releases are busy, it stays empty afterwards
/// for as long as it was used.
pub struct Place {
    permit: Option<OwnedSemaphorePermit>,
    admission: Arc<Admission>,
    taken_at: Instant,
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.admission.slots.taken() <= BUSY_ABOVE {
            return;
        }

        let permit = self.permit.take();
        let rest = MAX_REST.min(self.taken_at.elapsed());
        tokio::spawn(async move {
            sleep(rest).await;
            drop(permit);
        });
    }
}

pub struct Scans {
    public_places: Arc<Semaphore>,
    admission: Arc<Admission>,
    turns: Turns,
    page_permits: Arc<Semaphore>,
}

impl Scans {
    pub fn new(admission: Arc<Admission>) -> Self {
        Self {
            admission,
            public_places: Arc::new(Semaphore::new(PUBLIC_PLACES)),
            turns: Turns::new(OPERATORS_SCANS, PUBLIC_SCANS),
            page_permits: Arc::new(Semaphore::new(MAX_PAGES_AT_ONCE)),
        }
    }

    pub async fn turn(&self, call: &Call) -> Result<Turn, Error> {
        self.turns.take(call).await
    }

    /// Staff and finance need none.
    pub async fn place(&self, call: &Call) -> Result<Option<Place>, Error> {
        if call.claimed.caller.sees_every_escrow() {
            return Ok(None);
        }

        let free = timeout(
            MAX_WAIT_FOR_PLACE,
            Arc::clone(&self.public_places).acquire_owned(),
        );
        let Some(Ok(Ok(permit))) = self.admission.closing.run_until_cancelled(free).await else {
            return Err(Error::Overloaded);
        };

        Ok(Some(Place {
            permit: Some(permit),
            admission: Arc::clone(&self.admission),
            taken_at: Instant::now(),
        }))
    }

    /// The same pages, more slowly while releases are busy. They end in an error when the service
    /// shuts down.
    pub fn paced<T, Pages: Stream<Item = Result<T, StoreError>>>(
        &self,
        pages: Pages,
    ) -> impl Stream<Item = Result<T, Error>> + use<T, Pages> {
        let admission = Arc::clone(&self.admission);
        let permits = Arc::clone(&self.page_permits);
        let start = (Box::pin(pages), admission, permits);

        stream::try_unfold(start, |(mut pages, admission, permits)| async move {
            let read = async {
                let _permit = permits.acquire().await;
                let began = Instant::now();
                let page = pages.next().await;

                if admission.slots.taken() > BUSY_ABOVE {
                    sleep(MAX_REST.min(began.elapsed() / 2)).await;
                }
                page
            };

            let Some(next) = admission.closing.run_until_cancelled(read).await else {
                return Err(Error::Overloaded);
            };
            match next {
                Some(page) => Ok(Some((page?, (pages, admission, permits)))),
                None => Ok(None),
            }
        })
    }
}

/// Keeps the turn for as long as the pages are being read.
pub fn hold_turn<Pages: Stream>(turn: Turn, pages: Pages) -> impl Stream<Item = Pages::Item> {
    pages.map(move |page| {
        let _held = &turn;
        page
    })
}
