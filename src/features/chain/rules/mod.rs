//! Whether a transaction did what is claimed, and the changes that only the chain reports. Nothing
//! here does I/O.

mod claim;
mod discrepancy;
mod dispute;
mod link;
mod prepare;
mod shares;
mod terms;

pub use self::{
    claim::{
        check_asset, on_chain_id_from_funding, on_chain_id_from_settlement, prove_funding,
        prove_settlement, trusted_assets,
    },
    discrepancy::{Acknowledgement, DiscrepancyState, RaisedDiscrepancy, RefusedReport},
    dispute::Dispute,
    link::Link,
    prepare::{Prepare, PrepareRequest},
    shares::AddShares,
    terms::TermSources,
};
