//! From chain events to the escrows that they may be about.

use std::collections::BTreeSet;

use crate::{
    domain::{ChainEvent, Escrow, TxHash},
    features::chain::{service::error::WorkError, stellar::Chain, store::ChainStore},
    service::step_deadline,
};

/// Finds the funded escrows that these events may be about: by their number or, if they have none,
/// by a hash that they list.
pub async fn recorded(
    store: &ChainStore,
    chain: &Chain,
    contract: &str,
    events: &[ChainEvent],
) -> Result<Vec<Escrow>, WorkError> {
    let mut escrows = Vec::new();

    let numbers: BTreeSet<u64> = events.iter().map(|event| event.on_chain_id).collect();
    if !numbers.is_empty() {
        let numbers = Vec::from_iter(numbers);
        let numbered = store
            .chain_escrows
            .find_on_chain(contract.to_owned(), numbers, step_deadline())
            .await?;

        // An unreadable or pending escrow can take no event yet, so its events wait.
        let readable = numbered.into_iter().filter_map(|found| found.escrow.ok());
        escrows.extend(readable.filter(Escrow::is_funded));
    }

    let unmatched_hashes: Vec<&TxHash> = events
        .iter()
        .filter(|event| !escrows.iter().any(|escrow| event.is_about(escrow)))
        .flat_map(ChainEvent::hashes)
        .collect();
    if !unmatched_hashes.is_empty() {
        let unnumbered = store
            .chain_escrows
            .find_unnumbered(unmatched_hashes, step_deadline())
            .await?;

        for escrow in unnumbered {
            if escrow.is_funded() && chain.config.contract_of(&escrow) == Some(contract) {
                escrows.push(escrow);
            }
        }
    }

    Ok(escrows)
}
