//! The books of an escrow that commands, the backend and closes act on in any order.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{collection::vec, prelude::*};

use super::{row::OpenRows, *};
use crate::{
    domain::{
        properties::{DAY, ID, NOW, commands, surroundings},
        *,
    },
    features::corrections::properties::{Correct, corrections},
};

#[derive(Clone, Debug)]
enum Step {
    /// With how many days after its ledger a proved transaction is reported.
    Report(Box<(Command, Facts)>, u32),
    Correct(Box<(Command, Facts, Correct)>),
    BackendRefunds,
    BackendResolves,
    BackendLocksAgain,
    BackendSetsAmount(u64),
    BackendDeletes,
    /// Up to so many days ago.
    Close(u32),
}

fn steps() -> impl Strategy<Value = Step> {
    let reports = ((commands(), surroundings()), 0..30u32)
        .prop_map(|(report, days_late)| Step::Report(Box::new(report), days_late));
    let corrections = (commands(), surroundings(), corrections())
        .prop_map(|correction| Step::Correct(Box::new(correction)));

    prop_oneof![
        40 => reports,
        20 => corrections,
        1 => Just(Step::BackendRefunds),
        1 => Just(Step::BackendResolves),
        1 => Just(Step::BackendLocksAgain),
        2 => (1..20u64).prop_map(Step::BackendSetsAmount),
        1 => Just(Step::BackendDeletes),
        10 => (0..10u32).prop_map(Step::Close),
    ]
}

#[derive(Default)]
struct Books {
    escrow: Option<Escrow>,
    closed_rows: Vec<Row>,
    /// Each period with its figures on the day that it was closed.
    closed: Vec<(Period, FiguresByAsset)>,
}

impl Books {
    fn open_time(&self) -> Period {
        Period {
            from: self.closed.last().and_then(|(period, _)| period.to),
            to: None,
        }
    }

    fn open(&self) -> OpenRows {
        let from = self.open_time().from.unwrap_or(Timestamp::MIN);
        open_rows(self.escrow.as_ref(), self.closed_rows.clone(), from)
    }

    fn rows(&self) -> Vec<Row> {
        [self.closed_rows.clone(), self.open().rows].concat()
    }

    fn figures(&self, period: Period) -> FiguresByAsset {
        let mut statement = Statement::new(period, Vec::new());
        for row in self.rows() {
            statement.add(&row);
        }
        statement.assets
    }

    fn run(&mut self, command: &Command, facts: Facts, at: Timestamp) {
        let facts = Facts {
            escrow: Ok(self.escrow.clone()),
            ..facts
        };
        if let Ok(Decision::Apply(plan)) = decide(command, &facts, Stamp { id: ID, at }) {
            self.escrow = Some(plan.escrow);
        }
    }

    fn take(&mut self, step: Step, now: Timestamp) {
        let funded = self.escrow.as_mut().filter(|escrow| escrow.is_funded());

        match (step, funded) {
            (Step::Report(report, days_late), _) => {
                let (command, mut facts) = *report;
                facts.undone_at = Some(now.minus(DAY * days_late));
                self.run(&command, facts, now);
            }
            (Step::Correct(correction), _) => {
                let (command, facts, request) = *correction;
                let read_at = self.escrow.as_ref().and_then(|escrow| escrow.updated_at);
                let command = Command {
                    actor: Actor::Caller(Caller {
                        user_id: "admin".into(),
                        role: Role::Admin,
                    }),
                    evidence: request
                        .settlement_hash
                        .clone()
                        .map(|hash| Evidence::claimed(hash, None)),
                    operation: Correct { read_at, ..request }.into_operation(),
                    ..command
                };
                self.run(&command, facts, now);
            }
            (Step::Close(days_ago), _) => {
                let period = Period {
                    to: Some(now.minus(DAY * days_ago)),
                    ..self.open_time()
                };
                if period.from < period.to {
                    let figures = self.figures(period);
                    let rows = self.open().rows;
                    self.closed_rows
                        .extend(rows.into_iter().filter(|row| period.contains(row.at)));
                    self.closed.push((period, figures));
                }
            }
            (Step::BackendDeletes, _) => self.escrow = None,
            (Step::BackendRefunds, Some(escrow)) if escrow.settlement.is_none() => {
                escrow.transactions.push(Transaction {
                    hash: now.to_rfc3339(),
                    kind: "refund".to_owned(),
                    ledger: None,
                    recorded_at: Some(now),
                });
                escrow.state = State::Refunded;
                escrow.refunded_at = Some(now);
            }
            (Step::BackendResolves, Some(escrow)) => {
                escrow.state = State::Resolved;
                escrow.resolved_at = Some(now);
            }
            (Step::BackendLocksAgain, Some(escrow)) if escrow.is_held() => {
                escrow.locked_at = Some(now)
            }
            (Step::BackendSetsAmount(amount), Some(escrow)) => escrow.amount = amount.into(),
            _ => {}
        }
    }
}

