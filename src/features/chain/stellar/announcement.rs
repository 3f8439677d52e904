//! The little that is read from the contract's own events. Their shapes differ between its versions, and
//! their amounts can be wrong, so full proof takes no fact from them.

use stellar_xdr::ContractEventV0;

use super::xdr;

pub const RESOLUTION_EVENT: &str = "dispute_resolved";

/// The events that say that money moved.
pub const MONEY_EVENTS: [&str; 4] = [
    "escrow_funded",
    "escrow_released",
    "escrow_refunded",
    RESOLUTION_EVENT,
];

pub fn name(event: &ContractEventV0) -> Option<&str> {
    event.topics.first().and_then(xdr::symbol)
}

/// The escrow's number: the second topic, or a field of the data.
pub fn number(event: &ContractEventV0) -> Option<u64> {
    xdr::number(
        event
            .topics
            .get(1)
            .or_else(|| xdr::field(&event.data, "delivery_id"))?,
    )
}
