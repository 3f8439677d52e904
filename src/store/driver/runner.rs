//! Runs each piece of work in a task of its own, which ends by its deadline. A client that hangs up
//! therefore never interrupts the driver.

use std::sync::Arc;

use bson::doc;
use mongodb::options::FindOptions;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{
    commands,
    database::Database,
    error::{DbError, StoreError},
    queue::MAX_WAITING,
    reconnecting::Reconnecting,
    write::Write,
};
use crate::runtime::Traffic;

#[derive(Clone)]
pub struct Runner {
    pub client: Reconnecting,
    pub traffic: Traffic,
    permits: Arc<Semaphore>,
    /// Three quarters of the pool. The rest is kept for the writer and the reaper, which do not
    /// come through here.
    connections: Arc<Semaphore>,
}

impl Runner {
    pub fn new(client: Reconnecting) -> Self {
        let pool_size = client.background().connections.pool_size();
        Self {
            client,
            traffic: Traffic::default(),
            permits: Arc::new(Semaphore::new(MAX_WAITING)),
            connections: Arc::new(Semaphore::new(pool_size - pool_size / 4)),
        }
    }

    pub fn permit(&self) -> Result<OwnedSemaphorePermit, DbError> {
        Arc::clone(&self.permits)
            .try_acquire_owned()
            .map_err(|_| DbError::BACKLOG)
    }

    /// Waits for a share of the pool, which lasts while the second value does. Past the deadline,
    /// every call fails.
    pub async fn connect(&self, deadline: Instant) -> (Database, impl Send + use<>) {
        let share = timeout_at(deadline, Arc::clone(&self.connections).acquire_owned()).await;
        (self.client.until(deadline), share)
    }

    pub async fn run<T, F>(
        &self,
        deadline: Instant,
        work: impl FnOnce(Database) -> F,
    ) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, DbError>> + Send + 'static,
    {
        let permit = self.permit()?;
        let (db, connection) = self.connect(deadline).await;

        // The task holds both until the work ends, even if the caller is gone by then.
        let work = Box::pin(work(db));
        let task = tokio::spawn(async move {
            let result = work.await;
            drop(permit);
            drop(connection);
            result
        });

        match task.await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(
                error @ (DbError::Refused(_) | DbError::Rejected { .. } | DbError::TooLarge),
            )) => Err(error.into()),
            // No plan is committed here. A caller whose write matters if it landed uses
            // `after_a_write`.
            Ok(Err(error)) => {
                self.traffic.note_failure();
                Err(StoreError::Unavailable(error.to_string()))
            }
            Err(panic) => Err(StoreError::Unavailable(panic.to_string())),
        }
    }

    pub async fn find_by_id<T: DeserializeOwned + Send + 'static>(
        &self,
        collection: &'static str,
        id: String,
        deadline: Instant,
    ) -> Result<Option<T>, StoreError> {
        let filter = doc! { "_id": id };
        let options = FindOptions::default();
        self.run(deadline, |db| async move {
            Ok(db.find_all(collection, filter, options).await?.pop())
        })
        .await
    }

    /// Makes one write, which is on disk when this returns.
    pub async fn write(
        &self,
        collection: &'static str,
        write: Write,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        self.run(deadline, |db| async move {
            commands::send_one(&db, collection, write).await.map(drop)
        })
        .await
    }
}
