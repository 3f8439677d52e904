//! How MongoDB fails: at start-up, as callers see it, and as the write path tells failures apart.

use mongodb::error::{ErrorKind, TRANSIENT_TRANSACTION_ERROR};

use crate::domain::{Id, Refusal};

const WRITE_CONFLICT: i32 = 112;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    // The driver's own message may quote the password.
    #[error(
        "MONGODB_URI must look like mongodb://user:password@host:27017/database; \
         percent-encode special characters in a password"
    )]
    BadUri,
    #[error(
        "MONGODB_URI has an option to correct or remove: \
         the driver does not take {0:?} as it is given"
    )]
    BadOption(String),
    #[error(
        "MONGODB_URI must name the database. Given this URI, the Node backend uses the one called \
         test, so put /test before any ?. That also moves the login to that database: unless the \
         URI is mongodb+srv:// or already sets authSource, add authSource=admin"
    )]
    NoDatabase,
    #[error(
        "MongoDB cannot be reached at {hosts}. Start it, or point MONGODB_URI at a running server \
         (in a checkout, scripts/dev starts one). Cause: {cause}"
    )]
    Unreachable { hosts: String, cause: String },
    #[error("The tlsCAFile or tlsCertificateKeyFile in MONGODB_URI cannot be used: {0}")]
    TlsFile(String),
    #[error("MongoDB did not accept the user name or password in MONGODB_URI")]
    Login,
    #[error(
        "MongoDB refused a step of start-up; the user in MONGODB_URI needs the readWrite role: {}",
        .0.kind
    )]
    Refused(#[from] mongodb::error::Error),
}

/// A failure's text is for the log; callers are told only which kind it is.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Nothing was changed.
    #[error("{0}")]
    Unavailable(String),
    /// Nothing was changed, and repeating will not help.
    #[error("{0}")]
    Rejected(String),
    /// The change may have been committed.
    #[error("{0}")]
    OutcomeUnknown(String),
}

impl From<DbError> for StoreError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Refused(refusal) => Self::Refused(refusal),
            DbError::DuplicateKey => Self::Refused(Refusal::HashReused),
            DbError::DuplicateContract => Self::Refused(Refusal::ContractInUse),
            DbError::Rejected { .. } | DbError::TooLarge => Self::Rejected(error.to_string()),
            DbError::Unconfirmed(_) => Self::OutcomeUnknown(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<mongodb::error::Error> for StoreError {
    fn from(error: mongodb::error::Error) -> Self {
        DbError::from(error).into()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum DbError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{}", .0.kind)]
    Driver(#[from] mongodb::error::Error),
    #[error("a document cannot be encoded or decoded: {0}")]
    Bson(#[from] bson::error::Error),
    /// What was read is no longer so; deciding again will help.
    #[error("another writer kept changing the same documents")]
    Changed,
    /// Someone else has just stored a document under the same unique key.
    #[error("another writer kept creating the same documents")]
    AlreadyExists,
    /// This service gave the attempt up, and the next one may succeed.
    #[error("the attempt had to start over too often")]
    StartOver,
    #[error("the idempotency key is taken")]
    DuplicateKey,
    #[error("the contract id is taken")]
    DuplicateContract,
    /// A validator or a unique index refuses it, and will again.
    #[error("the write was rejected: {cause}")]
    Rejected { cause: String, document: Option<Id> },
    #[error("a document is larger than MongoDB allows")]
    TooLarge,
    #[error("the write failed: {0}")]
    WriteFailed(String),
    /// The work was turned away before it was sent to MongoDB.
    #[error("{0}")]
    Busy(&'static str),
    #[error("no answer in time")]
    Timeout,
    #[error("the commit was not confirmed: {0}")]
    Unconfirmed(String),
}

impl DbError {
    pub const BACKLOG: Self = Self::Busy("too much work is already waiting for the database");

    /// No server could be selected, and the driver has already waited for one.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Driver(error) => matches!(*error.kind, ErrorKind::ServerSelection { .. }),
            _ => false,
        }
    }

    /// Another transaction holds a document, or has changed it.
    pub fn is_conflict(&self) -> bool {
        match self {
            Self::Changed | Self::AlreadyExists | Self::StartOver => true,
            Self::Driver(error) => has_code(error, WRITE_CONFLICT),
            _ => false,
        }
    }

    /// Nothing was changed, and the same command may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Changed | Self::AlreadyExists | Self::StartOver => true,
            Self::Driver(error) => {
                error.contains_label(TRANSIENT_TRANSACTION_ERROR) && !self.is_outage()
            }
            _ => false,
        }
    }
}

pub fn has_code(error: &mongodb::error::Error, code: i32) -> bool {
    matches!(&*error.kind, ErrorKind::Command(failure) if failure.code == code)
}

impl StoreError {
    /// For a write that may have been stored although its answer never came.
    pub fn after_a_write(self) -> Self {
        match self {
            Self::Unavailable(cause) => Self::OutcomeUnknown(cause),
            other => other,
        }
    }
}
