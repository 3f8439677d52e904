//! The contract's instance and code, from which a client learns its functions.

use sha2::{Digest, Sha256};
use stellar_xdr::*;

use super::{Node, address};

impl Node {
    /// Stores June's contract. Its Wasm describes the functions, and has no code.
    pub fn deploy(&self) {
        let wasm = wasm();
        let hash = Hash(Sha256::digest(&wasm).into());
        let instance = ContractDataEntry {
            ext: ExtensionPoint::V0,
            contract: address("escrowContract").parse().unwrap(),
            key: ScVal::LedgerKeyContractInstance,
            durability: ContractDataDurability::Persistent,
            val: ScVal::ContractInstance(ScContractInstance {
                executable: ContractExecutable::Wasm(hash.clone()),
                storage: None,
            }),
        };
        let code = ContractCodeEntry {
            ext: ContractCodeEntryExt::V0,
            hash,
            code: wasm.try_into().unwrap(),
        };

        let mut ledger = self.ledger.lock().unwrap();
        ledger.store(&LedgerEntryData::ContractData(instance));
        ledger.store(&LedgerEntryData::ContractCode(code));
    }
}

fn wasm() -> Vec<u8> {
    use ScSpecTypeDef::{Address, I128, U64};

    let creating = [
        ("sender", Address),
        ("recipient", Address),
        ("driver", Address),
        ("delivery_id", U64),
        ("token", Address),
        ("amount", I128),
    ];
    let settling = [("caller", Address), ("delivery_id", U64)];

    let name = b"contractspecv0";
    let mut section = vec![name.len() as u8];
    section.extend(name);
    section.extend(function("create_escrow", &creating));
    section.extend(function("release_escrow", &settling));
    section.extend(function("refund_escrow", &settling));

    // The header, then 0 for a custom section, whose length is a varint.
    let mut wasm = b"\0asm\x01\0\0\0\0".to_vec();
    prost::encode_length_delimiter(section.len(), &mut wasm).unwrap();
    wasm.extend(section);
    wasm
}

fn function(name: &str, arguments: &[(&str, ScSpecTypeDef)]) -> Vec<u8> {
    let inputs = arguments.iter().map(|(name, kind)| ScSpecFunctionInputV0 {
        doc: StringM::default(),
        name: (*name).try_into().unwrap(),
        type_: kind.clone(),
    });
    let entry = ScSpecEntry::FunctionV0(ScSpecFunctionV0 {
        name: name.try_into().unwrap(),
        inputs: Vec::from_iter(inputs).try_into().unwrap(),
        ..Default::default()
    });
    entry.to_xdr(Limits::none()).unwrap()
}
