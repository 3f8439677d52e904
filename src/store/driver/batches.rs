//! Reading very many documents in steady memory.

use std::time::Duration;

use bson::{Document, RawDocument};
use futures_util::{Stream, StreamExt, stream};
use mongodb::options::FindOptions;
use tokio::{sync::mpsc, time::Instant};

use super::{
    error::{DbError, StoreError},
    runner::Runner,
};

const BATCH_SIZE: u32 = 2000;
pub const BATCH_TIMEOUT: Duration = Duration::from_secs(20);

pub fn batch_deadline() -> Instant {
    Instant::now() + BATCH_TIMEOUT
}

/// A task of its own reads one batch ahead, so MongoDB works while the last batch is added up.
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
    let runner = runner.clone();
    options.batch_size = Some(BATCH_SIZE);

    let task = tokio::spawn(async move {
        let read_all = async {
            // This `db` keeps the cursor's client open, even once another has replaced it.
            let (db, connection) = runner.connect(batch_deadline()).await;
            let mut cursor = db
                .bounded(db.collection(collection).find(filter).with_options(options))
                .await?;
            drop(connection);

            loop {
                let mut batch = Vec::new();
                let mut budget = PageBudget::of(BATCH_SIZE as usize);
                let fill = async {
                    while budget.has_room() && cursor.advance().await? {
                        budget.spend(cursor.current().as_bytes().len());
                        batch.push(parse(cursor.current())?);
                    }
                    Ok::<_, DbError>(())
                };

                let (db, connection) = runner.connect(batch_deadline()).await;
                db.bounded(fill).await?;
                drop(connection);

                let is_last = budget.has_room();
                if sender.send(Ok(batch)).await.is_err() || is_last {
                    return Ok::<_, DbError>(());
                }
            }
        };
        if let Err(error) = read_all.await {
            sender.send(Err(error.into())).await.ok();
        }
    });

    // A panic must not look like the end of the stream: closing a period would take the escrows
    // that it never saw for deleted.
    let panic = stream::once(task)
        .filter_map(async |end| Some(Err(StoreError::Unavailable(end.err()?.to_string()))));
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(panic)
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
