//! Statements, files and closes read many escrows. They take turns, so that none takes MongoDB from the releases.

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

/// Of all statements, closes and files together. So a file that is read slowly keeps nobody else from MongoDB.
const MAX_PAGES_AT_ONCE: usize = 2;
/// With more changes than this in flight, a scan rests for half as long as it works.
const BUSY: usize = 16;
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
    pages: Arc<Semaphore>,
}

impl Scans {
    pub fn new(admission: Arc<Admission>) -> Self {
        Self {
            admission,
            turns: Turns::new(OPERATORS_SCANS, PUBLIC_SCANS),
            pages: Arc::new(Semaphore::new(MAX_PAGES_AT_ONCE)),
        }
    }

    pub async fn turn(&self, call: &Call) -> Result<Turn, Error> {
        self.turns.take(call).await
    }

    /// The same pages, more slowly while releases are busy. They end in an error when the service shuts down.
    pub fn paced<T, Pages: Stream<Item = Result<T, StoreError>>>(
        &self,
        pages: Pages,
    ) -> impl Stream<Item = Result<T, Error>> + use<T, Pages> {
        let start = (
            Box::pin(pages),
            Arc::clone(&self.admission),
            Arc::clone(&self.pages),
        );
        stream::try_unfold(start, |(mut pages, admission, permits)| async move {
            let read = async {
                let (_permit, began) = (permits.acquire().await, Instant::now());
                let page = pages.next().await;
                if admission.slots.taken() > BUSY {
                    sleep(MAX_REST.min(began.elapsed() / 2)).await;
                }
                page
            };
            let page = admission
                .closing
                .run_until_cancelled(read)
                .await
                .ok_or(Error::Overloaded)?;
            Ok(page
                .transpose()?
                .map(|page| (page, (pages, admission, permits))))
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
