//! Property tests of the decision function, over any sequence of commands.

use std::collections::BTreeSet;

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{RngSeed, TestRunner},
};

use super::*;

/// The seed is fixed, so that a failure in CI is the change's own. `PROPTEST_RNG_SEED` chooses
/// another.
pub fn config(cases: u32) -> ProptestConfig {
    let usual = ProptestConfig::default();
    let rng_seed = if usual.rng_seed == RngSeed::Random {
        RngSeed::Fixed(1)
    } else {
        usual.rng_seed
    };
    ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        ..usual
    }
}

pub const DAY: std::time::Duration = std::time::Duration::from_secs(86_400);
pub const NOW: Timestamp = Timestamp(bson::DateTime::from_millis(1_700_000_000_000));
pub(super) const STAMP: Stamp = Stamp { id: ID, at: NOW };
pub const ID: Id = Id(bson::oid::ObjectId::from_bytes([7; 12]));

/// A funding of 10 XLM.
pub(super) fn funding() -> Fund {
    Fund {
        delivery: ID,
        contract_id: "C1".into(),
        on_chain_id: None,
        amount: Amount::from(10),
        asset: "XLM".into(),
        asset_issuer: None,
        funded_by: None,
        create_delivery: None,
    }
}

pub(super) fn resolution(payer_amount: u64) -> Operation {
    Operation::Resolve(Resolve {
        payer_amount: Amount::from(payer_amount),
        notes: Annotate::default(),
    })
}

/// What the chain shows of this operation on an escrow of 10 XLM.
pub(super) fn proof_of(operation: &Operation, hash: TxHash) -> ChainEvent {
    let amount = Amount::from(10);
    let asset = Asset::canonical("XLM", None);

    let paying = |payer_amount: Amount| {
        // The contract takes a fee of 1 from the payee's share, if there is one.
        let mut shares = Settlement::split(&amount, payer_amount);
        let fee = Amount::from(u64::from(!shares.payee_amount.is_zero()));
        shares.payee_amount = &shares.payee_amount - &fee;
        shares.fee_amount = Some(fee);

        Effect::Settled(Ok(Payout {
            is_to_platform: false,
            shares,
            asset: asset.clone(),
            payee: None,
            driver: None,
            is_resolution: operation.action() == Action::Resolve,
        }))
    };
    let effect = match operation {
        Operation::Release(_) => paying(Amount::default()),
        Operation::Refund(_) => paying(amount.clone()),
        Operation::Resolve(resolution) => paying(resolution.payer_amount.clone()),
        _ => Effect::Funded(Ok(Deposit {
            amount,
            asset,
            payer: "GPAYER".into(),
        })),
    };

    ChainEvent {
        contract_id: "C1".into(),
        on_chain_id: 1,
        hash,
        other_hash: None,
        ledger: 1,
        closed_at: NOW,
        effect,
    }
}

fn operations() -> impl Strategy<Value = Operation> {
    select(vec![
        Operation::Fund(Box::new(funding())),
        Operation::Release(Release::default()),
        Operation::Refund(Refund::default()),
        resolution(0),
        resolution(4),
        resolution(10),
    ])
}

/// Few hashes, so that they often repeat. The last two are spellings of the same hash.
fn hashes() -> impl Strategy<Value = String> {
    select(vec![
        "a".into(),
        "b".into(),
        "c".into(),
        "ab".repeat(32),
        format!("0x{}", "AB".repeat(32)),
    ])
}

fn roles() -> impl Strategy<Value = Role> {
    select(vec![
        Role::User,
        Role::Driver,
        Role::Enterprise,
        Role::Admin,
        Role::Service,
        Role::Service,
    ])
}

prop_compose! {
    pub fn commands()(
        operation in operations(),
        hash in hashes(),
        user_id in select(vec!["customer", "driver", "stranger"]),
        role in roles(),
        needs_proof_of_delivery in prop::bool::weighted(0.2),
        is_proved in prop::bool::weighted(0.3),
    ) -> Command {
        let hash = TxHash::parse(&hash).unwrap();
        let evidence = if is_proved {
            Evidence::proved_by(&proof_of(&operation, hash))
        } else {
            Evidence::claimed(hash, None)
        };

        Command {
            escrow_id: ID,
            actor: Actor::Caller(Caller { user_id: user_id.into(), role }),
            operation,
            evidence: Some(evidence),
            policy: Policy {
                needs_proof_of_delivery: Some(needs_proof_of_delivery),
                trusts_customers: true,
                ..Policy::default()
            },
            request_id: String::new(),
            lock_wait: LockWait::default(),
        }
    }
}

