//! The connection, its bounds, and the one way in which documents are read.

use std::{sync::Arc, time::Duration};

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use mongodb::{
    ClientSession, Collection, Cursor, SessionCursor,
    error::ErrorKind,
    event::{EventHandler, cmap::CmapEvent},
    options::{
        ClientOptions, DatabaseOptions, DriverInfo, FindOptions, ReadConcern, ReadPreference,
        WriteConcern,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use strum::Display;
use tokio::time::{Instant, timeout_at};

use super::{
    batches::PageBudget,
    connections::{BulkWrite, Connections},
    error::{ConnectError, DbError},
    uri,
};
use crate::runtime::Metrics;

/// Added to the driver's name, by which this service knows its own transactions. The URI may set
/// the application's name, and the backend may share it.
pub const CLIENT_NAME: &str = env!("CARGO_PKG_NAME");

// The URI may set these four. The driver's own are 30 s, 10 s, 10 s and 10 connections.
const SERVER_SELECTION_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(2);
pub(super) const POOL_SIZE: u32 = 64;

/// Undoing a failed attempt may take this long past the deadline.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(500);
const WIRE_VERSION_7_0: i32 = 21;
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
    /// The write concern that is answered only once the write is on disk, on a majority of the
    /// members.
    pub fn durable(self) -> WriteConcern {
        let mut concern = match self {
            // Asked for a majority, a server leaves the wait for its journal to replication. This
            // one has none, so it would answer at once and could lose the write in a crash.
            Self::Standalone => WriteConcern::nodes(1),
            Self::ReplicaSet | Self::Sharded => WriteConcern::majority(),
        };
        concern.journal = Some(true);
        concern.w_timeout = Some(MAJORITY_TIMEOUT);
        concern
    }
}

#[derive(Clone)]
pub struct Database {
    pub handle: mongodb::Database,
    pub connections: Arc<Connections>,
    pub bulk_write: Arc<BulkWrite>,
    pub topology: Topology,
    wire_version: i32,
    /// None at start-up and in commands such as `check`, which take as long as the data needs.
    deadline: Option<Instant>,
}

impl Database {
    /// Writes nothing.
    pub async fn connect(uri: &str, metrics: Arc<Metrics>) -> Result<Self, ConnectError> {
        let mut options = uri::client_options(uri).await?;
        let hosts = options
            .hosts
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        configure(&mut options, metrics);

        let connections = Connections::open(options).map_err(|error| match *error.kind {
            ErrorKind::Io(_) | ErrorKind::InvalidTlsConfig { .. } => {
                ConnectError::TlsFile(error.kind.to_string())
            }
            _ => error.into(),
        })?;
        let connections = Arc::new(connections);
        let handle = connections
            .client
            .default_database()
            .ok_or(ConnectError::NoDatabase)?;

        let hello = handle.run_command(doc! { "hello": 1 }).await;
        let hello = hello.map_err(|error| match *error.kind {
            ErrorKind::Authentication { .. } => ConnectError::Login,
            kind => ConnectError::Unreachable {
                hosts,
                cause: first_cause(&kind.to_string()),
            },
        })?;
        let topology = match hello.get_str("msg") {
            Ok("isdbgrid") => Topology::Sharded,
            _ if hello.contains_key("setName") => Topology::ReplicaSet,
            _ => Topology::Standalone,
        };

        let durable = DatabaseOptions::builder()
            .write_concern(topology.durable())
            .build();
        let handle = handle
            .client()
            .database_with_options(handle.name(), durable);
        let wire_version = hello.get_i32("maxWireVersion").unwrap_or(WIRE_VERSION_7_0);
        let bulk_write = Arc::new(BulkWrite::new(wire_version >= WIRE_VERSION_8_0));
        Ok(Self {
            handle,
            connections,
            bulk_write,
            topology,
            wire_version,
            deadline: None,
        })
    }

    /// Says so if the server is older than any that is supported.
    pub fn too_old(&self) -> Option<String> {
        let version = match self.wire_version {
            WIRE_VERSION_7_0.. => return None,
            17.. => "6",
            13.. => "5",
            _ => "4",
        };
        Some(format!(
            "This server is MongoDB {version}, and 7.0 or later is needed"
        ))
    }

    pub fn until(&self, deadline: Instant) -> Self {
        Self {
            deadline: Some(deadline),
            ..self.clone()
        }
    }

    pub fn for_cleanup(&self) -> Self {
        let now = Instant::now();
        self.until(self.deadline.map_or(now, |deadline| deadline.max(now)) + CLEANUP_TIMEOUT)
    }

    /// The same database through other connections.
    pub fn on(&self, connections: Arc<Connections>) -> Self {
        let durable = DatabaseOptions::builder()
            .write_concern(self.topology.durable())
            .build();
        Self {
            handle: connections
                .client
                .database_with_options(self.handle.name(), durable),
            connections,
            ..self.clone()
        }
    }

    /// Every call to the driver goes through here. At the deadline its future is dropped, which
    /// makes the driver close the connection. The driver promises nothing more about a dropped
    /// future, which is one more reason to replace the client afterwards.
    pub async fn bounded<T, E: Into<DbError>>(
        &self,
        call: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, DbError> {
        let began = Instant::now();
        let result = match self.deadline {
            None => call.await,
            Some(deadline) if deadline <= began => return Err(DbError::Timeout),
            Some(deadline) => timeout_at(deadline, call).await.map_err(|_| {
                // A call that had no time to begin with says nothing about its connection.
                if began.elapsed() >= SILENCE {
                    self.connections.note_timeout();
                }
                DbError::Timeout
            })?,
        };
        result.map_err(Into::into)
    }

    pub fn collection(&self, name: &str) -> Collection<RawDocumentBuf> {
        self.handle.collection(name)
    }

    pub async fn find_one(
        &self,
        collection: &str,
        filter: Document,
    ) -> Result<Option<RawDocumentBuf>, DbError> {
        self.bounded(self.collection(collection).find_one(filter))
            .await
    }

    pub async fn delete_one(&self, collection: &str, filter: Document) -> Result<(), DbError> {
        self.bounded(self.collection(collection).delete_one(filter))
            .await
            .map(drop)
    }

    /// Collects what `read` makes of each match, and leaves out those for which it returns None.
    pub async fn find_map<T, C: Default + Extend<T>>(
        &self,
        collection: &str,
        filter: Document,
        options: FindOptions,
        read: impl Fn(&RawDocument) -> Option<T>,
    ) -> Result<C, DbError> {
        let mut found = C::default();
        self.for_each(None, collection, filter, options, |document| {
            found.extend(read(document))
        })
        .await?;
        Ok(found)
    }

    /// Returns every match, as one of this service's own records.
    pub async fn find_all<T: DeserializeOwned>(
        &self,
        collection: &str,
        filter: Document,
        options: FindOptions,
    ) -> Result<Vec<T>, DbError> {
        let parse =
            |document: &RawDocument| Some(bson::deserialize_from_slice(document.as_bytes()));
        let found: Vec<_> = self.find_map(collection, filter, options, parse).await?;
        Ok(found.into_iter().collect::<Result<_, _>>()?)
    }

    /// The first matches that fit a page of `count`, and whether that was full.
    pub async fn find_page(
        &self,
        collection: &str,
        filter: Document,
        mut options: FindOptions,
        count: usize,
    ) -> Result<(Vec<RawDocumentBuf>, bool), DbError> {
        options.batch_size = Some(DOCUMENTS_PER_REPLY);
        options.limit = Some(count as i64);
        let collection = self.collection(collection);

        let mut budget = PageBudget::of(count);
        let mut found = Vec::new();
        self.bounded(async {
            let mut cursor = collection.find(filter).with_options(options).await?;
            while budget.has_room() && cursor.advance().await? {
                budget.spend(cursor.current().as_bytes().len());
                found.push(cursor.current().to_owned());
            }
            Ok::<_, DbError>((found, !budget.has_room()))
        })
        .await
    }

    /// Shows `visit` each match, inside the session's transaction if there is one.
    pub async fn for_each(
        &self,
        session: Option<&mut ClientSession>,
        collection: &str,
        filter: Document,
        mut options: FindOptions,
        visit: impl FnMut(&RawDocument),
    ) -> Result<(), DbError> {
        options.batch_size = Some(DOCUMENTS_PER_REPLY);
        let collection = self.collection(collection);
        let find = collection.find(filter).with_options(options);
        self.bounded(async {
            match session {
                Some(session) => {
                    visit_in_session(find.session(&mut *session).await?, session, visit).await
                }
                None => visit_all(find.await?, visit).await,
            }
        })
        .await
    }

    /// As [`Database::for_each`], for a pipeline.
    pub async fn aggregate_each(
        &self,
        session: Option<&mut ClientSession>,
        collection: &str,
        pipeline: Vec<Document>,
        visit: impl FnMut(&RawDocument),
    ) -> Result<(), DbError> {
        let collection = self.collection(collection);
        let rows = collection
            .aggregate(pipeline)
            .batch_size(DOCUMENTS_PER_REPLY);
        self.bounded(async {
            match session {
                Some(session) => {
                    visit_in_session(rows.session(&mut *session).await?, session, visit).await
                }
                None => visit_all(rows.await?, visit).await,
            }
        })
        .await
    }
}

/// Fills in what the URI left open, and overrides what it may not choose.
fn configure(options: &mut ClientOptions, metrics: Arc<Metrics>) {
    options
        .server_selection_timeout
        .get_or_insert(SERVER_SELECTION_TIMEOUT);
    options.connect_timeout.get_or_insert(CONNECT_TIMEOUT);
    options.heartbeat_freq.get_or_insert(HEARTBEAT);
    options.max_pool_size.get_or_insert(POOL_SIZE);
    options
        .app_name
        .get_or_insert_with(|| CLIENT_NAME.to_owned());

    // The promises rest on these and on the write concern, so the URI cannot weaken them.
    options.selection_criteria = Some(ReadPreference::Primary.into());
    options.read_concern = Some(ReadConcern::majority());

    options.driver_info = Some(DriverInfo::builder().name(CLIENT_NAME).build());
    let count_connections = move |event| count(&metrics, &event);
    options.cmap_event_handler = Some(EventHandler::callback(count_connections));
}

async fn visit_all<T>(
    mut cursor: Cursor<T>,
    mut visit: impl FnMut(&RawDocument),
) -> mongodb::error::Result<()> {
    while cursor.advance().await? {
        visit(cursor.current());
    }
    Ok(())
}

async fn visit_in_session<T>(
    mut cursor: SessionCursor<T>,
    session: &mut ClientSession,
    mut visit: impl FnMut(&RawDocument),
) -> mongodb::error::Result<()> {
    while cursor.advance(session).await? {
        visit(cursor.current());
    }
    Ok(())
}

/// The driver describes the whole topology; the first server's error is the part that helps.
fn first_cause(description: &str) -> String {
    let cause = description
        .split_once("Error: Kind: ")
        .map_or(description, |(_, cause)| cause);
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
    metrics
        .mongodb_connections
        .get_or_create(&[("state", state)])
        .inc_by(step);
}
