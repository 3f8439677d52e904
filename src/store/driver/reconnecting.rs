//! The driver's client, replaced when its connections go silent.
//!
//! The driver has no socket time-out. If a firewall forgets the pooled connections, each one costs
//! a request its whole deadline before it is closed. So once any call has timed out, a new client
//! is tried, and it takes over if it gets an answer.

use std::{sync::Arc, time::Duration};

use bson::doc;
use tokio::{sync::watch, time::Instant};
use tracing::info;

use super::database::Database;
use crate::runtime::{Round, Worker};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A server that is merely slow should not also be sent a stream of new connections.
const MIN_CLIENT_LIFETIME: Duration = Duration::from_secs(2);
/// For one call of work that belongs to no request.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Reconnecting(watch::Sender<Database>);

impl Reconnecting {
    pub fn new(db: Database) -> Self {
        Self(watch::Sender::new(db))
    }

    /// The current client, on which every call ends by `deadline`.
    pub fn until(&self, deadline: Instant) -> Database {
        self.0.borrow().until(deadline)
    }

    pub fn background(&self) -> Database {
        self.until(Instant::now() + BACKGROUND_TIMEOUT)
    }
}

impl Worker for Reconnecting {
    async fn round(&mut self) -> Round {
        let current = self.background();
        if !current.connections.has_timed_out() {
            return Ok(CHECK_INTERVAL);
        }

        let connections = Arc::new(current.connections.reopen()?);
        let fresh = current.on(connections);
        // If this gets no answer either, the server itself is away, and the probes say so.
        let ping = fresh.handle.run_command(doc! { "ping": 1 });
        if fresh.bounded(ping).await.is_err() {
            return Ok(MIN_CLIENT_LIFETIME);
        }

        self.0.send_replace(fresh);
        info!("Opened new connections to MongoDB, because a call timed out");
        Ok(MIN_CLIENT_LIFETIME)
    }
}