/// A readable delivery for the user `customer`, with no agreed terms.
pub(super) fn delivery(status: &str, driver: &str) -> Delivery {
    Delivery {
        status: Ok(status.into()),
        people: People {
            customers: vec!["customer".into()],
            drivers: vec![driver.into()],
        },
        tracking_number: None,
        is_deleted: Ok(false),
        has_proof_of_delivery: false,
        proof_uploaded_at: None,
        is_from_newest_backend: false,
        recipient: None,
        updated_at: None,
        fund_by: Ok(None),
        terms: Ok(Terms::default()),
    }
}

prop_compose! {
    /// Everything but the escrow, which the commands themselves make.
    pub fn surroundings()(
        status in select(vec![
            "pending", "funded", "in_progress", "delivered", "completed", "cancelled",
        ]),
        has_proof_of_delivery: bool,
        driver in select(vec!["driver", "driver", "another driver"]),
        [is_missing, is_deleted, has_open_dispute, hash_used_elsewhere]
            in [prop::bool::weighted(0.1); 4],
    ) -> Facts {
        let delivery = Delivery {
            is_deleted: Ok(is_deleted),
            has_proof_of_delivery,
            ..delivery(status, driver)
        };

        Facts {
            escrow: Ok(None),
            delivery: if is_missing { None } else { Some(delivery) },
            driver_wallets: Vec::new(),
            has_open_dispute,
            hash_used_elsewhere,
            undone_at: None,
        }
    }
}

/// One command, the facts that it met, and what was decided.
type Step = (Command, Facts, Result<Decision, Refusal>);

/// The history of one escrow. It starts from nothing, or from an escrow that the backend left in
/// any state.
fn histories() -> impl Strategy<Value = Vec<Step>> {
    let states = vec![
        "pending", "locked", "disputed", "expired", "released", "refunded", "resolved",
    ];
    let first_state = prop::option::weighted(0.7, select(states));
    let attempts = prop::collection::vec((commands(), surroundings()), 1..40);

    (first_state, attempts).prop_map(|(first_state, attempts)| run(first_state, attempts))
}

/// Decides each command in turn, on the escrow that those before it left.
fn run(first_state: Option<&str>, attempts: Vec<(Command, Facts)>) -> Vec<Step> {
    let mut escrow = first_state.map(|state| Escrow {
        state: state.to_owned().into(),
        locked_at: Some(NOW.minus(DAY)),
        ..Escrow::pending(ID, ID, Amount::from(10), NOW)
    });

    let mut history = Vec::new();
    for (command, mut facts) in attempts {
        facts.escrow = Ok(escrow.clone());
        let decision = decide(&command, &facts, STAMP);
        if let Ok(Decision::Apply(plan)) = &decision {
            escrow = Some(plan.escrow.clone());
        }
        history.push((command, facts, decision));
    }
    history
}

/// The steps that changed the escrow.
fn changes(history: &[Step]) -> impl Iterator<Item = (&Command, &Facts, &Plan)> {
    history
        .iter()
        .filter_map(|(command, facts, decision)| match decision {
            Ok(Decision::Apply(plan)) => Some((command, facts, &**plan)),
            _ => None,
        })
}

#[test]
fn every_allowed_transition_happens_and_no_other() {
    let mut runner = TestRunner::new(config(0));
    let mut seen = BTreeSet::new();

    for _ in 0..1500 {
        let history = histories().new_tree(&mut runner).unwrap().current();
        for (command, facts, plan) in changes(&history) {
            let from = match facts.escrow.as_ref().unwrap() {
                Some(escrow) => escrow.state.to_string(),
                None => "nothing".to_owned(),
            };

            // Proof may overrule a rule, or add itself to a settlement. Another property covers
            // that.
            if plan.discrepancies.is_empty() && (command.proof().is_none() || from == "locked") {
                let action = command.action().name();
                seen.insert(format!("{action}: {from} > {}", plan.escrow.state));
            }
        }
    }

    let allowed = [
        "fund: nothing > locked",
        "fund: pending > locked",
        "refund: disputed > refunded",
        "refund: expired > refunded",
        "refund: locked > refunded",
        "release: locked > released",
        "resolve: disputed > refunded",
        "resolve: disputed > released",
        "resolve: disputed > resolved",
        "resolve: expired > refunded",
        "resolve: expired > released",
        "resolve: expired > resolved",
        "resolve: locked > refunded",
        "resolve: locked > released",
        "resolve: locked > resolved",
    ];
    assert_eq!(Vec::from_iter(seen), allowed);
}

