//! Worked examples of [`decide`], each on an escrow of 10 XLM. `properties.rs` tests the same rules
//! over any sequence of commands.

use super::{
    properties::{ID, NOW, STAMP, delivery, funding, proof_of, resolution},
    *,
};

#[test]
fn a_release_pays_the_escrow_out_and_completes_its_delivery() {
    let facts = facts_of(locked_escrow());

    let plan = applied(&release("payout"), &facts);

    assert_eq!(plan.escrow.state, State::Released);
    assert_eq!(plan.escrow.released_at, Some(NOW));
    assert!(plan.escrow.lists(TransactionKind::Release, &hash("payout")));
    assert_eq!(plan.delivery.unwrap().step, DeliveryStep::Complete);
    assert_eq!(plan.event.unwrap().kind, "escrow.released");
    assert_eq!(plan.idempotency_key.as_deref(), Some("payout"));
    assert_eq!(plan.discrepancies, []);
}

#[test]
fn the_same_release_again_is_a_replay() {
    let released = applied(&release("payout"), &facts_of(locked_escrow())).escrow;
    let facts = facts_of(released.clone());

    let decision = decide(&release("payout"), &facts, STAMP);

    assert_eq!(decision, Ok(Decision::replay(&released)));
}

#[test]
fn a_second_release_with_another_hash_is_already_released() {
    let released = applied(&release("payout"), &facts_of(locked_escrow())).escrow;

    let refusal = refused(&release("another-payout"), &facts_of(released));

    assert_eq!(refusal, Refusal::AlreadyReleased);
    assert_eq!(refusal.code().name(), "already_released");
}

#[test]
fn an_open_dispute_blocks_a_release() {
    let mut facts = facts_of(locked_escrow());
    facts.has_open_dispute = true;

    let refusal = refused(&release("payout"), &facts);

    assert_eq!(refusal, Refusal::DeliveryBlocked("has an open dispute"));
}

#[test]
fn proved_money_is_recorded_against_the_rules_with_a_discrepancy() {
    let mut facts = facts_of(locked_escrow());
    facts.has_open_dispute = true;
    let mut command = release("payout");
    let proof = proof_of(&command.operation, hash("payout"));
    command.evidence = Some(Evidence::proved_by(&proof));

    let plan = applied(&command, &facts);

    assert_eq!(plan.escrow.state, State::Released);
    assert_eq!(plan.delivery, None);
    assert_eq!(plan.discrepancies.len(), 1);

    let discrepancy = &plan.discrepancies[0];
    assert_eq!(discrepancy.kind, "settled_against_rules");
    assert_eq!(discrepancy.escrow_id, Some(ID));
    assert!(discrepancy.detail.ends_with("has an open dispute"));
}

#[test]
fn a_split_gives_the_payee_the_rest_and_leaves_the_delivery_alone() {
    let command = by_admin(resolution(4), "split");

    let plan = applied(&command, &facts_of(locked_escrow()));

    assert_eq!(plan.escrow.state, State::Resolved);
    assert_eq!(plan.escrow.resolved_by.as_deref(), Some("admin"));
    assert_eq!(plan.delivery, None);

    let shares = plan.escrow.settlement.unwrap();
    assert_eq!(shares.payer_amount, Amount::from(4));
    assert_eq!(shares.payee_amount, Amount::from(6));
}

#[test]
fn a_funding_on_other_terms_than_the_delivery_agreed_is_refused() {
    let mut delivery = delivery("pending", "driver");
    delivery.terms = Ok(Terms {
        amount: Some(Amount::from(25)),
        asset: None,
    });
    let facts = Facts {
        delivery: Some(delivery),
        ..no_escrow_yet()
    };

    let refusal = refused(&fund("deposit"), &facts);

    let expected = Refusal::TermsMismatch {
        field: "escrowAmount",
        agreed: "25".into(),
    };
    assert_eq!(refusal, expected);
}

#[test]
fn a_stranger_is_forbidden_to_release_where_the_customer_may() {
    let facts = facts_of(locked_escrow());
    let release_by = |user_id: &str| {
        let mut command = release("payout");
        command.policy.trusts_customers = true;
        command.actor = Actor::Caller(Caller {
            user_id: user_id.into(),
            role: Role::User,
        });
        command
    };

    let refusal = refused(&release_by("stranger"), &facts);
    let plan = applied(&release_by("customer"), &facts);

    assert_eq!(
        refusal,
        Refusal::Forbidden("You may not release this escrow")
    );
    assert_eq!(plan.escrow.state, State::Released);
}

#[track_caller]
fn applied(command: &Command, facts: &Facts) -> Plan {
    match decide(command, facts, STAMP) {
        Ok(Decision::Apply(plan)) => *plan,
        other => panic!("expected a plan, and got {other:?}"),
    }
}

#[track_caller]
fn refused(command: &Command, facts: &Facts) -> Refusal {
    decide(command, facts, STAMP).unwrap_err()
}

fn no_escrow_yet() -> Facts {
    Facts {
        escrow: Ok(None),
        delivery: Some(delivery("in_progress", "driver")),
        driver_wallets: Vec::new(),
        has_open_dispute: false,
        hash_used_elsewhere: false,
        undone_at: None,
    }
}

fn facts_of(escrow: Escrow) -> Facts {
    Facts {
        escrow: Ok(Some(escrow)),
        ..no_escrow_yet()
    }
}

fn locked_escrow() -> Escrow {
    applied(&fund("deposit"), &no_escrow_yet()).escrow
}

fn fund(transaction: &str) -> Command {
    by_admin(Operation::Fund(Box::new(funding())), transaction)
}

fn release(transaction: &str) -> Command {
    by_admin(Operation::Release(Release::default()), transaction)
}

/// A command on an admin's word, which nothing proves.
fn by_admin(operation: Operation, transaction: &str) -> Command {
    Command {
        escrow_id: ID,
        actor: Actor::Caller(Caller {
            user_id: "admin".into(),
            role: Role::Admin,
        }),
        operation,
        evidence: Some(Evidence::claimed(hash(transaction), None)),
        policy: Policy::default(),
        request_id: String::new(),
        lock_wait: LockWait::default(),
    }
}

fn hash(text: &str) -> TxHash {
    TxHash::parse(text).unwrap()
}
