//! One client of the driver, and what is known of the server through it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use mongodb::{Client, options::ClientOptions};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::database::POOL_SIZE;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const BULK_WRITE_PAUSE: Duration = Duration::from_secs(60);

/// One client and its connections.
pub struct Connections {
    pub client: Client,
    options: ClientOptions,
    has_timed_out: AtomicBool,
}

impl Connections {
    pub fn open(options: ClientOptions) -> mongodb::error::Result<Self> {
        Ok(Self {
            client: Client::with_options(options.clone())?,
            options,
            has_timed_out: false.into(),
        })
    }

    pub fn reopen(&self) -> mongodb::error::Result<Self> {
        Self::open(self.options.clone())
    }

    pub fn pool_size(&self) -> usize {
        match self.options.max_pool_size {
            // To the driver, zero means no limit.
            None | Some(0) => POOL_SIZE as usize,
            Some(size) => size as usize,
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.load(Ordering::Relaxed)
    }

    pub fn note_timeout(&self) {
        self.has_timed_out.store(true, Ordering::Relaxed);
    }
}

/// Left to itself, a dropped client would wait for ever to end its sessions on a silent connection.
impl Drop for Connections {
    fn drop(&mut self) {
        let shutdown = self.client.clone().shutdown().immediate(true);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async { timeout(SHUTDOWN_TIMEOUT, shutdown).await });
        }
    }
}

/// The time from which `bulkWrite` may be used. There is none on a server older than MongoDB 8.
pub struct BulkWrite(watch::Sender<Option<Instant>>);

impl BulkWrite {
    pub fn new(is_version_8: bool) -> Self {
        Self(watch::Sender::new(is_version_8.then(Instant::now)))
    }

    pub fn is_available(&self) -> bool {
        self.0.borrow().is_some_and(|from| from <= Instant::now())
    }

    pub fn pause(&self) {
        self.0.send_replace(Some(Instant::now() + BULK_WRITE_PAUSE));
    }
}
