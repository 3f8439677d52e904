//! Whether a transaction did what a caller claims.

use crate::domain::{
    Asset, ChainEvent, Delivery, Deposit, Effect, ErrorCode, Escrow, Fund, Operation, Refusal,
    State, is_same_wallet, mismatch,
};

/// Finds the funding's event among a transaction's, and completes the funding with what it proves.
pub fn prove_funding<'a>(
    funding: &Fund,
    events: &'a [ChainEvent],
) -> Result<(Fund, &'a ChainEvent), Refusal> {
    let (event, deposit) = find_funding(funding, events)?;
    let Deposit {
        amount,
        asset,
        payer,
    } = deposit;

    if amount != funding.amount {
        return mismatch(format!("its amount is {amount}, not {}", funding.amount));
    }
    let claimed = funding.named_asset();
    if !asset.is_meant_by(&claimed) {
        return mismatch(format!("its asset and issuer are {asset}, not {claimed}"));
    }
    if let Some(claimed) = &funding.funded_by
        && !is_same_wallet(claimed, &payer)
    {
        return mismatch(format!("its payer is {payer}, not {claimed}"));
    }

    let proved = Fund {
        on_chain_id: Some(event.on_chain_id),
        asset_issuer: asset.issuer,
        funded_by: Some(payer),
        ..funding.clone()
    };
    Ok((proved, event))
}

/// The one funding among a transaction's events that the caller can mean.
fn find_funding<'a>(
    funding: &Fund,
    events: &'a [ChainEvent],
) -> Result<(&'a ChainEvent, Deposit), Refusal> {
    let mut candidates = fundings_in(&funding.contract_id, events)
        .filter(|(event, _)| funding.on_chain_id.is_none_or(|id| id == event.on_chain_id));

    let Some((event, deposit)) = candidates.next() else {
        return match funding.on_chain_id {
            Some(id) => mismatch(format!("it does not fund onChainId {id} of that contract")),
            None => mismatch("it funds no escrow of that contract"),
        };
    };
    if candidates.next().is_some() {
        return mismatch("it funds several escrows; say which with onChainId");
    }

    let deposit = deposit.clone().or_else(mismatch)?;
    Ok((event, deposit))
}

/// Anyone can issue an asset called USDC, so someone who is trusted must have named its issuer: the
/// operator in `allowed`, the delivery, or staff in their request.
pub fn check_asset(
    asset: &Asset,
    allowed: &[Asset],
    delivery: Option<&Delivery>,
    is_named_by_staff: bool,
) -> Result<(), Refusal> {
    if !allowed.is_empty() {
        if allowed.iter().any(|listed| listed.is_meant_by(asset)) {
            return Ok(());
        }
        return mismatch(format!("its asset {asset} is not one of STELLAR_ASSETS"));
    }

    let is_named_by_delivery = delivery
        .and_then(Delivery::agreed_asset)
        .is_some_and(|agreed| agreed.issuer.is_some());
    if asset.is_native() || is_named_by_delivery || is_named_by_staff {
        return Ok(());
    }
    mismatch(format!(
        "neither STELLAR_ASSETS nor the delivery names the issuer of {asset}; \
         staff may name it as assetIssuer"
    ))
}

/// Finds the event that settled this on-chain escrow, if it shares the money out as `claim` says.
pub fn prove_settlement<'a>(
    claim: &Operation,
    contract_id: &str,
    on_chain_id: u64,
    events: &'a [ChainEvent],
) -> Result<&'a ChainEvent, Refusal> {
    let ours = events
        .iter()
        .filter(|event| event.contract_id == contract_id && event.on_chain_id == on_chain_id);
    for event in ours {
        let payout = match &event.effect {
            Effect::Settled(payout) => payout,
            Effect::Unknown(why) => return mismatch(why),
            Effect::HeldBack => return Err(still_held()),
            Effect::Funded(_) | Effect::Disputed => continue,
        };

        let shares = payout.clone().or_else(mismatch)?.shares;
        let is_as_claimed = match claim {
            Operation::Release { .. } => shares.state() == State::Released,
            Operation::Refund { .. } => shares.state() == State::Refunded,
            Operation::Resolve(resolution) => resolution.payer_amount == shares.payer_amount,
            _ => false,
        };
        if !is_as_claimed {
            return mismatch(format!("it pays {shares}"));
        }
        return Ok(event);
    }

    mismatch(format!(
        "it does not settle onChainId {on_chain_id} of the escrow's contract"
    ))
}

/// The assets that the escrow may be in, each with an issuer that the escrow, its delivery or the operator names.
pub fn trusted_assets(escrow: &Escrow, agreed: Option<&Asset>, listed: &[Asset]) -> Vec<Asset> {
    let named = escrow.named_asset();
    if let Some(named) = &named
        && named.is_exact()
    {
        return vec![named.clone()];
    }

    let fits = |asset: &&Asset| {
        asset.is_exact() && named.as_ref().is_none_or(|named| asset.is_meant_by(named))
    };
    if listed.is_empty() {
        agreed.into_iter().filter(fits).cloned().collect()
    } else {
        listed.iter().filter(fits).cloned().collect()
    }
}

fn still_held() -> Refusal {
    Refusal::other(
        ErrorCode::StillHeld,
        "The transaction only moved the escrow to Holdback, so the contract still holds the money; \
         release_holdback_escrow pays it out",
    )
}

/// The escrow's number on chain, given the events of its funding transaction. Of several fundings,
/// or if the escrow names no contract, it must be the only one with the escrow's terms.
pub fn on_chain_id_from_funding(
    escrow: &Escrow,
    contract: &str,
    events: &[ChainEvent],
) -> Option<u64> {
    let mut fundings: Vec<&ChainEvent> = fundings_in(contract, events)
        .map(|(event, _)| event)
        .collect();
    if fundings.len() > 1 || escrow.names_no_contract() {
        fundings.retain(|event| event.check_terms(escrow).is_ok());
    }
    number_of_only(&fundings)
}

/// The number of the only settlement among a transaction's events that has the escrow's terms.
pub fn on_chain_id_from_settlement(
    escrow: &Escrow,
    contract: &str,
    events: &[ChainEvent],
) -> Option<u64> {
    let settlements: Vec<&ChainEvent> = events
        .iter()
        .filter(|event| event.payout().is_some() && event.contract_id == contract)
        .filter(|event| event.check_terms(escrow).is_ok())
        .collect();
    number_of_only(&settlements)
}

fn number_of_only(events: &[&ChainEvent]) -> Option<u64> {
    match events {
        [only] => Some(only.on_chain_id),
        _ => None,
    }
}

fn fundings_in<'a>(
    contract_id: &str,
    events: &'a [ChainEvent],
) -> impl Iterator<Item = (&'a ChainEvent, &'a Result<Deposit, String>)> {
    events.iter().filter_map(move |event| match &event.effect {
        Effect::Funded(deposit) if event.contract_id == contract_id => Some((event, deposit)),
        _ => None,
    })
}
