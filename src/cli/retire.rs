//! `retire`: the way on after a test network was reset.

use super::{Exit, print};
use crate::{
    config::Config,
    domain::{AuditEntry, Caller, Role, Stamp},
    store::retire,
};

pub async fn run(config: Config, contract: String, applies: bool) -> Exit {
    let database = super::connect(&config).await?;
    let (contract, stamp) = (contract.trim().to_uppercase(), Stamp::now());
    let retired_id = format!("{contract}-retired-{}", stamp.at.to_rfc3339());
    let entry = AuditEntry {
        detail: Some(format!("{contract} became {retired_id}")),
        ..AuditEntry::new(
            "retire_contract",
            Caller { user_id: "cli".to_owned(), role: Role::Admin },
            stamp.id.to_string(),
            stamp,
        )
    };
    let count = retire(&database, &contract, &retired_id, applies.then_some(entry)).await?;
    print(&if applies {
        format!("{count} escrows now name {retired_id}. The follower starts afresh.")
    } else {
        format!("{count} escrows name this contract. Nothing was changed. To set them aside, add --apply")
    })
}
