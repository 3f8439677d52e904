//! What a decision rests on.

use super::{Delivery, Escrow, Unreadable};

/// What the database holds that bears on one command.
#[derive(Clone, Debug)]
pub struct Facts {
    pub escrow: Result<Option<Escrow>, Unreadable>,
    pub delivery: Option<Delivery>,
    pub has_open_dispute: bool,
    pub hash_used_elsewhere: bool,
}
