//! Whether the contract will pay the delivery's driver. It fixes its payee at funding, and a
//! delivery's driver can change.

use tokio::time::Instant;

use crate::{
    domain::{Discrepancy, DiscrepancyKind, Drivers, Escrow},
    features::chain::{
        stellar::{Chain, StoredRecord},
        store::ChainStore,
    },
    store::driver::StoreError,
};

/// A discrepancy for each of these escrows whose record names a wrong payee.
pub async fn wrong_payees(
    store: &ChainStore,
    chain: &Chain,
    held: &[(&Escrow, &StoredRecord)],
    deadline: Instant,
) -> Result<Vec<Discrepancy>, StoreError> {
    if held.is_empty() {
        return Ok(Vec::new());
    }

    let ids = held
        .iter()
        .filter_map(|(escrow, _)| escrow.delivery)
        .collect();
    let deliveries = store.escrows.deliveries(ids, deadline).await?;
    let drivers = deliveries
        .values()
        .flat_map(|delivery| delivery.people.drivers.clone());
    let wallets = store.users.wallets(drivers.collect(), deadline).await?;

    let mut found = Vec::new();
    for (escrow, record) in held {
        let payee = record.driver();
        let Some(delivery) = escrow.delivery.and_then(|id| deliveries.get(&id)) else {
            continue;
        };
        if chain.config.payout_address.as_ref() == Some(&payee) {
            continue;
        }

        let ids = &delivery.people.drivers;
        let their_wallets: Vec<String> = ids
            .iter()
            .filter_map(|id| wallets.get(id).cloned())
            .collect();
        let drivers = Drivers {
            ids,
            wallets: &their_wallets,
        };

        if let Some(why) = escrow.wrong_payee(&payee, drivers)
            && let Some((contract, number)) = escrow.name_on_chain()
        {
            let detail = format!("The contract will pay {payee}, and {why}");
            found.push(Discrepancy {
                escrow_id: Some(escrow.id),
                occasion: Some(format!("{} {ids:?} {their_wallets:?}", escrow.id)),
                on_chain_id: Some(number.to_string()),
                ..Discrepancy::in_contract(DiscrepancyKind::WrongPayee, contract, detail)
            });
        }
    }
    Ok(found)
}
