//! Properties of histories that mix corrections with every other command.

use proptest::{prelude::*, sample::select, test_runner::TestCaseResult};

pub use super::rules::Correct;
use crate::domain::{
    properties::{DAY, ID, NOW, commands, surroundings},
    *,
};

fn states() -> impl Strategy<Value = State> {
    select(vec![
        State::Pending,
        State::Locked,
        State::Locked,
        State::Released,
        State::Refunded,
    ])
}

prop_compose! {
    pub fn corrections()(
        state in prop::option::weighted(0.7, states()),
        amount in prop::option::weighted(0.2, select(vec![7u64, 10])),
        asset in prop::option::weighted(0.1, select(vec!["XLM", "USDC"])),
        hash in prop::option::weighted(0.15, select(vec!["a", "b", "z"])),
        payer_amount in prop::option::weighted(0.15, select(vec![0u64, 4, 10])),
        is_undo in prop::bool::weighted(0.25),
        reason: u32,
    ) -> Correct {
        let empty = Correct { reason: reason.to_string(), is_undo, ..Correct::default() };
        if is_undo {
            empty
        } else {
            Correct {
                state,
                amount: amount.map(Amount::from),
                asset: asset.map(Into::into),
                settlement_hash: hash.and_then(TxHash::parse),
                payer_amount: payer_amount.map(Amount::from),
                ..empty
            }
        }
    }
}

/// A command that was applied.
#[derive(Debug)]
struct Change {
    command: Command,
    correction: Option<Correct>,
    before: Escrow,
    after: Escrow,
}

/// The changes that were made, one day apart.
/// Some corrections come from an admin who read the escrow too long ago.
fn histories() -> impl Strategy<Value = Vec<Change>> {
    let step = (
        commands(),
        prop::option::weighted(0.3, (corrections(), prop::bool::weighted(0.8))),
        surroundings(),
    );

    prop::collection::vec(step, 1..80).prop_map(|steps| {
        let mut escrow = Escrow::pending(ID, ID, 10.into(), NOW);
        let mut changes = Vec::new();

        for (day, (mut command, asked, mut facts)) in (1..).zip(steps) {
            let at = NOW.plus(DAY * day);
            facts.escrow = Ok(Some(escrow.clone()));

            let mut correction = None;
            if let Some((mut request, is_current)) = asked {
                request.read_at = if is_current {
                    escrow.updated_at
                } else {
                    Some(NOW)
                };
                let hash = request.settlement_hash.clone();
                command.evidence = hash.map(|hash| Evidence::claimed(hash, None));
                command.operation = request.clone().into_operation();
                correction = Some(request);
            } else {
                facts.undone_at = Some(at);
            }

            if let Ok(Decision::Apply(plan)) = decide(&command, &facts, Stamp { id: ID, at }) {
                changes.push(Change {
                    command,
                    correction,
                    before: escrow,
                    after: plan.escrow.clone(),
                });
                escrow = plan.escrow;
            }
        }
        changes
    })
}

fn check_is_consistent(escrow: &Escrow) -> TestCaseResult {
    let settlements = escrow
        .transactions
        .iter()
        .filter(|entry| entry.is_settlement());
    prop_assert!(settlements.count() <= usize::from(escrow.is_settled()));
    prop_assert_eq!(&escrow.true_state(), &escrow.state);

    if let Some(shares) = &escrow.settlement {
        prop_assert_eq!(&shares.total(), &escrow.amount);
    }
    Ok(())
}

fn check_nothing_is_erased(before: &Escrow, after: &Escrow) -> TestCaseResult {
    prop_assert!(after.corrections.starts_with(&before.corrections));

    for entry in &before.transactions {
        let hash = TxHash::parse(&entry.hash).unwrap();
        let is_listed = after
            .transactions
            .iter()
            .any(|kept| hash.same_as(&kept.hash));
        prop_assert!(is_listed || after.has_undone(&hash));
    }
    Ok(())
}

fn check_was_allowed(change: &Change) -> TestCaseResult {
    let Change {
        command,
        correction,
        before,
        after,
    } = change;

    if let Some(request) = correction {
        prop_assert_eq!(command.actor.as_caller().role, Role::Admin);
        prop_assert_eq!(request.read_at, before.updated_at);

        let recorded = &after.corrections[before.corrections.len()];
        let explanation = recorded.explanation.as_ref().unwrap();
        prop_assert_eq!(&explanation.reason, &request.reason);
    } else {
        let only_adds_proof = after.state == before.state && command.proof().is_some();
        prop_assert!(!before.is_settled() || only_adds_proof);

        let cites_undone_hash = command.hashes().any(|hash| before.has_undone(hash));
        prop_assert!(command.payout().is_some() || !cites_undone_hash);
    }
    Ok(())
}

proptest! {
    #![proptest_config(crate::domain::properties::config(256))]

    #[test]
    fn at_most_one_settlement_stands_and_any_earlier_one_was_undone_by_an_admin_who_saw_it(
        history in histories(),
    ) {
        for change in history {
            check_is_consistent(&change.after)?;
            check_nothing_is_erased(&change.before, &change.after)?;
            check_was_allowed(&change)?;
        }
    }
}
