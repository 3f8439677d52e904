//! A call for a wallet to sign.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::service;

/// A call to the escrow contract, for a wallet to sign and submit.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContractCall {
    contract_id: String,
    network_passphrase: String,
    /// `create_escrow`, `release_escrow`, `release_holdback_escrow` or `refund_escrow`.
    #[schema(example = "release_escrow")]
    function: &'static str,
    /// By name, as `contract.Client` of `@stellar/stellar-sdk` takes them. Numbers are text.
    #[schema(value_type = BTreeMap<String, Option<String>>)]
    arguments: BTreeMap<&'static str, Option<String>>,
}

impl From<service::ContractCall> for ContractCall {
    fn from(call: service::ContractCall) -> Self {
        Self {
            contract_id: call.contract_id,
            network_passphrase: call.network_passphrase,
            function: call.function,
            arguments: call.arguments,
        }
    }
}
