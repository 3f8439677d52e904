//! A funding that is reported before it is submitted. It is kept, and run again when its transaction appears.

use std::sync::Arc;

use tokio::time::Instant;

use super::ChainService;
use crate::{
    domain::{Action, AuditEntry, Command, ErrorCode, Request, Timestamp},
    features::chain::{
        rules::{MAX_WAITING_PER_CUSTOMER, MAX_WAITING_PER_STAFF, WaitingFunding},
        store::ChainStore,
    },
    service::{Attempt, Call, Error, EscrowService, Identity, detached},
    store::Applied,
};

pub enum Submitted {
    Applied(Box<Applied>),
    WaitingUntil(Timestamp),
}

impl ChainService {
    /// As [`EscrowService::submit`], but a funding whose transaction the node lacks is kept for the follower.
    pub async fn submit_or_keep(
        self: Arc<Self>,
        call: Call,
        request: Request,
    ) -> Result<Submitted, Error> {
        detached(async move {
            let began = Instant::now();
            let mut attempt = self
                .escrow_service
                .attempt_request(&call, Action::Fund, Ok(request.clone()))
                .await;
            match (
                attempt.result.as_ref().err().map(Error::code),
                as_report(&call, request),
            ) {
                (Some(ErrorCode::TransactionNotFound), Some(report)) => {
                    match self.keep(&call, report, &attempt.entry).await {
                        Ok(until) => {
                            self.escrow_service.report_waiting(began, &attempt);
                            return Ok(Submitted::WaitingUntil(until));
                        }
                        Err(error) => attempt.result = Err(error),
                    }
                }
                // The follower may never meet such a transaction, so its report ends here.
                (
                    Some(ErrorCode::TransactionFailed | ErrorCode::TransactionMismatch),
                    Some(report),
                ) => {
                    self.store
                        .waiting
                        .finish(report.id(), call.deadline)
                        .await
                        .ok();
                }
                _ => {}
            }
            self.escrow_service
                .report(Action::Fund, began, attempt)
                .map(|applied| Submitted::Applied(Box::new(applied)))
        })
        .await
    }

    /// A new report must pass every check that needs no chain. `tried` has its admitted caller and its escrow.
    async fn keep(
        &self,
        call: &Call,
        report: WaitingFunding,
        tried: &AuditEntry,
    ) -> Result<Timestamp, Error> {
        if let Some(kept) = self.store.waiting.find(report.id(), call.deadline).await? {
            return Ok(kept.expires_at);
        }
        let command = self
            .escrow_service
            .command(
                call,
                tried.caller.clone(),
                Action::Fund,
                Ok(report.request()),
            )
            .await?;
        let command = Command {
            escrow_id: tried.escrow_id.unwrap_or(command.escrow_id),
            ..command
        };
        let facts = self
            .escrow_service
            .store
            .writer
            .facts(&command, call.deadline)
            .await?;
        if let Some(prover) = &self.prover {
            prover
                .check_unpaid(&command, &report.funding, &facts, call.deadline)
                .await?;
        }
        let limit = if tried.caller.is_staff() {
            MAX_WAITING_PER_STAFF
        } else {
            MAX_WAITING_PER_CUSTOMER
        };
        let until = report.expires_at;
        self.store
            .waiting
            .keep(report, limit, call.deadline)
            .await?;
        Ok(until)
    }
}

/// Runs a kept request as its caller. It goes on waiting after a failure that a repeat could mend.
pub async fn complete(
    service: &EscrowService,
    store: &ChainStore,
    report: WaitingFunding,
    deadline: Instant,
) -> Result<(), Error> {
    let claimed = Identity {
        caller: report.caller.clone(),
        issued_at: report.token_issued_at,
    };
    let call = Call {
        claimed,
        request_id: report.request_id.clone(),
        deadline,
        _permit: None,
    };

    let began = Instant::now();
    match Box::pin(service.attempt_request(&call, Action::Fund, Ok(report.request()))).await {
        Attempt {
            result: Err(error), ..
        } if is_passing(error.code()) => return Err(error),
        Attempt {
            result: Ok(Applied {
                is_replay: true, ..
            }),
            ..
        } => {}
        attempt => {
            service.report(Action::Fund, began, attempt).ok();
        }
    }
    Ok(store.waiting.finish(report.id(), deadline).await?)
}

fn as_report(
    call: &Call,
    Request {
        operation,
        evidence,
        ..
    }: Request,
) -> Option<WaitingFunding> {
    let (caller, funding) = (call.claimed.caller.clone(), operation.funding()?.clone());
    let report = WaitingFunding::new(caller, call.request_id.clone(), funding, evidence?);
    Some(WaitingFunding {
        token_issued_at: call.claimed.issued_at,
        ..report
    })
}

fn is_passing(code: ErrorCode) -> bool {
    code.is_server_error()
        || matches!(
            code,
            ErrorCode::TransactionNotFound | ErrorCode::RateLimited
        )
}
