//! An escrow's record, its one state, and its delivery.

mod correction;
mod delivery;
mod movement;
mod prepared;
mod record;
mod search;
mod settlement;
mod state;

pub use self::{
    correction::{
        Correction, Explanation, FUNDING_HASH, FieldValue, FieldValues, MAX_CORRECTIONS,
        SETTLEMENT_HASH,
    },
    delivery::{
        Deliveries, Delivery, DeliveryChange, DeliveryStep, NewDelivery, Party, People, Terms,
        canonical_user_id,
    },
    movement::{Movement, MovementKind, Standing},
    prepared::{Drivers, MAX_PREPARED_CALLS, PreparedCall},
    record::{CONTRACT_PATTERN, Escrow, Transaction, TransactionKind, is_contract_address},
    search::{EscrowFilter, ListCursor, ListPage, Parties, Period},
    settlement::Settlement,
    state::State,
};
