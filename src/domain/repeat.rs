//! Whether an escrow already shows what a command asks for.

use super::{Command, Escrow, Funding, Operation, Refusal, State, TransactionKind, is_same_code};

/// The same hash with other terms is a refusal.
pub(super) fn is_repeat(command: &Command, escrow: &Escrow) -> Result<bool, Refusal> {
    // A contract funds and settles each number once, so proof knows a repeat under a fee bump's other hash too.
    if let Some(payout) = command.payout() {
        let is_proved = escrow.settlement.as_ref() == Some(&payout.shares);
        return Ok(
            payout.is_like(escrow) && (is_proved || command.hashes().any(|hash| escrow.is_settled_by(hash)))
        );
    }
    let lists = |kind| command.evidence.as_ref().is_some_and(|evidence| escrow.lists(kind, &evidence.hash));
    match &command.operation {
        Operation::Fund(funding) if escrow.is_funded() && lists(TransactionKind::Fund) => {
            first_difference(funding, escrow).map_or(Ok(true), |field| Err(Refusal::FundedDifferently(field)))
        }
        Operation::Fund(_) => Ok(escrow.is_funded() && command.proof().is_some_and(|it| it.is_about(escrow))),
        Operation::Release { .. } => Ok(escrow.state == State::Released && lists(TransactionKind::Release)),
        Operation::Refund { .. } => Ok(escrow.state == State::Refunded && lists(TransactionKind::Refund)),
        Operation::Resolve(resolution)
            if escrow.is_settled() && command.hashes().any(|hash| escrow.is_settled_by(hash)) =>
        {
            match escrow.payer_share() {
                Some(share) if share != resolution.payer_amount => Err(Refusal::SettledDifferently(share)),
                _ => Ok(true),
            }
        }
        Operation::Resolve(_) => Ok(false),
        Operation::Annotate(_) => Ok(escrow.resolved_by.is_some()),
        // The dispute may be heard of only after its end.
        Operation::Dispute => Ok(escrow.state == State::Disputed || escrow.is_settled()),
        Operation::Link { on_chain_id } => Ok(escrow.on_chain_id == Some(*on_chain_id)),
        Operation::Correct(amendment) => {
            let fingerprint = amendment.fingerprint();
            Ok(escrow.corrections.iter().any(|it| it.fingerprint == fingerprint))
        }
    }
}

/// What a caller's repeat of a resolution adds, if the follower recorded the money and no caller has spoken yet.
pub(super) fn annotation(command: &Command, escrow: &Escrow) -> Option<Command> {
    let Operation::Resolve(resolution) = &command.operation else { return None };
    let has_news = resolution.reason.is_some() || resolution.delivery_status.is_some();
    (has_news && escrow.is_proved() && escrow.resolved_by.is_none()).then(|| Command {
        operation: Operation::Annotate(resolution.clone()),
        evidence: None,
        ..command.clone()
    })
}

/// A term that only one side states is no difference.
fn first_difference(funding: &Funding, escrow: &Escrow) -> Option<&'static str> {
    let issuers = escrow.asset_issuer.as_ref().zip(funding.asset_issuer.as_ref());
    let on_chain_ids = escrow.on_chain_id.zip(funding.on_chain_id);
    [
        ("amount", escrow.amount != funding.amount),
        ("asset", escrow.asset.as_ref().is_some_and(|asset| !is_same_code(asset, &funding.asset))),
        ("assetIssuer", issuers.is_some_and(|(stored, sent)| stored != sent)),
        ("contractId", escrow.contract_id.as_ref().is_some_and(|id| *id != funding.contract_id)),
        ("onChainId", on_chain_ids.is_some_and(|(stored, sent)| stored != sent)),
    ]
    .into_iter()
    .find_map(|(field, differs)| differs.then_some(field))
}
