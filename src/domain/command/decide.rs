//! From a command and the facts to a plan. It is one pure function.
//!
//! A caller's word is refused by any rule that it breaks. Money that has provably moved is recorded
//! all the same: the delivery is then left alone, and the broken rule becomes a discrepancy.

use super::Case;
use crate::domain::{
    Action, Actor, AuditEntry, Command, Decision, DeliveryChange, Discrepancy, DiscrepancyKind, Effect,
    Escrow, Event, Evidence, Facts, Operation, Plan, Refusal, Stamp, Timestamp,
};

pub enum Screened {
    /// The escrow to which the command would be applied.
    New(Escrow),
    Repeat(Escrow),
    /// A repeat that still has something to add, which this command does.
    Sequel(Box<Command>),
}

/// The part of the decision that no proof can change, and so is made before the chain is asked.
pub fn screen(command: &Command, facts: &Facts, now: Timestamp) -> Result<Screened, Refusal> {
    // First, because every later answer tells something about the escrow.
    check_permission(command, facts)?;
    let escrow = match (facts.escrow.clone()?, &command.operation) {
        (Some(escrow), _) => escrow,
        (None, Operation::Fund(fund)) => {
            Escrow::pending(command.escrow_id, fund.delivery, fund.amount.clone(), now)
        }
        (None, _) => return Err(Refusal::EscrowNotFound),
    };
    let (rules, case) = (command.operation.rules(), Case { command, escrow: &escrow, facts, now });
    if !rules.is_repeat(&case)? {
        return Ok(Screened::New(escrow));
    }
    case.check_same_ledger()?;
    Ok(match rules.sequel(&case)? {
        Some(operation) => {
            Screened::Sequel(Box::new(Command { operation, evidence: None, ..command.clone() }))
        }
        None => Screened::Repeat(escrow),
    })
}

pub fn decide(command: &Command, facts: &Facts, stamp: Stamp) -> Result<Decision, Refusal> {
    let before = match screen(command, facts, stamp.at)? {
        Screened::New(escrow) => escrow,
        Screened::Sequel(sequel) => return decide(&sequel, facts, stamp),
        Screened::Repeat(escrow) => return Ok(Decision::Replay(Box::new(escrow))),
    };
    // What happened decides which rules apply, whichever route reported it.
    let happened = command.as_proved();
    let (rules, case) =
        (happened.operation.rules(), Case { command: &happened, escrow: &before, facts, now: stamp.at });
    // The backend's admin routes settle without a hash, and have already seen to the delivery.
    let only_adds_proof =
        command.payout().is_some_and(|it| !before.lists_settlement() && it.is_like(&before));
    let broken_rule = match rules.check(&case) {
        Ok(()) => None,
        Err(_) if only_adds_proof => None,
        Err(rule) if yields_to_proof(&rule, command, &before) => Some(rule),
        Err(rule) => return Err(rule),
    };

    let mut escrow = Escrow { updated_at: Some(stamp.at), ..before.clone() };
    let mut step = rules.apply(&mut escrow, &case)?.filter(|_| broken_rule.is_none() && !only_adds_proof);
    if only_adds_proof {
        escrow.state = before.state.clone();
    }
    // What staff said stands, whatever the chain makes of the payment.
    if let Operation::Resolve(resolution) = &command.operation {
        step = resolution.notes.add_to(&mut escrow, &case).or(step);
    }
    let change = escrow.delivery.zip(step).map(|(id, step)| DeliveryChange { id, step });
    // A correction may name the hash that the escrow lists already.
    let is_listed = command.action() == Action::Correct
        && command.evidence.as_ref().is_some_and(|it| before.is_settled_by(&it.hash));
    Ok(Decision::Apply(Box::new(Plan {
        event: (command.action().profile().event)(&escrow)
            .map(|kind| Event::new(kind, case.delivery(), change.as_ref())),
        audit: AuditEntry::of(command, stamp).moving(&escrow),
        was_settled: before.is_settled(),
        idempotency_key: command.evidence.as_ref().filter(|_| !is_listed).map(Evidence::idempotency_key),
        is_hash_shared: facts.hash_used_elsewhere,
        discrepancies: discrepancies(command, broken_rule, facts),
        delivery: change,
        escrow,
    })))
}

/// Anyone but staff must be the delivery's customer. The driver gets the money, so being the driver grants nothing.
fn check_permission(command: &Command, facts: &Facts) -> Result<(), Refusal> {
    let Actor::Caller(caller) = &command.actor else { return Ok(()) };
    caller.may_ask_for(command.action(), command.policy)?;
    match command.action() {
        _ if caller.is_staff() || caller.is_customer(facts.delivery.as_ref()) => Ok(()),
        Action::Fund => Err(Refusal::Forbidden("You may not fund this delivery")),
        _ if matches!(facts.escrow, Ok(None)) => Err(Refusal::EscrowNotFound),
        Action::Refund => Err(Refusal::Forbidden("You may not refund this escrow")),
        _ => Err(Refusal::Forbidden("You may not release this escrow")),
    }
}

fn yields_to_proof(rule: &Refusal, command: &Command, escrow: &Escrow) -> bool {
    match command.proof().map(|proof| &proof.effect) {
        Some(Effect::Settled(Ok(_))) => escrow.is_funded() && !escrow.is_settled(),
        // Nothing on chain names the delivery, so it must exist and have these terms.
        Some(Effect::Funded(Ok(_))) => matches!(rule, Refusal::DeliveryBlocked(_)),
        _ => false,
    }
}

fn discrepancies(command: &Command, broken_rule: Option<Refusal>, facts: &Facts) -> Vec<Discrepancy> {
    let Some(proof) = command.proof() else { return Vec::new() };
    let raise = |kind, detail| Discrepancy::of(kind, proof, Some(command.escrow_id), detail);
    let against_rules = broken_rule.map(|rule| {
        let detail = format!("The money moved, although the rules would have refused: {rule}");
        raise(DiscrepancyKind::SettledAgainstRules, detail)
    });
    let paid =
        command.payout().filter(|it| !it.shares.payee_amount.is_zero()).and_then(|it| it.driver.as_ref());
    let stranger = paid.filter(|it| !facts.driver_wallets.contains(it));
    let wrong_payee = stranger.zip(facts.driver_wallets.first()).map(|(paid, wallet)| {
        let detail =
            format!("The contract paid the driver {paid}, and the delivery's driver has the wallet {wallet}");
        raise(DiscrepancyKind::WrongPayee, detail)
    });
    against_rules.into_iter().chain(wrong_payee).collect()
}
