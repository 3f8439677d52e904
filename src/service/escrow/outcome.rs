//! Reporting an attempt: what its caller is told, its log line, its count and, unless stored with the change, its audit entry.

use strum::IntoEnumIterator;
use tokio::time::Instant;
use tracing::{debug, error, info, warn};

use super::{BadRequest, EscrowService};
use crate::{
    domain::{
        Action, AuditEntry, Caller, Command, ErrorCode, EscrowRef, Fund, Id, Outcome, Refusal,
        Request, Stamp, TxHash,
    },
    redis::Locks,
    runtime::{Metrics, telemetry::trace_id},
    service::error::Error,
    store::Applied,
};

/// How an attempt ended, and its audit entry with as much as was known by then.
pub struct Attempt {
    pub entry: AuditEntry,
    pub result: Result<Applied, Error>,
    /// What was asked for, if it was a funding.
    pub funding: Option<Box<Fund>>,
}

impl Attempt {
    pub fn of(command: &Command, result: Result<Applied, Error>) -> Self {
        let funding = command.operation.funding().cloned().map(Box::new);
        Self {
            entry: AuditEntry::of(command, Stamp::now()),
            result,
            funding,
        }
    }
}

/// What a request names, so that an early refusal still shows in the right escrow's trail.
pub struct Named {
    escrow_id: Option<Id>,
    pub contract_id: Option<String>,
    pub hash: Option<TxHash>,
    funding: Option<Box<Fund>>,
}

impl Named {
    pub fn by(request: &Result<Request, BadRequest>) -> Self {
        let (target, hash, funding) = match request {
            Ok(sent) => {
                let hash = sent.evidence.as_ref().map(|evidence| &evidence.hash);
                (Some(&sent.target), hash, sent.operation.funding())
            }
            Err(bad) => (bad.target.as_ref(), bad.hash.as_ref(), None),
        };
        let funded_contract = funding.map(|funding| &funding.contract_id);

        Self {
            escrow_id: target.and_then(EscrowRef::likely_id),
            contract_id: target
                .and_then(EscrowRef::contract)
                .or(funded_contract)
                .cloned(),
            hash: hash.cloned(),
            funding: funding.cloned().map(Box::new),
        }
    }

    pub fn refused(self, mut entry: AuditEntry, error: Error) -> Attempt {
        entry.escrow_id = self.escrow_id;
        entry.contract_id = self.contract_id;
        entry.transaction_hash = self.hash.map(|hash| hash.as_sent().to_owned());
        Attempt {
            entry,
            result: Err(error),
            funding: self.funding,
        }
    }
}

/// A series that first appears at 1 shows Prometheus no increase, so those that alerts watch start at 0.
pub fn count_from_zero(metrics: &Metrics) {
    let watched = [
        Outcome::Success.into(),
        ErrorCode::OutcomeUnknown.name(),
        ErrorCode::DatabaseUnavailable.name(),
        ErrorCode::InvalidRecord.name(),
    ];
    for (action, outcome) in
        Action::iter().flat_map(|action| watched.map(|outcome| (action, outcome)))
    {
        metrics
            .operations
            .get_or_create(&[("action", action.name()), ("outcome", outcome)])
            .inc_by(0);
    }
    for cause in Locks::FAILURE_CAUSES {
        metrics
            .lock_failures
            .get_or_create(&[("cause", cause)])
            .inc_by(0);
    }
}

impl EscrowService {
    /// Adds what only staff are told. The outcome stands even if its reply must go without that.
    pub(super) async fn add_details(
        &self,
        result: &mut Result<Applied, Error>,
        caller: &Caller,
        hash: Option<TxHash>,
        deadline: Instant,
    ) {
        match (result, hash) {
            (Ok(Applied { escrow, .. }), _) => {
                self.reads
                    .explain_corrections(caller, std::slice::from_mut(escrow), deadline)
                    .await
                    .ok();
            }
            (Err(Error::Refused(refusal @ Refusal::HashReused)), Some(hash))
                if caller.is_staff() =>
            {
                *refusal = self
                    .hash_owner(hash, deadline)
                    .await
                    .map_or(Refusal::HashReused, Refusal::HashReusedBy);
            }
            _ => {}
        }
    }

