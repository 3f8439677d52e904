//! Every rule about money, as one pure function.

use super::{
    Action, Amount, Command, Delivery, DeliveryChange, DeliveryStep, Escrow, Funding, Operation, Refusal,
    State, Terms, Timestamp, Transaction, Unreadable,
};

/// What the database holds that bears on one command.
#[derive(Clone, Debug)]
pub struct Facts {
    pub escrow: Result<Option<Escrow>, Unreadable>,
    pub delivery: Result<Option<Delivery>, Unreadable>,
    pub has_open_dispute: bool,
    pub hash_used_elsewhere: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Change(Box<Change>),
    /// This very command has already been carried out.
    Replay(Box<Escrow>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The escrow afterwards. Its last transaction is the new one.
    pub escrow: Escrow,
    pub delivery: Option<DeliveryChange>,
}

pub fn decide(command: &Command, facts: Facts, now: Timestamp) -> Result<Decision, Refusal> {
    let action = command.action();
    if action == Action::Release && matches!(facts.escrow, Ok(None)) {
        return Err(Refusal::EscrowNotFound);
    }
    // Before anything else, since every later answer tells something of the escrow.
    let readable_delivery = facts.delivery.as_ref().ok().and_then(Option::as_ref);
    command.caller.may_change(action, readable_delivery)?;

    let stored = facts.escrow?;
    if let (Some(escrow), Operation::Release { amount } | Operation::Refund { amount }) =
        (&stored, &command.operation)
    {
        check_whole_amount(action, amount.as_ref(), escrow)?;
    }
    let mut escrow = match (stored, &command.operation) {
        (Some(escrow), _) if is_repeat(command, &escrow)? => return Ok(Decision::Replay(Box::new(escrow))),
        (Some(escrow), _) => escrow,
        (None, Operation::Fund(funding)) => new_escrow(command, funding, now),
        (None, _) => return Err(Refusal::EscrowNotFound),
    };

    check_state(action, &escrow.state)?;
    check_never_settled(action, &escrow)?;
    // A pending escrow may already name the transaction that it waits for; that is no use yet.
    let is_awaited = |entry: &Transaction| entry.is(Action::Fund) && command.hash.same_as(&entry.hash);
    escrow.transactions.retain(|entry| action != Action::Fund || !is_awaited(entry));
    let used_here = |entry: &Transaction| command.hashes().any(|hash| hash.same_as(&entry.hash));
    if facts.hash_used_elsewhere || escrow.transactions.iter().any(used_here) {
        return Err(Refusal::HashReused);
    }

    let delivery = facts.delivery?;
    let step = match &command.operation {
        Operation::Fund(funding) => fund_step(funding, delivery)?,
        Operation::Release { .. } => release_step(command, &escrow, delivery, facts.has_open_dispute)?,
        Operation::Refund { .. } => delivery.filter(|it| !it.is_finished()).map(|_| DeliveryStep::Cancel),
    };
    carry_out(command, &mut escrow, now);
    let delivery = escrow.delivery.zip(step).map(|(id, step)| DeliveryChange { id, step });
    Ok(Decision::Change(Box::new(Change { escrow, delivery })))
}

fn check_whole_amount(action: Action, stated: Option<&Amount>, escrow: &Escrow) -> Result<(), Refusal> {
    match stated {
        Some(amount) if *amount != escrow.amount => Err(Refusal::Invalid(format!(
            "amount must be the escrow's {}, since a {} moves all of it. To record a split, use \
             POST /api/v1/escrow/resolve",
            escrow.amount,
            action.name()
        ))),
        _ => Ok(()),
    }
}

fn is_repeat(command: &Command, escrow: &Escrow) -> Result<bool, Refusal> {
    if !escrow.records(command.action(), &command.hash) {
        return Ok(false);
    }
    match &command.operation {
        Operation::Release { .. } => Ok(escrow.state == State::Released),
        Operation::Refund { .. } => Ok(escrow.state == State::Refunded),
        Operation::Fund(_) if escrow.state == State::Pending => Ok(false),
        Operation::Fund(funding) => match first_difference(funding, escrow) {
            Some(field) => Err(Refusal::FundedDifferently(field)),
            None => Ok(true),
        },
    }
}

/// A term that only one side states is no difference.
fn first_difference(funding: &Funding, escrow: &Escrow) -> Option<&'static str> {
    let issuers = escrow.asset_issuer.as_ref().zip(funding.asset_issuer.as_ref());
    let on_chain_ids = escrow.on_chain_id.zip(funding.on_chain_id);
    [
        ("amount", escrow.amount != funding.amount),
        ("asset", escrow.asset.as_ref().is_some_and(|asset| !is_same_asset(asset, &funding.asset))),
        ("assetIssuer", issuers.is_some_and(|(stored, sent)| stored != sent)),
        ("contractId", escrow.contract_id.as_ref().is_some_and(|id| *id != funding.contract_id)),
        ("onChainId", on_chain_ids.is_some_and(|(stored, sent)| stored != sent)),
    ]
    .into_iter()
    .find_map(|(field, differs)| differs.then_some(field))
}

