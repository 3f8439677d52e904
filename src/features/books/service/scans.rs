//! Statements, files and closes read many escrows. They take turns and pace themselves, so that
//! MongoDB stays free for releases.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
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
const PUBLIC_SCANS: Share = Share {
    in_all: 2,
    per_caller: 1,
};

pub struct Scans {
    admission: Arc<Admission>,
    turns: Turns,
    page_permits: Arc<Semaphore>,
}

impl Scans {
    pub fn new(admission: Arc<Admission>) -> Self {
        Self {
            admission,
            turns: Turns::new(OPERATORS_SCANS, PUBLIC_SCANS),
            page_permits: Arc::new(Semaphore::new(MAX_PAGES_AT_ONCE)),
        }
    }

    pub async fn turn(&self, call: &Call) -> Result<Turn, Error> {
        self.turns.take(call).await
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
