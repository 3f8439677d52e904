//! Lives that mix corrections with every other command.

use proptest::{prelude::*, sample::select};

pub use super::rules::Correct;
use crate::domain::{
    properties::{DAY, ID, NOW, commands, surroundings},
    *,
};

prop_compose! {
    pub fn corrections()(
        state in prop::option::weighted(0.7, select(vec![State::Pending, State::Locked, State::Locked, State::Released, State::Refunded])),
        amount in prop::option::weighted(0.2, select(vec![7u64, 10])),
        asset in prop::option::weighted(0.1, select(vec!["XLM", "USDC"])),
        hash in prop::option::weighted(0.15, select(vec!["a", "b", "z"])),
        payer_amount in prop::option::weighted(0.15, select(vec![0u64, 4, 10])),
        is_undo in prop::bool::weighted(0.25),
        reason: u32,
    ) -> Correct {
        let (amount, payer_amount) = (amount.map(Amount::from), payer_amount.map(Amount::from));
        let empty = Correct { reason: reason.to_string(), is_undo, ..Correct::default() };
        let (asset, settlement_hash) = (asset.map(Into::into), hash.and_then(TxHash::parse));
        if is_undo { empty } else { Correct { state, amount, asset, settlement_hash, payer_amount, ..empty } }
    }
}

/// The changes that were made, one day apart: each command, the escrow before it, and the escrow after it.
/// Some corrections come from an admin who read the escrow too long ago.
fn histories() -> impl Strategy<Value = Vec<(Command, Option<Correct>, Escrow, Escrow)>> {
    let steps = (
        commands(),
        prop::option::weighted(0.3, (corrections(), prop::bool::weighted(0.8))),
        surroundings(),
    );
    prop::collection::vec(steps, 1..80).prop_map(|steps| {
        let (mut escrow, mut changes) = (Escrow::pending(ID, ID, 10.into(), NOW), Vec::new());
        for (day, (mut command, correction, mut facts)) in (1..).zip(steps) {
            let at = NOW.plus(DAY * day);
            let mut asked = None;
            if let Some((request, is_current)) = correction {
                command.evidence = request
                    .settlement_hash
                    .clone()
                    .map(|hash| Evidence::claimed(hash, None));
                let read_at = if is_current {
                    escrow.updated_at
                } else {
                    Some(NOW)
                };
                let request = Correct { read_at, ..request };
                command.operation = request.clone().into_operation();
                asked = Some(request);
            } else {
                facts.undone_at = Some(at);
            }
            if let Ok(Decision::Apply(plan)) = decide(
                &command,
                &Facts {
                    escrow: Ok(Some(escrow.clone())),
                    ..facts
                },
                Stamp { id: ID, at },
            ) {
                changes.push((
                    command,
                    asked,
                    std::mem::replace(&mut escrow, plan.escrow.clone()),
                    plan.escrow,
                ));
            }
        }
        changes
    })
}

proptest! {
    #![proptest_config(crate::domain::properties::config(256))]

    #[test]
    fn at_most_one_settlement_stands_and_any_earlier_one_was_undone_by_an_admin_who_saw_it(history in histories()) {
        for (command, request, before, after) in history {
            prop_assert!(after.transactions.iter().filter(|it| it.is_settlement()).count() <= usize::from(after.is_settled()));
            prop_assert_eq!(&after.true_state(), &after.state);
            prop_assert!(after.settlement.as_ref().is_none_or(|it| it.total() == after.amount));
            prop_assert!(after.corrections.starts_with(&before.corrections));
            for entry in &before.transactions {
                let hash = TxHash::parse(&entry.hash).unwrap();
                prop_assert!(after.has_undone(&hash) || after.transactions.iter().any(|it| hash.same_as(&it.hash)));
            }
            if let Some(request) = request {
                prop_assert_eq!((command.actor.as_caller().role, request.read_at), (Role::Admin, before.updated_at));
                prop_assert_eq!(&after.corrections[before.corrections.len()].explanation.as_ref().unwrap().reason, &request.reason);
            } else {
                prop_assert!(!before.is_settled() || (after.state == before.state && command.proof().is_some()));
                prop_assert!(command.payout().is_some() || command.hashes().all(|hash| !before.has_undone(hash)));
            }
        }
    }
}