/// By kind, asset and driver.
type Sums = BTreeMap<(&'static str, Asset, String), Amount>;

fn sums<'a>(parts: impl IntoIterator<Item = (MovementKind, Asset, &'a People, Amount)>) -> Sums {
    let mut sums = Sums::new();
    for (kind, asset, people, amount) in parts {
        let driver = people.first(Party::Driver).to_owned();
        *sums.entry((kind.into(), asset, driver)).or_default() += &amount;
    }
    sums.retain(|_, amount| !amount.is_zero());
    sums
}

/// What the record says now, worked out without its journal.
fn recorded(escrow: &Escrow) -> Sums {
    let part = |kind, people, amount| (kind, escrow.booked_asset(), people, amount);
    let mut parts = vec![part(
        MovementKind::Funded,
        &escrow.funded_for,
        escrow.amount.clone(),
    )];

    let listed = escrow.settling_transaction().map(|transaction| {
        if transaction.kind == "release" {
            Amount::default()
        } else {
            escrow.amount.clone()
        }
    });
    if let Some(payer_amount) = escrow.payer_share().or(listed) {
        let shares = escrow
            .settlement
            .clone()
            .unwrap_or_else(|| Settlement::split(&escrow.amount, payer_amount));
        let paid = [
            (MovementKind::Adjustment, &shares.total() - &escrow.amount),
            (MovementKind::Released, shares.payee_amount),
            (MovementKind::Refunded, shares.payer_amount),
            (MovementKind::Fee, shares.fee_amount.unwrap_or_default()),
        ];
        parts.extend(paid.map(|(kind, amount)| part(kind, &escrow.settled_for, amount)));
    }
    sums(parts)
}

fn balances(figures: &FiguresByAsset, balance: fn(&Figures) -> Amount) -> Vec<(Asset, Amount)> {
    figures
        .iter()
        .map(|(asset, figures)| (asset.clone(), balance(figures)))
        .filter(|(_, amount)| !amount.is_zero())
        .collect()
}

fn opening(figures: &Figures) -> Amount {
    figures.opening.clone()
}

/// Each closed period is as it was closed, and opens with the closing balances of the one before.
fn check_periods(books: &Books) -> Result<(), TestCaseError> {
    let mut closing = Vec::new();
    for (period, as_closed) in &books.closed {
        let today = books.figures(*period);
        prop_assert_eq!(
            Vec::from_iter(today.iter()),
            Vec::from_iter(as_closed.iter())
        );
        prop_assert_eq!(balances(as_closed, opening), closing);
        closing = balances(as_closed, Figures::closing);
    }

    let open_time = books.figures(books.open_time());
    prop_assert_eq!(balances(&open_time, opening), closing);
    Ok(())
}

/// No two rows share an id, and the rows of a whole record add up to what it says.
fn check_rows(books: &Books) -> Result<(), TestCaseError> {
    let rows = books.rows();
    let ids = BTreeSet::from_iter(rows.iter().map(Row::id));
    prop_assert_eq!(ids.len(), rows.len());

    if books.open().is_whole {
        let booked = rows.iter().map(|Row { movement, .. }| {
            (
                movement.kind,
                movement.asset.clone(),
                &movement.people,
                movement.amount.clone(),
            )
        });
        let expected = match &books.escrow {
            Some(escrow) if escrow.is_funded() => recorded(escrow),
            _ => Sums::new(),
        };
        prop_assert_eq!(sums(booked), expected);
    }
    Ok(())
}

proptest! {
    #![proptest_config(crate::domain::properties::config(200))]

    #[test]
    fn closed_periods_never_change_chain_into_each_other_and_add_up_to_the_record(
        steps in vec(steps(), 1..80),
    ) {
        let mut books = Books {
            escrow: Some(Escrow::pending(ID, ID, 10.into(), NOW)),
            ..Books::default()
        };

        for (day, step) in (30..).zip(steps) {
            books.take(step, NOW.plus(DAY * day));

            check_periods(&books)?;
            check_rows(&books)?;
        }
    }
}