fn check_state(action: Action, state: &State) -> Result<(), Refusal> {
    match (action, state) {
        (Action::Fund, State::Pending)
        | (Action::Release, State::Locked)
        | (Action::Refund, State::Locked | State::Disputed | State::Expired) => Ok(()),
        (Action::Release | Action::Refund, State::Released) => Err(Refusal::AlreadyReleased),
        _ => Err(Refusal::InvalidState { action, state: state.clone() }),
    }
}

/// The main backend's writes are unconditional, and may have put a settled escrow's state back.
fn check_never_settled(action: Action, escrow: &Escrow) -> Result<(), Refusal> {
    let has = |settlement| escrow.transactions.iter().any(|entry| entry.is(settlement));
    if has(Action::Release) {
        check_state(action, &State::Released)
    } else if has(Action::Refund) {
        check_state(action, &State::Refunded)
    } else {
        Ok(())
    }
}

fn fund_step(funding: &Funding, delivery: Option<Delivery>) -> Result<Option<DeliveryStep>, Refusal> {
    match (delivery, &funding.create_delivery) {
        (Some(delivery), _) => {
            check_alive(&delivery)?;
            check_terms(funding, delivery.terms.clone()?)?;
            Ok(delivery.status_is("pending").then_some(DeliveryStep::Fund))
        }
        (None, Some(new)) => Ok(Some(DeliveryStep::CreateFunded(new.clone()))),
        (None, None) => Err(Refusal::DeliveryNotFound),
    }
}

fn check_terms(funding: &Funding, terms: Terms) -> Result<(), Refusal> {
    if let Some(agreed) = terms.amount.filter(|amount| *amount != funding.amount) {
        return Err(Refusal::TermsMismatch { field: "escrowAmount", agreed: agreed.to_string() });
    }
    match terms.asset.filter(|asset| !is_same_asset(asset, &funding.asset)) {
        Some(agreed) => Err(Refusal::TermsMismatch { field: "escrowAsset", agreed }),
        None => Ok(()),
    }
}

/// The backend stores asset codes in upper case, whatever it was sent.
fn is_same_asset(one: &str, other: &str) -> bool {
    one.trim().to_uppercase() == other.trim().to_uppercase()
}

fn release_step(
    command: &Command,
    escrow: &Escrow,
    delivery: Option<Delivery>,
    has_open_dispute: bool,
) -> Result<Option<DeliveryStep>, Refusal> {
    if escrow.delivery.is_none() {
        return Ok(None);
    }
    let delivery = delivery.ok_or(Refusal::DeliveryBlocked("is missing"))?;
    check_alive(&delivery)?;
    if has_open_dispute {
        return Err(Refusal::DeliveryBlocked("has an open dispute"));
    }
    if command.policy.needs_proof_of_delivery && !delivery.has_proof {
        return Err(Refusal::ProofRequired);
    }
    Ok(Some(DeliveryStep::Complete))
}

fn check_alive(delivery: &Delivery) -> Result<(), Refusal> {
    if delivery.is_deleted {
        Err(Refusal::DeliveryBlocked("is deleted"))
    } else if delivery.status_is("cancelled") {
        Err(Refusal::DeliveryBlocked("is cancelled"))
    } else {
        Ok(())
    }
}

fn new_escrow(command: &Command, funding: &Funding, now: Timestamp) -> Escrow {
    Escrow {
        id: command.escrow_id,
        delivery: Some(funding.delivery),
        contract_id: None,
        on_chain_id: None,
        amount: funding.amount.clone(),
        asset: None,
        asset_issuer: None,
        payee_address: None,
        expires_at: None,
        funded_by: None,
        state: State::Pending,
        locked_at: None,
        released_at: None,
        refunded_at: None,
        transactions: Vec::new(),
        created_at: Some(now),
        updated_at: None,
    }
}

fn carry_out(command: &Command, escrow: &mut Escrow, now: Timestamp) {
    match &command.operation {
        Operation::Fund(funding) => {
            // A pending escrow holds what was planned; the funding says what really moved.
            escrow.contract_id = Some(funding.contract_id.clone());
            escrow.on_chain_id = funding.on_chain_id.or(escrow.on_chain_id);
            escrow.amount = funding.amount.clone();
            escrow.asset = Some(funding.asset.clone());
            escrow.asset_issuer = funding.asset_issuer.clone().or(escrow.asset_issuer.take());
            escrow.expires_at =
                command.policy.escrow_lifetime.map(|lifetime| now.plus(lifetime)).or(escrow.expires_at);
            escrow.funded_by = funding.funded_by.clone().or(escrow.funded_by.take());
            (escrow.state, escrow.locked_at) = (State::Locked, Some(now));
        }
        Operation::Release { .. } => (escrow.state, escrow.released_at) = (State::Released, Some(now)),
        Operation::Refund { .. } => (escrow.state, escrow.refunded_at) = (State::Refunded, Some(now)),
    }
    let ledger = command.verified.as_ref().map(|verified| verified.ledger).or(command.ledger);
    escrow.updated_at = Some(now);
    escrow.transactions.push(Transaction {
        hash: command.hash.as_sent().to_owned(),
        kind: command.action().name().to_owned(),
        ledger: ledger.map(u64::from),
        recorded_at: Some(now),
    });
}
