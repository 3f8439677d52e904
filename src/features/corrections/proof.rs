//! Holding a correction against what the chain shows.

use tokio::time::Instant;

use super::rules::{Correct, OnChain};
use crate::{
    domain::{
        Asset, ChainEvent, Command, Decision, Delivery, Effect, Escrow, Evidence, Facts, Refusal,
        Settlement, Stamp, State, Timestamp, decide,
    },
    features::chain::{Prover, events_in},
    service::Error,
};

fn proved_shares(escrow: &Escrow) -> Option<&Settlement> {
    escrow
        .settlement
        .as_ref()
        .filter(|it| escrow.is_proved() && it.total() == escrow.amount)
}

fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}

/// The command with what the chain shows, if its result agrees with that.
pub async fn check_correction(
    prover: &Prover,
    command: &Command,
    request: &Correct,
    escrow: &Escrow,
    facts: &Facts,
    deadline: Instant,
) -> Result<Command, Error> {
    let escrow = &request.starting_point(escrow, Timestamp::now())?;
    let gives_only_a_number = request.on_chain_id.is_some() && request.contract_id.is_none();
    if gives_only_a_number && escrow.is_funded() && escrow.names_no_contract() {
        return Err(mismatch(
            "the escrow names no real contract, so give its contractId too",
        ));
    }
    let contract = request
        .contract_id
        .as_ref()
        .or(escrow.contract_id.as_ref())
        .filter(|it| prover.chain.config.lists(it));
    let is_pending = match &request.state {
        Some(state) => *state == State::Pending,
        None => !escrow.is_funded() && !request.sets_nothing(),
    };
    let Some((contract, number)) = contract
        .zip(request.on_chain_id.or(escrow.on_chain_id))
        .filter(|_| !is_pending)
    else {
        // Nothing on chain is tied to a pending escrow, or to one from before full proof.
        let was_tied = escrow.on_chain_id.is_some()
            && escrow
                .contract_id
                .as_ref()
                .is_some_and(|it| prover.chain.config.lists(it));
        return match (request.sets_nothing(), is_pending) {
            (true, _) => Err(mismatch(
                "there is nothing to adopt, because the escrow has no onChainId in one of STELLAR_CONTRACT_IDS",
            )),
            (false, false) if was_tied => {
                Err(mismatch("the contract is not one of STELLAR_CONTRACT_IDS"))
            }
            (false, false) if !escrow.is_funded() => Err(mismatch(
                "a pending escrow needs a contractId and an onChainId to be funded",
            )),
            (false, _) => Ok(command.clone()),
        };
    };
    let others = prover
        .store
        .chain_escrows
        .find_on_chain(contract.clone(), vec![number], deadline)
        .await?;
    if let Some(other) = others.iter().find(|other| other.id != escrow.id) {
        return Err(mismatch(format!(
            "the escrow {} has this number on chain",
            other.id
        )));
    }
    let stored = prover.chain.stored(contract, number, deadline).await?;
    let stored =
        stored.ok_or_else(|| mismatch(format!("the contract has no escrow number {number}")))?;
    let payout = find_payout(prover, request, escrow, (contract, number), deadline).await?;

    let named = [
        escrow.named_asset(),
        payout
            .as_ref()
            .and_then(|it| Some(it.payout()?.asset.clone())),
    ];
    let mut known = named
        .into_iter()
        .flatten()
        .chain(prover.chain.config.assets.clone())
        .chain([Asset::read("native", None)]);
    let asset = known
        .find(|asset| stored.is_in(asset))
        .unwrap_or_else(|| escrow.booked_asset());
    let state = payout
        .as_ref()
        .and_then(ChainEvent::payout)
        .map_or_else(|| stored.state_for(escrow), |it| it.shares.state());
    let is_cited = request.sets_nothing() || request.settlement_hash.is_some();
    let evidence = payout
        .as_ref()
        .filter(|_| is_cited)
        .map(Evidence::proved_by)
        .or(command.evidence.clone().filter(|_| is_cited));
    let on_chain = Some(OnChain {
        state,
        amount: stored.amount(),
        asset,
        payout: payout.clone(),
    });
    let command = Command {
        operation: Correct {
            on_chain,
            ..request.clone()
        }
        .into_operation(),
        evidence,
        ..command.clone()
    };

    let Decision::Apply(plan) = decide(&command, facts, Stamp::now())? else {
        return Ok(command);
    };
    let is_new_tie = !escrow.is_funded()
        || (
            &escrow.contract_id,
            escrow.on_chain_id,
            &escrow.asset,
            &escrow.asset_issuer,
        ) != (
            &plan.escrow.contract_id,
            plan.escrow.on_chain_id,
            &plan.escrow.asset,
            &plan.escrow.asset_issuer,
        );
    let asset = plan.escrow.booked_asset();
    let mut trusted = prover
        .chain
        .config
        .assets
        .iter()
        .chain(facts.delivery.iter().flat_map(Delivery::agreed_asset));
    if is_new_tie
        && !asset.is_exact()
        && !trusted.any(|it| it.is_meant_by(&asset) && stored.is_in(it))
    {
        return Err(mismatch(format!(
            "anyone can issue {asset}, so give its assetIssuer"
        )));
    }
    // Once its terms are right, the follower records the settlement that it has kept.
    let is_left_to_follower =
        payout.is_some() && request.state.is_none() && plan.escrow.state.is_held();
    let other_shares = payout
        .as_ref()
        .and_then(ChainEvent::payout)
        .filter(|it| plan.escrow.is_settled() && !it.is_like(&plan.escrow));
    let difference = if is_left_to_follower {
        stored.other_terms(&plan.escrow)
    } else {
        stored.difference(&plan.escrow)
    };
    // Storage does not say who got what, so shares that were proved stand unless a transaction shows others.
    let is_same_record = stored.is_settled()
        && (escrow.contract_id.as_ref(), escrow.on_chain_id) == (Some(contract), Some(number));
    let proved = proved_shares(escrow).filter(|it| {
        is_same_record
            && payout.is_none()
            && it.total() == stored.amount()
            && plan.escrow.settlement.as_ref() != Some(it)
    });
    match difference.or(other_shares
        .map(|it| &it.shares)
        .or(proved)
        .map(|shares| format!("the contract paid {shares}")))
    {
        Some(difference) => Err(mismatch(difference)),
        None => Ok(command),
    }
}

