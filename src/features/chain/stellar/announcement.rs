//! The little that is read from the contract's own events. Their shapes differ between its
//! versions, and their amounts can be wrong, so full proof takes no fact from them.

use stellar_xdr::ContractEventV0;

use super::xdr;

const RESOLUTION_EVENT: &str = "dispute_resolved";

const MONEY_EVENTS: [&str; 4] = [
    "escrow_funded",
    "escrow_released",
    "escrow_refunded",
    RESOLUTION_EVENT,
];

pub fn says_money_moved(event: &ContractEventV0) -> bool {
    name(event).is_some_and(|name| MONEY_EVENTS.contains(&name))
}

pub fn is_resolution_of(event: &ContractEventV0, escrow: u64) -> bool {
    name(event) == Some(RESOLUTION_EVENT) && number(event) == Some(escrow)
}

fn name(event: &ContractEventV0) -> Option<&str> {
    event.topics.first().and_then(xdr::symbol)
}

/// The escrow's number: the second topic, or a field of the data.
pub fn number(event: &ContractEventV0) -> Option<u64> {
    let value = match event.topics.get(1) {
        Some(topic) => topic,
        None => xdr::field(&event.data, "delivery_id")?,
    };
    xdr::number(value)
}