    async fn hash_owner(&self, hash: TxHash, deadline: Instant) -> Option<Id> {
        match self
            .store
            .escrows
            .find_by_hash(vec![&hash], deadline)
            .await
            .ok()?
            .first()
        {
            Some(found) => Some(found.id),
            None => self
                .store
                .audit
                .key_owner(hash.key().to_owned(), deadline)
                .await
                .ok()?,
        }
    }

    pub fn report(
        &self,
        action: Action,
        began: Instant,
        Attempt {
            entry,
            result,
            funding,
        }: Attempt,
    ) -> Result<Applied, Error> {
        let (entry, outcome) = match &result {
            Ok(applied) if applied.is_replay => (
                AuditEntry {
                    outcome: Outcome::Replayed,
                    ..entry
                },
                Outcome::Replayed.into(),
            ),
            Ok(_) => (entry, Outcome::Success.into()),
            Err(error) => (
                AuditEntry {
                    detail: Some(error.to_string()),
                    ..entry.failed(error.code())
                },
                error.code().name(),
            ),
        };
        let ending = result
            .as_ref()
            .map_or_else(Ending::Failed, |_| Ending::Done);
        log(action, began, &entry, funding.as_deref(), ending);
        self.metrics
            .operations
            .get_or_create(&[("action", action.name()), ("outcome", outcome)])
            .inc();
        if entry.outcome != Outcome::Success {
            self.audit.add(entry);
        }
        result
    }

    /// A front end asks again every few seconds, so this leaves no audit entry.
    pub fn report_waiting(&self, began: Instant, attempt: &Attempt) {
        log(
            Action::Fund,
            began,
            &attempt.entry,
            attempt.funding.as_deref(),
            Ending::Waiting,
        );
        self.metrics
            .operations
            .get_or_create(&[("action", Action::Fund.name()), ("outcome", "waiting")])
            .inc();
    }
}

enum Ending<'a> {
    Done,
    Waiting,
    Failed(&'a Error),
}

// Callers' text goes in as `&str` fields, which every log format quotes and escapes.
fn log(
    action: Action,
    began: Instant,
    entry: &AuditEntry,
    funding: Option<&Fund>,
    ending: Ending<'_>,
) {
    // A macro, because each line's level must be known at compile time.
    macro_rules! log {
        ($level:ident, $($rest:tt)+) => {
            $level!(
                request_id = entry.request_id.as_str(),
                trace_id = trace_id(),
                user_id = entry.caller.user_id.as_str(),
                escrow_id = entry.escrow_id.map(display),
                delivery_id = funding.map(|it| display(it.delivery)),
                amount = funding.map(|it| display(&it.amount)),
                asset = funding.map(|it| it.asset.as_str()),
                hash = entry.transaction_hash.as_deref(),
                duration_ms = u64::try_from(began.elapsed().as_millis()).ok(),
                lock_wait_ms = entry.lock_wait_ms,
                $($rest)+
            )
        };
    }
    let error = match (ending, &entry.outcome) {
        (Ending::Failed(error), _) => error,
        (Ending::Waiting, _) => return log!(info, "Waiting for the transaction"),
        (Ending::Done, Outcome::Success) => return log!(info, "Escrow {}", action.past_tense()),
        (Ending::Done, _) => return log!(info, action = action.name(), "Replayed"),
    };
    let (action, code, cause) = (action.name(), error.code().name(), error.cause());
    match error.code() {
        ErrorCode::LockUnavailable => log!(warn, action, cause, "Failed to acquire lock"),
        ErrorCode::AlreadyReleased => log!(warn, action, "Escrow already released"),
        ErrorCode::RateLimited => log!(debug, action, code, "Refused"),
        _ if error.code().is_server_error() => log!(error, action, code, cause, "Failed"),
        _ => log!(info, action, code, cause, "Refused"),
    }
}
