//! No reply from a node, however mangled, makes the decoder panic or invent money.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::Value;
use stellar_xdr::{ContractEvent, LedgerEntryData, Limits, ReadXdr, WriteXdr};

use super::{contract, storage::OnChainEscrow, token::Network, xdr};
use crate::{
    config::{ChainConfig, Source},
    domain::Effect,
};

/// Overwrites some bytes of a value's XDR. None if the result no longer decodes.
fn mangled<T: ReadXdr + WriteXdr>(base64: &Value, edits: &[(Index, u8)]) -> Option<T> {
    let mut bytes = xdr::decode::<T>(base64.as_str()?).ok()?.to_xdr(Limits::none()).ok()?;
    for (position, byte) in edits {
        *position.get_mut(&mut bytes) = *byte;
    }
    T::from_xdr(bytes, Limits { depth: 200, len: 1 << 20 }).ok()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_mangled_recording_is_decoded_or_refused(which: Index, victim: Index, edits in prop::collection::vec(any::<(Index, u8)>(), 0..4), text in ".{0,80}") {
        static RECORDING: std::sync::LazyLock<Value> =
            std::sync::LazyLock::new(|| serde_json::from_str(include_str!("../../tests/fixtures/escrow-contract.json")).unwrap());
        let settings = format!("STELLAR_RPC_URL=http://node\nSTELLAR_CONTRACT_IDS={}", RECORDING["addresses"]["escrowContract"]);
        let config = ChainConfig::read(&Source::of(settings.as_bytes(), std::iter::empty())?)?.unwrap();
        let transaction = which.get(RECORDING["transactions"].as_array().unwrap());
        let recorded = transaction["events"].as_array().unwrap();
        // The last victim is the storage entry.
        let edits_of = |position| if victim.index(recorded.len() + 1) == position { &edits[..] } else { &[] };
        let events: Vec<ContractEvent> = recorded.iter().enumerate().filter_map(|(at, it)| mangled(it, edits_of(at))).collect();
        let entry = mangled::<LedgerEntryData>(&transaction["entriesAfter"][0]["xdr"], edits_of(recorded.len()));
        let stored = entry.and_then(|entry| OnChainEscrow::decode(&entry.to_xdr_base64(Limits::none()).unwrap()).ok());
        prop_assert!(OnChainEscrow::decode(&text).is_err());

        for call in contract::calls(&events, &config, &Network::new(RECORDING["networkPassphrase"].as_str().unwrap())) {
            let asset = match call.effect(stored.as_ref()) {
                Effect::Funded(Ok(deposit)) => deposit.asset,
                Effect::Settled(Ok(payout)) => payout.asset,
                _ => continue,
            };
            prop_assert_eq!(asset.issuer.as_deref(), RECORDING["addresses"]["usdcIssuer"].as_str());
            prop_assert_ne!(&transaction["name"], "fund-10-imitation-token");
        }
    }
}
