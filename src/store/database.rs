//! The connection, its bounds, and the one way in which documents are read.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use futures_util::TryStreamExt;
use mongodb::{
    Client, ClientSession, Collection,
    error::ErrorKind,
    event::{EventHandler, cmap::CmapEvent},
    options::{DatabaseOptions, FindOptions, ReadConcern, ReadPreference, WriteConcern},
};
use serde::Serialize;
use strum::Display;

use super::{ConnectError, DbError, uri};
use crate::metrics::Metrics;

pub const ESCROWS: &str = "escrows";
pub const DELIVERIES: &str = "deliveries";
pub const DISPUTES: &str = "disputes";
pub const USERS: &str = "users";
pub const AUDIT: &str = "escrow_audit";

// The URI may set these four. The driver's own are 30 s, 10 s, 10 s and 10 connections.
const SERVER_SELECTION_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(1);
const POOL_SIZE: u32 = 64;

const WIRE_VERSION_8_0: i32 = 25;
const MAJORITY_TIMEOUT: Duration = Duration::from_secs(2);
/// A first batch is 101 documents unless asked otherwise, and each further one is a round trip.
const DOCUMENTS_PER_REPLY: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Topology {
    Standalone,
    #[serde(rename = "replica set")]
    #[strum(to_string = "replica set")]
    ReplicaSet,
    Sharded,
}

impl Topology {
    /// The write concern that is answered only once the write is on disk, on a majority of the members.
    pub(super) fn durable(self) -> WriteConcern {
        let mut concern = match self {
            // Asked for a majority, a server leaves the wait for its journal to replication. This one
            // has none, so it would answer at once and could lose the write in a crash.
            Self::Standalone => WriteConcern::nodes(1),
            Self::ReplicaSet | Self::Sharded => WriteConcern::majority(),
        };
        (concern.journal, concern.w_timeout) = (Some(true), Some(MAJORITY_TIMEOUT));
        concern
    }
}

#[derive(Clone)]
pub struct Database {
    pub(super) handle: mongodb::Database,
    pub(super) has_bulk_write: Arc<AtomicBool>,
    pub topology: Topology,
}

impl Database {
    /// Writes nothing.
    pub async fn connect(uri: &str, metrics: Arc<Metrics>) -> Result<Self, ConnectError> {
        let mut options = uri::client_options(uri).await?;
        let hosts = options.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        options.server_selection_timeout.get_or_insert(SERVER_SELECTION_TIMEOUT);
        options.connect_timeout.get_or_insert(CONNECT_TIMEOUT);
        options.heartbeat_freq.get_or_insert(HEARTBEAT);
        options.max_pool_size.get_or_insert(POOL_SIZE);
        options.app_name.get_or_insert_with(|| env!("CARGO_PKG_NAME").to_owned());
        // The promises rest on these and on the write concern, so the URI cannot weaken them.
        options.selection_criteria = Some(ReadPreference::Primary.into());
        options.read_concern = Some(ReadConcern::majority());
        options.cmap_event_handler = Some(EventHandler::callback(move |event| count(&metrics, &event)));

        let handle = Client::with_options(options)?.default_database().ok_or(ConnectError::NoDatabase)?;
        let hello = handle.run_command(doc! { "hello": 1 }).await.map_err(|error| match *error.kind {
            ErrorKind::Authentication { .. } => ConnectError::Login,
            kind => ConnectError::Unreachable { hosts, cause: first_cause(&kind.to_string()) },
        })?;
        let topology = match hello.get_str("msg") {
            Ok("isdbgrid") => Topology::Sharded,
            _ if hello.contains_key("setName") => Topology::ReplicaSet,
            _ => Topology::Standalone,
        };
        let durable = DatabaseOptions::builder().write_concern(topology.durable()).build();
        let handle = handle.client().database_with_options(handle.name(), durable);
        let is_version_8 = hello.get_i32("maxWireVersion").is_ok_and(|version| version >= WIRE_VERSION_8_0);
        Ok(Self { handle, has_bulk_write: Arc::new(is_version_8.into()), topology })
    }

    pub(super) fn collection(&self, name: &str) -> Collection<RawDocumentBuf> {
        self.handle.collection(name)
    }

    /// Shows `visit` each match, inside the session's transaction if there is one.
    pub(super) async fn for_each(
        &self,
        session: Option<&mut ClientSession>,
        collection: &str,
        filter: Document,
        mut options: FindOptions,
        mut visit: impl FnMut(&RawDocument),
    ) -> Result<(), DbError> {
        options.batch_size = Some(DOCUMENTS_PER_REPLY);
        let collection = self.collection(collection);
        let find = collection.find(filter).with_options(options);
        if let Some(session) = session {
            let mut cursor = find.session(&mut *session).await?;
            while cursor.advance(session).await? {
                visit(cursor.current());
            }
        } else {
            let mut cursor = find.await?;
            while let Some(document) = cursor.try_next().await? {
                visit(&document);
            }
        }
        Ok(())
    }
}

/// The driver describes the whole topology; the first server's error is the part that helps.
fn first_cause(description: &str) -> String {
    let cause = description.split_once("Error: Kind: ").map_or(description, |(_, cause)| cause);
    cause.split(", labels:").next().unwrap_or(cause).to_owned()
}

fn count(metrics: &Metrics, event: &CmapEvent) {
    let (state, step) = match event {
        CmapEvent::ConnectionCreated(_) => ("open", 1),
        CmapEvent::ConnectionClosed(_) => ("open", -1),
        CmapEvent::ConnectionCheckedOut(_) => ("in_use", 1),
        CmapEvent::ConnectionCheckedIn(_) => ("in_use", -1),
        _ => return,
    };
    metrics.mongodb_connections.get_or_create(&[("state", state)]).inc_by(step);
}
