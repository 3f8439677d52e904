//! From a command and the facts to a plan. It is one pure function.
//!
//! A caller's word is refused by any rule that it breaks. Money that has provably moved is recorded
//! all the same: the delivery is then left alone, and the broken rule becomes a discrepancy.

use super::{
    Action, AuditEntry, Command, Decision, Delivery, DeliveryChange, Discrepancy, DiscrepancyKind, Effect,
    Escrow, Event, Evidence, Facts, Operation, Plan, Refusal, Stamp, Timestamp,
    amend::check_unchanged,
    authorize,
    repeat::{annotation, is_repeat},
    transition::transition,
};

pub enum Screened {
    /// The escrow to which the command would be applied.
    New(Escrow),
    Repeat(Escrow),
    /// A repeat that still has something to add, which this command does.
    Annotation(Box<Command>),
}

/// The part of the decision that no proof can change, and so is made before the chain is asked.
pub fn screen(command: &Command, facts: &Facts, now: Timestamp) -> Result<Screened, Refusal> {
    // First, because every later answer tells something about the escrow.
    authorize::check_permission(command, facts)?;
    let escrow = match (facts.escrow.clone()?, &command.operation) {
        (Some(escrow), _) => escrow,
        (None, Operation::Fund(funding)) => {
            Escrow::pending(command.escrow_id, funding.delivery, funding.amount.clone(), now)
        }
        (None, _) => return Err(Refusal::EscrowNotFound),
    };
    authorize::check_not_undone(command, &escrow)?;
    authorize::check_amounts(command, &escrow)?;
    if !is_repeat(command, &escrow)? {
        if let Operation::Correct(amendment) = &command.operation {
            check_unchanged(amendment, &escrow)?;
        }
        return Ok(Screened::New(escrow));
    }
    Ok(annotation(command, &escrow).map_or(Screened::Repeat(escrow), |it| Screened::Annotation(Box::new(it))))
}

pub fn decide(command: &Command, facts: &Facts, stamp: Stamp) -> Result<Decision, Refusal> {
    let escrow = match screen(command, facts, stamp.at)? {
        Screened::New(escrow) => escrow,
        Screened::Annotation(annotation) => return decide(&annotation, facts, stamp),
        Screened::Repeat(escrow) => return Ok(Decision::Replay(Box::new(escrow))),
    };
    // What happened decides which rules apply, whichever route reported it.
    let happened = command.as_proved();
    let reinstated = reinstated(&happened, &escrow, facts);
    let (stored_delivery, facts) = (facts.delivery.as_ref(), reinstated.as_ref().unwrap_or(facts));
    // The backend's admin routes settle without a hash, and have already seen to the delivery.
    let only_adds_proof =
        command.payout().is_some_and(|it| !escrow.lists_settlement() && it.is_like(&escrow));
    let broken_rule = match authorize::check_rules(&happened, &escrow, facts, stamp.at) {
        Ok(()) => None,
        Err(_) if only_adds_proof => None,
        Err(rule) if yields_to_proof(&rule, command, &escrow) => Some(rule),
        Err(rule) => return Err(rule),
    };

    let state_before = escrow.state.clone();
    // A correction may name the hash that the escrow lists already.
    let is_listed =
        command.action() == Action::Correct && command.hashes().any(|hash| escrow.is_settled_by(hash));
    let (mut escrow, step) = transition(&happened, escrow, facts, stamp.at)?;
    if only_adds_proof {
        escrow.state = state_before.clone();
    }
    let step = step.filter(|_| broken_rule.is_none() && !only_adds_proof);
    let change = escrow.delivery.zip(step).map(|(id, step)| DeliveryChange { id, step });
    Ok(Decision::Apply(Box::new(Plan {
        event: Event::of(command.action(), &escrow, stored_delivery, change.as_ref()),
        audit: AuditEntry::of(command, stamp).moving(&escrow),
        was_settled: state_before.is_settled(),
        idempotency_key: command.evidence.as_ref().filter(|_| !is_listed).map(Evidence::idempotency_key),
        is_hash_shared: facts.hash_used_elsewhere,
        discrepancies: discrepancies(command, broken_rule, facts),
        delivery: change,
        escrow,
    })))
}

/// The facts as they would be without the backend's expiry job, which cancels a delivery that is merely slow.
fn reinstated(command: &Command, escrow: &Escrow, facts: &Facts) -> Option<Facts> {
    let is_release = command.action() == Action::Release && command.policy.has_full_proof;
    let delivery = facts.delivery.as_ref().filter(|it| is_release && it.was_cancelled_by_expiry(escrow))?;
    let delivery = Delivery { status: Ok("in_progress".to_owned()), ..delivery.clone() };
    Some(Facts { delivery: Some(delivery), ..facts.clone() })
}

fn discrepancies(command: &Command, broken_rule: Option<Refusal>, facts: &Facts) -> Vec<Discrepancy> {
    let Some(proof) = command.proof() else { return Vec::new() };
    let against_rules = broken_rule.map(|rule| {
        (
            DiscrepancyKind::SettledAgainstRules,
            format!("The money moved, although the rules would have refused: {rule}"),
        )
    });
    let paid =
        command.payout().filter(|it| !it.shares.payee_amount.is_zero()).and_then(|it| it.driver.as_ref());
    let wrong_payee = paid.filter(|it| !facts.driver_wallets.contains(it)).zip(facts.driver_wallets.first());
    let wrong_payee = wrong_payee.map(|(paid, wallet)| {
        (
            DiscrepancyKind::WrongPayee,
            format!("The contract paid the driver {paid}, and the delivery's driver has the wallet {wallet}"),
        )
    });
    let raise = |(kind, detail)| Discrepancy::of(kind, proof, Some(command.escrow_id), detail);
    against_rules.into_iter().chain(wrong_payee).map(raise).collect()
}

fn yields_to_proof(rule: &Refusal, command: &Command, escrow: &Escrow) -> bool {
    match command.proof().map(|proof| &proof.effect) {
        Some(Effect::Settled(Ok(_))) => escrow.is_funded() && !escrow.is_settled(),
        // Nothing on chain names the delivery, so it must exist and have these terms.
        Some(Effect::Funded(Ok(_))) => matches!(rule, Refusal::DeliveryBlocked(_)),
        _ => false,
    }
}
