//! The types and rules of an escrow. Nothing here does I/O.

mod amend;
mod amendment;
mod amount;
mod asset;
mod audit;
mod authorize;
mod booking;
mod caller;
mod chain_event;
mod claim;
mod code;
mod command;
mod correction;
mod decide;
mod delivery;
mod discrepancy;
mod escrow;
mod event;
mod evidence;
mod facts;
mod feed;
mod hash;
mod id;
mod lock_wait;
mod movement;
mod plan;
#[cfg(test)]
mod properties;
mod refusal;
mod repeat;
mod search;
mod settlement;
mod state;
mod statement;
mod timestamp;
mod totals;
mod transition;
mod undone;
mod unreadable;

pub use self::{
    amendment::{Amendment, OnChain},
    amount::{Amount, whole_number},
    asset::{Asset, is_same_code},
    audit::{AuditEntry, AuditFilter, FORCE_UNLOCK, Outcome, Stamp},
    authorize::check_role,
    caller::{Account, Caller, Role},
    chain_event::{ChainEvent, Deposit, Effect, Payout},
    claim::{Wallets, check_asset, on_chain_id_from_funding, prove_funding, prove_settlement},
    code::ErrorCode,
    command::{Action, Actor, Command, Funding, Operation, Policy, Request, Resolution},
    correction::{Correction, Explanation, FieldValue, FieldValues},
    decide::{Screened, decide, screen},
    delivery::{
        Deliveries, Delivery, DeliveryChange, DeliveryStep, NewDelivery, Party, Terms, canonical_user_id,
    },
    discrepancy::{Acknowledgement, Discrepancy, DiscrepancyKind, RaisedDiscrepancy},
    escrow::{Escrow, Transaction, TransactionKind},
    event::Event,
    evidence::Evidence,
    facts::Facts,
    feed::{FeedCursor, FeedPosition},
    hash::TxHash,
    id::{EscrowRef, Id, is_contract_id, is_word},
    lock_wait::{LockEvent, LockWait},
    movement::Movement,
    plan::{Decision, Plan},
    refusal::Refusal,
    search::{EscrowFilter, ListCursor, ListPage, Parties, Period},
    settlement::Settlement,
    state::State,
    statement::{Figures, FiguresByAsset, Grouping, MovementPage, Statement, StatementFilter},
    timestamp::Timestamp,
    totals::Totals,
    unreadable::Unreadable,
};
