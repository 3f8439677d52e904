//! `retire`: sets a contract's escrows aside after its test network was reset.

use super::{Exit, output::print};
use crate::{
    config::Config,
    domain::{AuditEntry, Timestamp},
    features::chain::retire,
};

pub async fn run(config: Config, contract: String, applies: bool) -> Exit {
    let database = super::connect(&config).await?;

    let contract = contract.trim().to_uppercase();
    let retired_id = format!("{contract}-retired-{}", Timestamp::now().to_rfc3339());

    // Without an audit entry, `retire` only counts.
    if !applies {
        let count = retire(&database, &contract, &retired_id, None).await?;
        return print(&format!(
            "{count} escrows name this contract. Nothing was changed. To set them aside, \
             add --apply"
        ));
    }

    let detail = format!("{contract} became {retired_id}");
    let entry = AuditEntry::by_operator("retire_contract", detail);
    let count = retire(&database, &contract, &retired_id, Some(entry)).await?;
    print(&format!(
        "{count} escrows now name {retired_id}. The follower starts afresh."
    ))
}
