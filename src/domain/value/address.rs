//! Addresses on the Stellar network.

use stellar_xdr::{AccountId, PublicKey, ScAddress};

/// The address as a contract stores it, if the text is an account (`G…`) or a contract (`C…`) in any letter case.
///
/// A muxed address (`M…`) is an account with a sub-account's number, and the chain knows only the account.
pub fn chain_address(text: &str) -> Option<String> {
    match text.trim().to_uppercase().parse().ok()? {
        address @ (ScAddress::Account(_) | ScAddress::Contract(_)) => Some(address.to_string()),
        ScAddress::MuxedAccount(muxed) => {
            let key = PublicKey::PublicKeyTypeEd25519(muxed.ed25519);
            Some(AccountId(key).to_string())
        }
        _ => None,
    }
}

/// Whether two texts name the same wallet. The backend stores any text as a wallet, and such text is compared as it is.
pub fn is_same_wallet(one: &str, other: &str) -> bool {
    if one.trim().eq_ignore_ascii_case(other.trim()) {
        return true;
    }
    chain_address(one).is_some_and(|address| Some(address) == chain_address(other))
}
