//! From a command and the facts to a plan. It is one pure function.
//!
//! A caller's word is refused by any rule that it breaks. Money that has provably moved is recorded
//! all the same: the delivery is then left alone, and the broken rule becomes a discrepancy.

use super::{
    Operation,
    action::Action,
    plan::{Decision, Facts, Plan},
    refusal::Refusal,
    request::{Actor, Command},
    rules::{Case, Rules},
};
use crate::domain::{
    audit::Stamp,
    escrow::Escrow,
    proof::{Discrepancy, DiscrepancyKind, Effect},
    value::{Amount, Timestamp},
};

/// Validates a command against what is stored, and says what to write.
pub fn decide(command: &Command, facts: &Facts, stamp: Stamp) -> Result<Decision, Refusal> {
    let escrow = match screen(command, facts, stamp.at)? {
        Screened::New(escrow) => escrow,
        Screened::Replay(escrow) => return Ok(Decision::Replay(Box::new(escrow))),
        Screened::ReplayWithNotes(annotation) => return decide(&annotation, facts, stamp),
    };

    let case = Case {
        command,
        escrow: &escrow,
        facts,
        now: stamp.at,
    };

    // What the chain shows decides which rules apply, whichever route reported it.
    let proved = command.as_proved();
    let rules: &dyn Rules = match &proved.operation {
        Operation::Release(release) => release,
        Operation::Fund(funding) => funding.as_ref(),
        Operation::Refund(refund) => refund,
        Operation::Resolve(resolution) => resolution,
        Operation::Annotate(notes) => notes,
        Operation::Custom(planner) => return planner.plan(&case, stamp),
    };
    plan(rules, &case, &proved, stamp).map(Decision::apply)
}

/// Whether a command is new to its escrow.
pub enum Screened {
    /// The escrow to which the command would be applied.
    New(Escrow),
    /// The escrow already shows this command.
    Replay(Escrow),
    /// It shows the money of this resolution, but not its notes. The command adds those.
    ReplayWithNotes(Box<Command>),
}

/// The part of the decision that no proof can change, and so is made before the chain is asked.
pub fn screen(command: &Command, facts: &Facts, now: Timestamp) -> Result<Screened, Refusal> {
    // Permission comes first, because every later answer tells something about the escrow.
    check_permission(command, facts)?;

    let escrow = match (facts.escrow.clone()?, command.named_delivery()) {
        (Some(escrow), _) => escrow,
        (None, Some(delivery)) => {
            Escrow::pending(command.escrow_id, delivery, Amount::default(), now)
        }
        (None, None) => return Err(Refusal::EscrowNotFound),
    };

    let case = Case {
        command,
        escrow: &escrow,
        facts,
        now,
    };
    let is_repeat = match &command.operation {
        Operation::Release(release) => release.is_repeat(&case)?,
        Operation::Fund(funding) => funding.is_repeat(&case)?,
        Operation::Refund(refund) => refund.is_repeat(&case)?,
        Operation::Resolve(resolution) => resolution.is_repeat(&case)?,
        Operation::Annotate(notes) => notes.is_repeat(&case)?,
        // A planner knows its own repeats.
        Operation::Custom(_) => false,
    };
    if !is_repeat {
        return Ok(Screened::New(escrow));
    }

    case.check_same_ledger()?;
    if let Operation::Resolve(resolution) = &command.operation
        && resolution.notes.has_news(&escrow)?
    {
        let operation = Operation::Annotate(resolution.notes.clone());
        let annotation = Command {
            operation,
            evidence: None,
            ..command.clone()
        };
        return Ok(Screened::ReplayWithNotes(Box::new(annotation)));
    }
    Ok(Screened::Replay(escrow))
}

/// Checks the rules and applies them.
///
/// `reported` holds the command as it was sent, and `proved` is the one whose rules apply.
fn plan(
    rules: &dyn Rules,
    reported: &Case<'_>,
    proved: &Command,
    stamp: Stamp,
) -> Result<Plan, Refusal> {
    let command = reported.command;
    let before = reported.escrow;
    let case = Case {
        command: proved,
        ..*reported
    };

    // The backend's admin routes settle without a hash, and have already seen to the delivery.
    let only_adds_proof = !before.lists_settlement()
        && command
            .payout()
            .is_some_and(|payout| payout.is_recorded_on(before));

    let broken_rule = match rules.check(&case) {
        Ok(()) => None,
        Err(_) if only_adds_proof => None,
        Err(rule) if yields_to_proof(&rule, command, before) => Some(rule),
        Err(rule) => return Err(rule),
    };

    let mut escrow = Escrow {
        updated_at: Some(stamp.at),
        ..before.clone()
    };
    let mut step = rules.apply(&mut escrow, &case)?;
    if only_adds_proof {
        escrow.state = before.state.clone();
    }
    if only_adds_proof || broken_rule.is_some() {
        step = None;
    }

    // Keep the notes from staff, even if the chain shows a plain release or refund.
    if let Operation::Resolve(resolution) = &command.operation {
        step = resolution.notes.add_to(&mut escrow, &case).or(step);
    }

    // A driver who was not paid has earned nothing.
    let wrong_payee = reported.wrong_payee();
    if wrong_payee.is_some() {
        escrow.settled_for.name_no_driver();
    }

    let mut plan = Plan::new(reported, stamp, escrow, step);
    plan.discrepancies
        .extend(against_rules(command, broken_rule));
    plan.discrepancies.extend(wrong_payee);
    Ok(plan)
}

/// Anyone but staff must be the delivery's customer. The driver gets the money, so being the
/// driver grants nothing.
fn check_permission(command: &Command, facts: &Facts) -> Result<(), Refusal> {
    let Actor::Caller(caller) = &command.actor else {
        return Ok(());
    };

    caller.may_ask_for(command.action(), command.policy)?;
    if caller.is_staff() || caller.is_customer(facts.delivery.as_ref()) {
        return Ok(());
    }

    let is_missing = matches!(facts.escrow, Ok(None));
    Err(match command.action() {
        Action::Prepare | Action::Fund => Refusal::Forbidden("You may not fund this delivery"),
        _ if is_missing => Refusal::EscrowNotFound,
        Action::Refund => Refusal::Forbidden("You may not refund this escrow"),
        _ => Refusal::Forbidden("You may not release this escrow"),
    })
}

/// Whether the command's proof overrules this broken rule.
fn yields_to_proof(rule: &Refusal, command: &Command, escrow: &Escrow) -> bool {
    let Some(proof) = command.proof() else {
        return false;
    };

    match (&proof.effect, rule) {
        (Effect::Settled(Ok(_)), _) => escrow.is_funded() && !escrow.is_settled(),
        (Effect::Funded(Ok(_)), Refusal::DeliveryBlocked(_)) => true,
        // Nothing on chain names a delivery. So it must exist and have the payment's terms, unless its escrow was waiting for that payment.
        (
            Effect::Funded(Ok(_)),
            Refusal::TermsMismatch { .. } | Refusal::DeliveryNotFound | Refusal::Unreadable(_),
        ) => escrow.awaits(proof),
        _ => false,
    }
}

/// What a person should look at, although the proved payment is recorded.
fn against_rules(command: &Command, broken_rule: Option<Refusal>) -> Option<Discrepancy> {
    let rule = broken_rule?;
    Some(Discrepancy::of(
        DiscrepancyKind::SettledAgainstRules,
        command.proof()?,
        Some(command.escrow_id),
        format!("The money moved, although the rules would have refused: {rule}"),
    ))
}
