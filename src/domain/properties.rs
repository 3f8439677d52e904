//! Property tests of the decision function, over any sequence of commands.

use std::collections::BTreeSet;

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{RngSeed, TestRunner},
};

use super::*;

/// The seed is fixed, so that a failure in CI is the change's own. `PROPTEST_RNG_SEED` chooses another.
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
const STAMP: Stamp = Stamp { id: ID, at: NOW };
pub const ID: Id = Id(bson::oid::ObjectId::from_bytes([7; 12]));

fn funding() -> Operation {
    Operation::Fund(Box::new(Fund {
        delivery: ID,
        contract_id: "C1".into(),
        on_chain_id: None,
        amount: Amount::parse("10").unwrap(),
        asset: "XLM".into(),
        asset_issuer: None,
        funded_by: None,
        create_delivery: None,
    }))
}

fn resolution(payer_amount: &str) -> Operation {
    Operation::Resolve(Resolve {
        payer_amount: Amount::parse(payer_amount).unwrap(),
        notes: Annotate::default(),
    })
}

fn proof_of(operation: &Operation, hash: TxHash) -> ChainEvent {
    let (amount, asset) = (Amount::parse("10").unwrap(), Asset::canonical("XLM", None));
    let paying = |payer_amount: Amount, is_resolution| {
        let shares = Settlement::split(&amount, payer_amount);
        let fee = Amount::from(u64::from(!shares.payee_amount.is_zero()));
        let shares = Settlement {
            payee_amount: &shares.payee_amount - &fee,
            fee_amount: Some(fee),
            ..shares
        };
        Effect::Settled(Ok(Payout {
            shares,
            asset: asset.clone(),
            payee: None,
            driver: None,
            is_resolution,
        }))
    };
    let effect = match operation {
        Operation::Release { .. } => paying(Amount::default(), false),
        Operation::Refund { .. } => paying(amount.clone(), false),
        Operation::Resolve(resolution) => paying(resolution.payer_amount.clone(), true),
        _ => Effect::Funded(Ok(Deposit {
            amount: amount.clone(),
            asset: asset.clone(),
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

prop_compose! {
    pub fn commands()(
        operation in select(vec![funding(), Operation::Release(Release::default()), Operation::Refund(Refund::default()), resolution("0"), resolution("4"), resolution("10")]),
        hash in select(vec!["a".into(), "b".into(), "c".into(), "ab".repeat(32), format!("0x{}", "AB".repeat(32))]),
        user_id in select(vec!["customer", "driver", "stranger"]),
        role in select(vec![Role::User, Role::Driver, Role::Enterprise, Role::Admin, Role::Service, Role::Service]),
        needs_proof_of_delivery in prop::bool::weighted(0.2),
        is_proved in prop::bool::weighted(0.3),
    ) -> Command {
        let (hash, caller) = (TxHash::parse(&hash).unwrap(), Caller { user_id: user_id.into(), role });
        let evidence = if is_proved { Evidence::proved_by(&proof_of(&operation, hash)) } else { Evidence::claimed(hash, None) };
        Command {
            escrow_id: ID, actor: Actor::Caller(caller), operation, evidence: Some(evidence),
            policy: Policy { needs_proof_of_delivery: Some(needs_proof_of_delivery), trusts_customers: true, ..Policy::default() }, request_id: String::new(), lock_wait: LockWait::default(), is_preview: false,
        }
    }
}

prop_compose! {
    /// Everything but the escrow, which the commands themselves make.
    pub fn surroundings()(
        status in select(vec!["pending", "funded", "in_progress", "delivered", "completed", "cancelled"]),
        has_proof_of_delivery: bool,
        driver in select(vec!["driver", "driver", "another driver"]),
        [is_missing, is_deleted, has_open_dispute, hash_used_elsewhere] in [prop::bool::weighted(0.1); 4],
    ) -> Facts {
        let people = People { customers: vec!["customer".into()], drivers: vec![driver.into()] };
        let delivery = Delivery { status: Ok(status.into()), people, tracking_number: None, is_deleted: Ok(is_deleted), has_proof_of_delivery, is_from_newest_backend: false, updated_at: None, fund_by: Ok(None), terms: Ok(Terms::default()) };
        Facts { escrow: Ok(None), delivery: (!is_missing).then_some(delivery), driver_wallets: Vec::new(), has_open_dispute, hash_used_elsewhere, undone_at: None }
    }
}

type Step = (Command, Facts, Result<Decision, Refusal>);

/// Each command in turn, on the escrow that those before it left. It starts from nothing, or from an
/// escrow that the backend left in any state.
fn lives() -> impl Strategy<Value = Vec<Step>> {
    let states = [
        "pending", "locked", "disputed", "expired", "released", "refunded", "resolved",
    ];
    let start = prop::option::weighted(0.7, select(states.to_vec()));
    (
        start,
        prop::collection::vec((commands(), surroundings()), 1..40),
    )
        .prop_map(|(start, steps)| {
            let pending = Escrow::pending(ID, ID, Amount::parse("10").unwrap(), NOW);
            let mut escrow = start.map(|state| Escrow {
                state: state.to_owned().into(),
                locked_at: Some(NOW.minus(DAY)),
                ..pending
            });
            let take = |(command, surroundings): (Command, Facts)| {
                let facts = Facts {
                    escrow: Ok(escrow.clone()),
                    ..surroundings
                };
                let decision = decide(&command, &facts, STAMP);
                if let Ok(Decision::Apply(plan)) = &decision {
                    escrow = Some(plan.escrow.clone());
                }
                (command, facts, decision)
            };
            steps.into_iter().map(take).collect()
        })
}

fn changes(life: &[Step]) -> impl Iterator<Item = (&Command, &Facts, &Plan)> {
    life.iter()
        .filter_map(|(command, facts, decision)| match decision {
            Ok(Decision::Apply(plan)) => Some((command, facts, &**plan)),
            _ => None,
        })
}

#[test]
fn every_allowed_transition_happens_and_no_other() {
    let (mut runner, mut seen) = (TestRunner::new(config(0)), BTreeSet::new());
    for _ in 0..1500 {
        for (command, facts, plan) in changes(&lives().new_tree(&mut runner).unwrap().current()) {
            let from = facts
                .escrow
                .clone()
                .unwrap()
                .map_or("nothing".into(), |escrow| escrow.state.to_string());
            // Proof may overrule a rule, or add itself to a settlement. Another property covers that.
            if plan.discrepancies.is_empty() && (command.proof().is_none() || from == "locked") {
                seen.insert(format!(
                    "{}: {from} > {}",
                    command.action().name(),
                    plan.escrow.state
                ));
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
    ];
    let resolutions = ["disputed", "expired", "locked"].map(|from| {
        ["refunded", "released", "resolved"].map(|to| format!("resolve: {from} > {to}"))
    });
    assert_eq!(
        Vec::from_iter(seen),
        [allowed.map(String::from).to_vec(), resolutions.concat()].concat()
    );
}

proptest! {
    #![proptest_config(crate::domain::properties::config(256))]

    #[test]
    fn an_escrow_is_funded_once_then_settled_once_with_another_hash(life in lives()) {
        let done: Vec<_> = changes(&life).map(|(command, _, plan)| (command.action(), &plan.idempotency_key)).collect();
        match done[..] {
            [] | [_] => {}
            [(Action::Fund, first), (Action::Release | Action::Refund | Action::Resolve, second)] => prop_assert_ne!(first, second),
            _ => prop_assert!(false, "{done:?}"),
        }
    }

    #[test]
    fn a_repeat_is_a_replay_whatever_has_happened_around_the_escrow(life in lives(), later in surroundings()) {
        for (command, _, change) in changes(&life).filter(|(command, ..)| command.actor.as_caller().is_staff()) {
            let facts = Facts { escrow: Ok(Some(change.escrow.clone())), ..later.clone() };
            prop_assert_eq!(decide(command, &facts, STAMP), Ok(Decision::Replay(Box::new(change.escrow.clone()))));
        }
    }

    #[test]
    fn anyone_but_staff_or_a_releasing_customer_learns_nothing(life in lives()) {
        for (command, _, decision) in life {
            let is_releasing_customer = command.actor.as_caller().user_id == "customer" && command.action() == Action::Release;
            if !matches!(command.actor.as_caller().role, Role::Admin | Role::Service) && !is_releasing_customer {
                prop_assert!(matches!(decision, Err(Refusal::Forbidden(_) | Refusal::EscrowNotFound)));
            }
        }
    }

    #[test]
    fn a_release_needs_a_sound_delivery_completes_it_and_keeps_the_terms(life in lives()) {
        for (command, facts, change) in changes(&life).filter(|(command, ..)| command.action() == Action::Release && command.proof().is_none()) {
            let (before, delivery) = (facts.escrow.clone()?.unwrap(), facts.delivery.clone().unwrap());
            prop_assert!(delivery.is_deleted == Ok(false) && !delivery.status_is("cancelled"));
            prop_assert!(!facts.has_open_dispute && !facts.hash_used_elsewhere);
            prop_assert!(delivery.has_proof_of_delivery || command.policy.needs_proof_of_delivery == Some(false));
            prop_assert_eq!(&change.delivery, &Some(DeliveryChange { id: ID, step: DeliveryStep::Complete }));
            let transactions = change.escrow.transactions.clone();
            prop_assert_eq!(&transactions[..transactions.len() - 1], &before.transactions[..]);
            prop_assert_eq!(&change.escrow, &Escrow { state: State::Released, released_at: Some(NOW), updated_at: Some(NOW), transactions, settled_for: delivery.people, ..before });
        }
    }

    #[test]
    fn proved_money_is_always_recorded_and_raises_exactly_what_a_callers_word_is_refused_for(life in lives()) {
        for (command, facts, decision) in life.iter().filter(|(it, ..)| it.payout().is_some() && it.actor.as_caller().is_staff()) {
            let Some(before) = facts.escrow.clone()?.filter(|it| it.state.is_held()) else { continue };
            let Ok(Decision::Apply(plan)) = decision else { panic!("{decision:?}") };
            prop_assert_eq!(plan.escrow.settlement.as_ref().map(Settlement::total), Some(before.amount));

            let by_word = Command { evidence: Some(Evidence::claimed(TxHash::parse("new").unwrap(), None)), ..command.clone() };
            match decide(&by_word, &Facts { hash_used_elsewhere: false, ..facts.clone() }, STAMP) {
                Ok(_) if command.action() == Action::Refund && facts.delivery.as_ref().is_some_and(Delivery::was_delivered) => {
                    prop_assert!(plan.discrepancies.len() == 1 && plan.delivery.is_none());
                }
                Ok(Decision::Apply(same)) => prop_assert_eq!((&plan.discrepancies, &plan.delivery, &plan.escrow.state), (&vec![], &same.delivery, &same.escrow.state)),
                refusal => {
                    prop_assert!(plan.discrepancies[0].detail.ends_with(&refusal.unwrap_err().to_string()));
                    prop_assert_eq!(&plan.delivery, &None);
                }
            }
        }
    }

    #[test]
    fn distinct_deliveries_get_distinct_escrow_ids(first: [u8; 12], place in 0..12usize, flip in 1..=u8::MAX) {
        let mut second = first;
        second[place] ^= flip;
        let [first, second] = [first, second].map(|bytes| Id::escrow_for_delivery(Id(bytes.into())));
        prop_assert_ne!(first, second);
    }
}
