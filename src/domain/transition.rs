//! What an operation does to an escrow and its delivery. It cannot fail: whether the operation is
//! allowed has been settled before.

use super::{
    Command, Delivery, DeliveryStep, Escrow, Funding, Operation, State, Timestamp, Transaction,
    TransactionKind,
};

pub(super) fn transition(
    command: &Command,
    mut escrow: Escrow,
    delivery: Option<&Delivery>,
    now: Timestamp,
) -> (Escrow, Option<DeliveryStep>) {
    escrow.updated_at = Some(now);
    let step = match &command.operation {
        Operation::Fund(funding) => {
            take_terms(&mut escrow, funding);
            (escrow.state, escrow.locked_at) = (State::Locked, Some(now));
            escrow.expires_at = command.policy.escrow_lifetime.map(|it| now.plus(it)).or(escrow.expires_at);
            list(&mut escrow, TransactionKind::Fund, command, now);
            match delivery {
                Some(delivery) => delivery.status_is("pending").then_some(DeliveryStep::Fund),
                None => funding.create_delivery.clone().map(DeliveryStep::CreateFunded),
            }
        }
        Operation::Release { .. } => {
            (escrow.state, escrow.released_at) = (State::Released, Some(now));
            list(&mut escrow, TransactionKind::Release, command, now);
            delivery.map(|_| DeliveryStep::Complete)
        }
        Operation::Refund { .. } => {
            (escrow.state, escrow.refunded_at) = (State::Refunded, Some(now));
            list(&mut escrow, TransactionKind::Refund, command, now);
            delivery.filter(|delivery| !delivery.is_finished()).map(|_| DeliveryStep::Cancel)
        }
    };
    (escrow, step)
}

/// A pending escrow holds what was planned; the funding says what really moved.
fn take_terms(escrow: &mut Escrow, funding: &Funding) {
    escrow.contract_id = Some(funding.contract_id.clone());
    escrow.on_chain_id = funding.on_chain_id.or(escrow.on_chain_id);
    escrow.amount = funding.amount.clone();
    escrow.asset = Some(funding.asset.clone());
    escrow.asset_issuer = funding.asset_issuer.clone().or(escrow.asset_issuer.take());
    escrow.funded_by = funding.funded_by.clone().or(escrow.funded_by.take());
}

/// Adds the command's transaction, in place of a pending escrow's own entry for it.
fn list(escrow: &mut Escrow, kind: TransactionKind, command: &Command, now: Timestamp) {
    let Some(evidence) = &command.evidence else { return };
    escrow.transactions.retain(|entry| !(entry.is(kind) && evidence.hash.same_as(&entry.hash)));
    escrow.transactions.push(Transaction {
        hash: evidence.hash.as_sent().to_owned(),
        kind: kind.name().to_owned(),
        ledger: evidence.ledger().map(u64::from),
        recorded_at: Some(now),
    });
}