/// From the transaction that the correction names, or else from what the follower has kept.
async fn find_payout(
    prover: &Prover,
    request: &Correct,
    escrow: &Escrow,
    (contract, number): (&str, u64),
    deadline: Instant,
) -> Result<Option<ChainEvent>, Error> {
    let is_it = |event: &ChainEvent| {
        event.contract_id == contract && event.on_chain_id == number && event.payout().is_some()
    };
    let kept = prover
        .store
        .discrepancies
        .kept_events(contract, number, deadline)
        .await?
        .into_iter()
        .find(is_it);
    match &request.settlement_hash {
        None => Ok(kept),
        Some(hash) if kept.as_ref().is_some_and(|it| it.hash.key() == hash.key()) => Ok(kept),
        Some(hash) if proved_shares(escrow).is_some() && escrow.is_settled_by(hash) => Ok(None),
        Some(hash) => {
            let events = events_in(&prover.chain, contract, hash, deadline).await?;
            // Where its transfers do not show who got what, the admin says.
            let settlement = events.into_iter().find(|it| {
                it.contract_id == contract
                    && it.on_chain_id == number
                    && matches!(it.effect, Effect::Settled(_))
            });
            Ok(Some(
                settlement.ok_or_else(|| {
                    mismatch(format!("it does not settle escrow number {number}"))
                })?,
            )
            .filter(is_it))
        }
    }
}