proptest! {
    #![proptest_config(crate::domain::properties::config(256))]

    #[test]
    fn an_escrow_is_funded_once_then_settled_once_with_another_hash(history in histories()) {
        let done: Vec<_> = changes(&history)
            .map(|(command, _, plan)| (command.action(), &plan.idempotency_key))
            .collect();

        match done[..] {
            [] | [_] => {}
            [
                (Action::Fund, funding_key),
                (Action::Release | Action::Refund | Action::Resolve, settlement_key),
            ] => prop_assert_ne!(funding_key, settlement_key),
            _ => prop_assert!(false, "{done:?}"),
        }
    }

    #[test]
    fn a_repeat_is_a_replay_whatever_has_happened_around_the_escrow(
        history in histories(),
        later in surroundings(),
    ) {
        for (command, _, plan) in changes(&history) {
            if !command.actor.as_caller().is_staff() {
                continue;
            }

            let facts = Facts { escrow: Ok(Some(plan.escrow.clone())), ..later.clone() };
            prop_assert_eq!(decide(command, &facts, STAMP), Ok(Decision::replay(&plan.escrow)));
        }
    }

    #[test]
    fn anyone_but_staff_or_a_releasing_customer_learns_nothing(history in histories()) {
        for (command, _, decision) in history {
            let caller = command.actor.as_caller();
            let is_staff = matches!(caller.role, Role::Admin | Role::Service);
            let is_releasing_customer =
                caller.user_id == "customer" && command.action() == Action::Release;

            if !is_staff && !is_releasing_customer {
                prop_assert!(matches!(
                    decision,
                    Err(Refusal::Forbidden(_) | Refusal::EscrowNotFound)
                ));
            }
        }
    }

    #[test]
    fn a_release_needs_a_sound_delivery_completes_it_and_keeps_the_terms(history in histories()) {
        for (command, facts, plan) in changes(&history) {
            if command.action() != Action::Release || command.proof().is_some() {
                continue;
            }
            let before = facts.escrow.clone()?.unwrap();
            let delivery = facts.delivery.clone().unwrap();

            let needs_no_proof = command.policy.needs_proof_of_delivery == Some(false);
            prop_assert!(delivery.is_deleted == Ok(false) && !delivery.status_is("cancelled"));
            prop_assert!(!facts.has_open_dispute && !facts.hash_used_elsewhere);
            prop_assert!(delivery.has_proof_of_delivery || needs_no_proof);

            let completion = DeliveryChange { id: ID, step: DeliveryStep::Complete };
            prop_assert_eq!(&plan.delivery, &Some(completion));

            let transactions = plan.escrow.transactions.clone();
            prop_assert_eq!(&transactions[..transactions.len() - 1], &before.transactions[..]);

            let expected = Escrow {
                state: State::Released,
                released_at: Some(NOW),
                updated_at: Some(NOW),
                transactions,
                settled_for: delivery.people,
                ..before
            };
            prop_assert_eq!(&plan.escrow, &expected);
        }
    }

    #[test]
    fn proved_money_is_always_recorded_and_raises_exactly_what_a_callers_word_is_refused_for(
        history in histories(),
    ) {
        for (command, facts, decision) in &history {
            if command.payout().is_none() || !command.actor.as_caller().is_staff() {
                continue;
            }
            let Some(before) = facts.escrow.clone()?.filter(|escrow| escrow.state.is_held()) else {
                continue;
            };

            let Ok(Decision::Apply(plan)) = decision else {
                panic!("{decision:?}");
            };
            let total = plan.escrow.settlement.as_ref().map(Settlement::total);
            prop_assert_eq!(total, Some(before.amount));

            // Compare with the same command on the caller's word alone, under an unused hash.
            let claim = Evidence::claimed(TxHash::parse("new").unwrap(), None);
            let unproved = Command { evidence: Some(claim), ..command.clone() };
            let facts = Facts { hash_used_elsewhere: false, ..facts.clone() };
            let refunds_delivered = command.action() == Action::Refund
                && facts.delivery.as_ref().is_some_and(Delivery::was_delivered);

            match decide(&unproved, &facts, STAMP) {
                Ok(_) if refunds_delivered => {
                    prop_assert_eq!(plan.discrepancies.len(), 1);
                    prop_assert_eq!(&plan.delivery, &None);
                }
                Ok(Decision::Apply(unproved_plan)) => {
                    prop_assert_eq!(&plan.discrepancies, &vec![]);
                    prop_assert_eq!(&plan.delivery, &unproved_plan.delivery);
                    prop_assert_eq!(&plan.escrow.state, &unproved_plan.escrow.state);
                }
                refused => {
                    let reason = refused.unwrap_err().to_string();
                    prop_assert!(plan.discrepancies[0].detail.ends_with(&reason));
                    prop_assert_eq!(&plan.delivery, &None);
                }
            }
        }
    }

    #[test]
    fn distinct_deliveries_get_distinct_escrow_ids(
        first: [u8; 12],
        place in 0..12usize,
        flip in 1..=u8::MAX,
    ) {
        let mut second = first;
        second[place] ^= flip;

        prop_assert_ne!(
            Id::escrow_for_delivery(Id(first.into())),
            Id::escrow_for_delivery(Id(second.into()))
        );
    }
}
