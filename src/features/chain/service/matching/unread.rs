//! What the follower would find in the ledgers that it has yet to read.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{CONCURRENT_LOOKUPS, recorded::recorded};
use crate::{
    domain::{ChainEvent, Escrow, TransactionKind, TxHash},
    features::chain::{
        rules::on_chain_id_from_funding,
        service::error::WorkError,
        stellar::{Chain, ChainError, EventPage, PageRequest, background_deadline},
        store::ChainStore,
    },
    service::step_deadline,
};

/// The fundings that the follower has yet to read, and that no escrow records.
pub async fn unread_fundings(
    store: &ChainStore,
    chain: &Chain,
    contract: &str,
) -> Result<Vec<ChainEvent>, WorkError> {
    let position = store.follower.get(contract, step_deadline()).await?;
    let mut cursor = position.map(|position| position.cursor);
    let mut unrecorded = Vec::new();

    loop {
        let request = PageRequest {
            contract,
            cursor: cursor.as_deref(),
            span: None,
        };
        let page = chain.page(request, background_deadline()).await?;
        let fundings = fundings_in(chain, contract, &page).await?;

        let escrows = recorded(store, chain, contract, &fundings).await?;
        let recorded_numbers: Vec<u64> = escrows
            .iter()
            .filter_map(|escrow| number_of(escrow, contract, &fundings))
            .collect();
        for funding in fundings {
            if !recorded_numbers.contains(&funding.on_chain_id) {
                unrecorded.push(funding);
            }
        }

        if page.is_last {
            return Ok(unrecorded);
        }
        cursor = Some(page.cursor);
    }
}

/// Reads the page's transactions, and returns the fundings that they made in this contract.
async fn fundings_in(
    chain: &Chain,
    contract: &str,
    page: &EventPage,
) -> Result<Vec<ChainEvent>, ChainError> {
    let hashes: Vec<TxHash> = page
        .transactions
        .iter()
        .filter_map(|hash| TxHash::parse(hash))
        .collect();
    let lookups = hashes
        .into_iter()
        .map(|hash| async move { chain.events_of_listed(&hash, background_deadline()).await });
    let mut events: Vec<ChainEvent> = stream::iter(lookups)
        .buffered(CONCURRENT_LOOKUPS)
        .try_concat()
        .await?;

    events.retain(|event| event.contract_id == contract && event.is_funding());
    Ok(events)
}

/// The number that the escrow has, or would get from one of these fundings.
fn number_of(escrow: &Escrow, contract: &str, fundings: &[ChainEvent]) -> Option<u64> {
    if let Some(number) = escrow.on_chain_id {
        return Some(number);
    }

    let is_listed = |hash: &TxHash| escrow.lists(TransactionKind::Fund, hash);
    let own_fundings: Vec<ChainEvent> = fundings
        .iter()
        .filter(|funding| funding.hashes().any(is_listed))
        .cloned()
        .collect();
    on_chain_id_from_funding(escrow, contract, &own_fundings)
}
