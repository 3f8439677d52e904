//! What a decision rests on.

use super::{Delivery, Escrow, Unreadable};

/// What the database holds that bears on one command.
#[derive(Clone, Debug)]
pub struct Facts {
    pub escrow: Result<Option<Escrow>, Unreadable>,
    pub delivery: Option<Delivery>,
    /// Those of the delivery's drivers. They are read only for a proved payout.
    pub driver_wallets: Vec<String>,
    pub has_open_dispute: bool,
    pub hash_used_elsewhere: bool,
}
