//! From chain events to the escrows that they may be about.

use std::collections::BTreeSet;

use crate::{
    domain::{ChainEvent, Escrow, TxHash},
    features::chain::{stellar::Chain, store::ChainStore},
    runtime::RoundError,
    service::step_deadline,
    store::Found,
};

/// By their number or, lacking one, by a hash that they list.
pub async fn recorded(
    store: &ChainStore,
    chain: &Chain,
    contract: &str,
    events: &[ChainEvent],
) -> Result<Vec<Escrow>, RoundError> {
    let (escrows, mut found) = (&store.chain_escrows, Vec::new());
    let numbers: BTreeSet<u64> = events.iter().map(|event| event.on_chain_id).collect();
    if !numbers.is_empty() {
        found.extend(funded(
            escrows
                .find_on_chain(
                    contract.to_owned(),
                    Vec::from_iter(numbers),
                    step_deadline(),
                )
                .await?,
        ));
    }
    let is_unmatched = |event: &&ChainEvent| !found.iter().any(|it| event.is_about(it));
    let hashes: Vec<&TxHash> = events
        .iter()
        .filter(is_unmatched)
        .flat_map(ChainEvent::hashes)
        .collect();
    if !hashes.is_empty() {
        let listing = escrows.find_unnumbered(hashes, step_deadline()).await?;
        found.extend(
            listing
                .into_iter()
                .filter(|it| it.is_funded() && chain.config.contract_of(it) == Some(contract)),
        );
    }
    Ok(found)
}

/// An unreadable or pending escrow can take no event yet, so its events wait.
fn funded(found: Vec<Found>) -> impl Iterator<Item = Escrow> {
    found
        .into_iter()
        .filter_map(|found| found.escrow.ok())
        .filter(Escrow::is_funded)
}
