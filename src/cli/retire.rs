//! `retire`: the way on after a test network was reset.

use super::{Exit, print};
use crate::{
    config::Config,
    domain::{AuditEntry, Timestamp},
    features::chain::retire,
};

pub async fn run(config: Config, contract: String, applies: bool) -> Exit {
    let database = super::connect(&config).await?;
    let contract = contract.trim().to_uppercase();
    let retired_id = format!("{contract}-retired-{}", Timestamp::now().to_rfc3339());
    let entry =
        AuditEntry::by_operator("retire_contract", format!("{contract} became {retired_id}"));
    let count = retire(&database, &contract, &retired_id, applies.then_some(entry)).await?;
    print(&if applies {
        format!("{count} escrows now name {retired_id}. The follower starts afresh.")
    } else {
        format!(
            "{count} escrows name this contract. Nothing was changed. To set them aside, add --apply"
        )
    })
}
