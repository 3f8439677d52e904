//! Exact decimal numbers. Only a stored double is ever rounded.

use std::{fmt, ops, str::FromStr};

use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

/// Stellar counts in units of 10^-7.
const DECIMALS: i64 = 7;
/// With 7 decimals, this fills the 34 digits of a Decimal128.
const MAX_WHOLE_DIGITS: i64 = 27;
/// Wide enough for any stored double or Decimal128, and keeps `1e999999999` from being expanded.
const MAX_EXPONENT: u64 = 6200;
const MAX_TEXT_BYTES: usize = 400;

/// An exact decimal. A whole amount has no `.0`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(BigDecimal);

impl Amount {
    /// Any finite number: what is already stored is shown as it is.
    pub fn parse(text: &str) -> Option<Self> {
        decimal(text).map(Self)
    }

    /// JavaScript's `1.1 * 3` is 3.3000000000000003, and means 3.3. The rounding starts from the
    /// shortest decimal that prints the double, so a large amount gains no digits from its binary
    /// form.
    pub fn from_double(number: f64) -> Option<Self> {
        let shortest = decimal(&number.to_string())?;
        let rounded = shortest.with_scale_round(DECIMALS, RoundingMode::HalfEven);
        Some(Self(rounded.normalized()))
    }

    /// Whether a new escrow may hold this: positive, at most 7 decimals and 27 whole digits.
    pub fn is_fundable(&self) -> bool {
        let decimals = self.0.fractional_digit_count();
        let whole_digits = self.0.digits().cast_signed() - decimals;
        self.0.is_positive() && decimals <= DECIMALS && whole_digits <= MAX_WHOLE_DIGITS
    }

    pub fn fits_double(&self) -> bool {
        self.0.digits() <= f64::DIGITS.into()
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_zero()
    }

    /// In the token's smallest units, as a contract takes it.
    pub fn in_chain_units(&self) -> Self {
        let (units, _) = self.0.with_scale(DECIMALS).into_bigint_and_scale();
        Self(BigDecimal::from(units).normalized())
    }

    pub fn from_chain_units(units: i128) -> Self {
        Self(BigDecimal::new(units.into(), DECIMALS).normalized())
    }
}

impl From<u64> for Amount {
    fn from(number: u64) -> Self {
        Self(BigDecimal::from(number).normalized())
    }
}

impl FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        Self::parse(text).ok_or("not a number")
    }
}

impl ops::AddAssign<&Self> for Amount {
    fn add_assign(&mut self, other: &Self) {
        *self = &*self + other;
    }
}

impl ops::Neg for &Amount {
    type Output = Amount;

    fn neg(self) -> Amount {
        Amount(-&self.0)
    }
}

impl ops::Add for &Amount {
    type Output = Amount;

    fn add(self, other: Self) -> Amount {
        Amount((&self.0 + &other.0).normalized())
    }
}

impl ops::Sub for &Amount {
    type Output = Amount;

    fn sub(self, other: Self) -> Amount {
        Amount((&self.0 - &other.0).normalized())
    }
}

/// Reads `12345`, `12345.0` or `1.2345e4`, and nothing with a fraction or a minus.
pub fn whole_number(text: &str) -> Option<u64> {
    decimal(text).filter(BigDecimal::is_integer)?.to_u64()
}

fn decimal(text: &str) -> Option<BigDecimal> {
    let text = text.trim();
    // The library would also take Rust's `1_000`.
    if text.len() > MAX_TEXT_BYTES || text.contains('_') {
        return None;
    }

    let number: BigDecimal = text.parse().ok()?;
    if number.fractional_digit_count().unsigned_abs() > MAX_EXPONENT {
        return None;
    }
    Some(number.normalized())
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write_plain_string(f)
    }
}

// The digits go into the JSON as they are; a detour through `f64` would round them.
impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.to_string())
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = Box::<RawValue>::deserialize(deserializer)?;
        Self::parse(digits.get()).ok_or_else(|| de::Error::custom("not a number"))
    }
}
