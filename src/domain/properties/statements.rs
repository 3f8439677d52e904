//! Statements over generated histories, with splits, fees and corrections.

use proptest::{collection::vec, prelude::*};

use super::{
    NOW,
    corrections::{DAY, histories},
};
use crate::domain::*;

fn page(escrows: &[Escrow], period: Period) -> MovementPage {
    let filter = StatementFilter { period, ..StatementFilter::default() };
    let mut page = MovementPage::default();
    for (number, escrow) in (0..).zip(escrows) {
        let id = Id([number; 12].into());
        let drivers = Vec::from_iter((number % 4 != 0).then(|| format!("driver {}", number % 3)));
        let status = Ok("funded".to_owned());
        page.deliveries.insert(
            id,
            Delivery {
                status,
                is_deleted: Ok(false),
                customers: Vec::new(),
                drivers,
                has_proof_of_delivery: false,
                is_from_newest_backend: false,
                updated_at: None,
                terms: Ok(Terms::default()),
                fund_by: Ok(None),
            },
        );
        page.escrows
            .push((Escrow { delivery: Some(id), ..escrow.clone() }, filter.movements_of(escrow).unwrap()));
    }
    page
}

fn statement(escrows: &[Escrow], period: Period, grouping: Option<Grouping>) -> Statement {
    let mut statement = Statement::new(period, grouping, period.divide(3).unwrap_or_default());
    statement.add(page(escrows, period));
    statement
}

fn without_zeros(mut figures: FiguresByAsset) -> FiguresByAsset {
    figures.retain(|_, it| *it != Figures::default());
    figures
}

fn of(statement: &Statement, asset: &Asset) -> Figures {
    statement.assets.get(asset).cloned().unwrap_or_default()
}

proptest! {
    #![proptest_config(crate::domain::properties::config(100))]

    #[test]
    fn periods_chain_end_at_what_is_held_and_are_the_sum_of_their_rows_and_of_their_groups(all in vec(histories(), 1..8), first in 1..40u32, length in 1..40u32) {
        let escrows: Vec<Escrow> = all.iter().filter_map(|history| Some(history.last()?.2.clone())).collect();
        let ends = [None, Some(NOW.plus(DAY * first)), Some(NOW.plus(DAY * (first + length))), None];
        let periods = [0, 1, 2].map(|n| Period { from: ends[n], to: ends[n + 1] });
        let [before, during, after] = periods.map(|period| statement(&escrows, period, None));
        let mut totals = Totals::default();
        escrows.iter().for_each(|it| totals.add(it, Period::default()));

        for asset in [&before, &during, &after].into_iter().flat_map(|it| it.assets.keys()).chain(totals.assets.keys()) {
            prop_assert_eq!(of(&before, asset).closing(), of(&during, asset).opening);
            prop_assert_eq!(of(&during, asset).closing(), of(&after, asset).opening);
            prop_assert_eq!(of(&after, asset).closing(), totals.assets.get(asset).map(|it| it.held.clone()).unwrap_or_default());
        }
        for (asset, figures) in &during.assets {
            let (mut sum, held) = (figures.opening.clone(), during.held(asset));
            let rows = page(&escrows, periods[1]).escrows.into_iter().flat_map(|(_, movements)| movements);
            rows.filter(|it| it.asset == *asset && it.at >= ends[1]).for_each(|it| sum += &it.effect());
            prop_assert_eq!((&sum, &held[0], &held[3]), (&figures.closing(), &figures.opening, &figures.closing()));

            let (mut after, mut sums) = (None, [(); 3].map(|()| Amount::default()));
            while let Some((id, group)) = statement(&escrows, periods[1], Some(Grouping { by: Party::Driver, after: after.take(), limit: 1 })).groups.pop_first() {
                let part = group.get(asset).cloned().unwrap_or_default();
                sums.iter_mut().zip([part.closing(), part.opening, part.released]).for_each(|(sum, it)| *sum += &it);
                after = Some(id);
            }
            prop_assert_eq!(sums, [figures.closing(), figures.opening.clone(), figures.released.clone()]);
        }
    }

    #[test]
    fn no_change_alters_an_earlier_period_and_a_correction_is_only_an_adjustment(history in histories()) {
        for (command, before, after) in history {
            // Proof that comes late tells a past settlement's fee, which the payee was thought to have got.
            let is_late_proof = before.is_settled() && command.action() != Action::Correct;
            let with_fees_paid = |it: Figures| Figures { released: &it.released + &it.fees, fees: Amount::default(), ..it };
            let figures = |escrow: &Escrow, from, to| without_zeros(statement(std::slice::from_ref(escrow), Period { from, to }, None).assets);
            let earlier = |escrow| Vec::from_iter(figures(escrow, None, after.updated_at).into_iter().map(|(asset, it)| (asset, if is_late_proof { with_fees_paid(it) } else { it })));
            prop_assert_eq!(earlier(&before), earlier(&after));
            for day in figures(&after, after.updated_at, None).into_values().filter(|_| command.action() == Action::Correct) {
                prop_assert_eq!(&day, &Figures { opening: day.opening.clone(), adjustments: day.adjustments.clone(), ..Figures::default() });
            }
        }
    }
}
