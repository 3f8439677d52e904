//! Reporting an attempt: what its caller is told, its log line, its count and, unless stored with
//! the change, its audit entry.

use std::slice;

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
    pub fn in_request(request: &Result<Request, BadRequest>) -> Self {
        match request {
            Ok(sent) => {
                let hash = sent.evidence.as_ref().map(|evidence| &evidence.hash);
                Self::new(Some(&sent.target), hash, sent.operation.funding())
            }
            Err(bad) => Self::new(bad.target.as_ref(), bad.hash.as_ref(), None),
        }
    }

    fn new(target: Option<&EscrowRef>, hash: Option<&TxHash>, funding: Option<&Fund>) -> Self {
        let named_contract = target.and_then(EscrowRef::contract);
        let funded_contract = funding.map(|funding| &funding.contract_id);

        Self {
            escrow_id: target.and_then(EscrowRef::likely_id),
            contract_id: named_contract.or(funded_contract).cloned(),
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

/// A series that first appears at 1 shows Prometheus no increase, so those that alerts watch start
/// at 0.
pub fn count_from_zero(metrics: &Metrics) {
    let watched = [
        Outcome::Success.into(),
        ErrorCode::OutcomeUnknown.name(),
        ErrorCode::DatabaseUnavailable.name(),
        ErrorCode::InvalidRecord.name(),
    ];
    for action in Action::iter() {
        for outcome in watched {
            let labels = [("action", action.name()), ("outcome", outcome)];
            metrics.operations.get_or_create(&labels).inc_by(0);
        }
    }

    for cause in Locks::FAILURE_CAUSES {
        let labels = [("cause", cause)];
        metrics.lock_failures.get_or_create(&labels).inc_by(0);
    }
}

impl EscrowService {
    /// Adds the details that only staff are told. If they cannot be read, the reply goes without.
    pub(super) async fn add_details(
        &self,
        result: &mut Result<Applied, Error>,
        caller: &Caller,
        hash: Option<TxHash>,
        deadline: Instant,
    ) {
        match result {
            Ok(applied) => {
                let escrows = slice::from_mut(&mut applied.escrow);
                self.reads
                    .explain_corrections(caller, escrows, deadline)
                    .await
                    .ok();
            }
            Err(Error::Refused(refusal @ Refusal::HashReused)) if caller.is_staff() => {
                if let Some(hash) = hash
                    && let Ok(Some(owner)) = self.hash_owner(hash, deadline).await
                {
                    *refusal = Refusal::HashReusedBy(owner);
                }
            }
            Err(_) => {}
        }
    }

    /// The escrow that lists the hash, or else the one for which the audit trail has it.
    async fn hash_owner(&self, hash: TxHash, deadline: Instant) -> Result<Option<Id>, Error> {
        let escrows = self
            .store
            .escrows
            .find_by_hash(vec![&hash], deadline)
            .await?;
        if let Some(found) = escrows.first() {
            return Ok(Some(found.id));
        }

        let key = hash.key().to_owned();
        Ok(self.store.audit.key_owner(key, deadline).await?)
    }

    /// Logs, counts and audits an attempt, and returns its result.
    pub fn report(
        &self,
        action: Action,
        began: Instant,
        attempt: Attempt,
    ) -> Result<Applied, Error> {
        let Attempt {
            mut entry,
            result,
            funding,
        } = attempt;

        let outcome = match &result {
            Ok(applied) if applied.is_replay => {
                entry.outcome = Outcome::Replayed;
                Outcome::Replayed.into()
            }
            Ok(_) => Outcome::Success.into(),
            Err(error) => {
                entry = entry.failed(error.code());
                entry.detail = Some(error.to_string());
                error.code().name()
            }
        };

        log(
            action,
            began,
            &entry,
            funding.as_deref(),
            result.as_ref().err(),
        );
        self.count(action, outcome);

        // A success was stored with the change itself.
        if entry.outcome != Outcome::Success {
            self.audit.add(entry);
        }
        result
    }

    fn count(&self, action: Action, outcome: &'static str) {
        let labels = [("action", action.name()), ("outcome", outcome)];
        self.metrics.operations.get_or_create(&labels).inc();
    }
}

// Callers' text goes in as `&str` fields, which every log format quotes and escapes.
fn log(
    action: Action,
    began: Instant,
    entry: &AuditEntry,
    funding: Option<&Fund>,
    failure: Option<&Error>,
) {
    // A macro, because each line's level must be known at compile time.
    macro_rules! log {
        ($level:ident, $($rest:tt)+) => {
            $level!(
                request_id = entry.request_id.as_str(),
                trace_id = trace_id(),
                user_id = entry.caller.user_id.as_str(),
                escrow_id = entry.escrow_id.map(display),
                delivery_id = funding.map(|funding| display(funding.delivery)),
                amount = funding.map(|funding| display(&funding.amount)),
                asset = funding.map(|funding| funding.asset.as_str()),
                hash = entry.transaction_hash.as_deref(),
                duration_ms = u64::try_from(began.elapsed().as_millis()).ok(),
                lock_wait_ms = entry.lock_wait_ms,
                $($rest)+
            )
        };
    }

    let error = match failure {
        Some(error) => error,
        None if entry.outcome == Outcome::Success => {
            return log!(info, "Escrow {}", action.past_tense());
        }
        None => return log!(info, action = action.name(), "Replayed"),
    };

    let action = action.name();
    let code = error.code().name();
    let cause = error.cause();
    match error.code() {
        ErrorCode::LockUnavailable => log!(warn, action, cause, "Failed to acquire lock"),
        ErrorCode::AlreadyReleased => log!(warn, action, "Escrow already released"),
        ErrorCode::RateLimited => log!(debug, action, code, "Refused"),
        _ if error.code().is_server_error() => log!(error, action, code, cause, "Failed"),
        _ => log!(info, action, code, cause, "Refused"),
    }
}
