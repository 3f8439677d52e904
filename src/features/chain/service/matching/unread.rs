//! What the follower would find in the ledgers that it has yet to read.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{CONCURRENT_LOOKUPS, recorded::recorded};
use crate::{
    domain::{ChainEvent, Effect, Escrow, TransactionKind, TxHash},
    features::chain::{
        rules::on_chain_id_from_funding,
        stellar::{Chain, ChainError, PageRequest, with_backoff},
        store::ChainStore,
    },
    runtime::RoundError,
    service::step_deadline,
};

/// The numbers of the fundings there that no escrow records.
pub async fn unread_fundings(
    store: &ChainStore,
    chain: &Chain,
    contract: &str,
) -> Result<Vec<u64>, RoundError> {
    let mut cursor = store
        .follower
        .get(contract, step_deadline())
        .await?
        .map(|it| it.cursor);
    let mut unrecorded = Vec::new();
    loop {
        let request = PageRequest {
            contract,
            cursor: cursor.as_deref(),
            span: None,
        };
        let page = with_backoff(|deadline| chain.page(request, deadline))
            .await
            .map_err(|error| error.cause())?;
        let hashes: Vec<TxHash> = page
            .transactions
            .iter()
            .filter_map(|hash| TxHash::parse(hash))
            .collect();
        let lookups = hashes.into_iter().map(|hash| async move {
            with_backoff(|deadline| chain.events_of(&hash, deadline)).await
        });
        let events: Result<Vec<ChainEvent>, ChainError> = stream::iter(lookups)
            .buffered(CONCURRENT_LOOKUPS)
            .try_concat()
            .await;
        let mut fundings = events.map_err(|error| error.cause())?;
        fundings.retain(|it| it.contract_id == contract && matches!(it.effect, Effect::Funded(_)));
        let escrows = recorded(store, chain, contract, &fundings).await?;
        let number_of = |escrow: &Escrow| {
            let its_own = fundings.iter().filter(|it| {
                it.hashes()
                    .any(|hash| escrow.lists(TransactionKind::Fund, hash))
            });
            escrow.on_chain_id.or_else(|| {
                on_chain_id_from_funding(escrow, contract, &Vec::from_iter(its_own.cloned()))
            })
        };
        let numbers: Vec<u64> = escrows.iter().filter_map(number_of).collect();
        unrecorded.extend(
            fundings
                .iter()
                .map(|it| it.on_chain_id)
                .filter(|it| !numbers.contains(it)),
        );
        if page.is_last {
            return Ok(unrecorded);
        }
        cursor = Some(page.cursor);
    }
}
