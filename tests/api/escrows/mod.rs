//! Funding, settling and reading escrows.

mod audit;
mod deliveries;
mod dry_runs;
mod exactly_once;
mod fund;
mod lists;
mod refund;
mod release;
mod resolve;
mod states;
mod support_desk;
