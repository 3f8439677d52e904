//! Asset codes.

/// The backend stores codes in upper case, whatever it was sent, so letter case does not count.
pub fn is_same_asset(one: &str, other: &str) -> bool {
    one.trim().to_uppercase() == other.trim().to_uppercase()
}
