//! Reading very many documents in steady memory.

use std::{mem::take, time::Duration};

use backon::BackoffBuilder;
use bson::{Document, RawDocument, RawDocumentBuf};
use futures_util::{Stream, StreamExt, stream};
use mongodb::{Cursor, options::FindOptions};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    bookmark::Bookmark,
    error::{DbError, StoreError},
    patience::PATIENT_RETRIES,
    runner::Runner,
};

const BATCH_SIZE: u32 = 2000;
pub const BATCH_TIMEOUT: Duration = Duration::from_secs(20);

pub fn batch_deadline() -> Instant {
    Instant::now() + BATCH_TIMEOUT
}

/// A task of its own reads one batch ahead, so MongoDB works while the last batch is added up.
///
/// A read that is sorted, which must be upwards by one field, goes on where it was if its cursor is
/// lost.
pub fn batches<
    T: Send + 'static,
    Parse: Fn(&RawDocument) -> Result<T, DbError> + Send + Sync + 'static,
>(
    runner: &Runner,
    collection: &'static str,
    filter: Document,
    mut options: FindOptions,
    parse: Parse,
) -> impl Stream<Item = Result<Vec<T>, StoreError>> + use<T, Parse> {
    let (sender, mut receiver) = mpsc::channel(1);
    options.batch_size = Some(BATCH_SIZE);

    let sorted_by = options.sort.as_ref().and_then(|sort| sort.keys().next());
    let reader = Reader {
        bookmark: sorted_by.map(|field| Bookmark::new(field)),
        runner: runner.clone(),
        collection,
        filter,
        options,
        parse,
        sender,
        batch: Vec::new(),
        budget: PageBudget::of(BATCH_SIZE as usize),
        documents_read: 0,
    };
    let task = tokio::spawn(reader.run());

    // A panic must not look like the end of the stream: closing a period would take the escrows
    // that it never saw for deleted.
    let panic = stream::once(task)
        .filter_map(async |end| Some(Err(StoreError::Unavailable(end.err()?.to_string()))));
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(panic)
}

struct Reader<T, Parse> {
    runner: Runner,
    collection: &'static str,
    filter: Document,
    options: FindOptions,
    parse: Parse,
    sender: mpsc::Sender<Result<Vec<T>, StoreError>>,
    /// None if the read is not sorted.
    bookmark: Option<Bookmark>,
    batch: Vec<T>,
    budget: PageBudget,
    documents_read: u64,
}

impl<T, Parse: Fn(&RawDocument) -> Result<T, DbError>> Reader<T, Parse> {
    async fn run(mut self) {
        let mut delays = PATIENT_RETRIES.build();

        loop {
            let read_before = self.documents_read;
            let Err(error) = self.read_rest().await else {
                return;
            };
            if self.documents_read > read_before {
                delays = PATIENT_RETRIES.build();
            }

            let is_cursor_lost = matches!(error, DbError::Driver(_) | DbError::Timeout);
            let can_go_on = is_cursor_lost && self.bookmark.is_some() && !self.sender.is_closed();
            match delays.next() {
                Some(delay) if can_go_on => sleep(delay).await,
                _ => {
                    self.sender.send(Err(error.into())).await.ok();
                    return;
                }
            }
        }
    }

    /// Reads with one cursor, to the end or until nobody wants more.
    async fn read_rest(&mut self) -> Result<(), DbError> {
        let filter = match &self.bookmark {
            Some(bookmark) => bookmark.rest_of(&self.filter)?,
            None => self.filter.clone(),
        };

        // This `db` keeps the cursor's client open, even once another has replaced it.
        let (db, connection) = self.runner.connect(batch_deadline()).await;
        let collection = db.collection(self.collection);
        let find = collection.find(filter).with_options(self.options.clone());
        let mut cursor = db.bounded(find).await?;
        drop(connection);

        loop {
            let (db, connection) = self.runner.connect(batch_deadline()).await;
            db.bounded(self.fill(&mut cursor)).await?;
            drop(connection);

            let is_last = self.budget.has_room();
            self.budget = PageBudget::of(BATCH_SIZE as usize);
            if self.sender.send(Ok(take(&mut self.batch))).await.is_err() || is_last {
                return Ok(());
            }
        }
    }

    async fn fill(&mut self, cursor: &mut Cursor<RawDocumentBuf>) -> Result<(), DbError> {
        while self.budget.has_room() && cursor.advance().await? {
            let document = cursor.current();
            self.budget.spend(document.as_bytes().len());
            self.batch.push((self.parse)(document)?);

            self.documents_read += 1;
            if let Some(bookmark) = &mut self.bookmark {
                bookmark.pass(document)?;
            }
        }
        Ok(())
    }
}

const PAGE_BYTES: usize = 2 * 1024 * 1024;

#[derive(Clone, Copy)]
pub struct PageBudget {
    documents: usize,
    bytes: usize,
}

impl PageBudget {
    pub fn of(documents: usize) -> Self {
        Self {
            documents,
            bytes: PAGE_BYTES,
        }
    }

    pub fn has_room(self) -> bool {
        self.documents > 0 && self.bytes > 0
    }

    /// Counts one document.
    pub fn spend(&mut self, bytes: usize) {
        self.documents = self.documents.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}
