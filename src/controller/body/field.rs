//! One JSON value, kept as it was written so that no number is rounded on the way in.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    domain::{Amount, Asset, EscrowRef, Evidence, Id, TxHash, is_contract_id, whole_number},
    service::Error,
};

const MAX_LABEL_CHARS: usize = 256;
const MAX_PROSE_CHARS: usize = 2000;

/// Absent, null and blank all mean "not given".
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Field(Option<Box<RawValue>>);

impl Field {
    pub fn json(&self) -> Option<&str> {
        self.0.as_deref().map(RawValue::get)
    }

    /// A string without the spaces around it. `invalid` is the message for any other value, and
    /// for a string that `parse` does not take.
    pub fn text<T>(
        &self,
        invalid: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(json) = self.json() else {
            return Ok(None);
        };
        let Ok(text) = serde_json::from_str::<String>(json) else {
            return Err(Error::invalid(invalid));
        };

        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }

        let value = parse(text).ok_or_else(|| Error::invalid(invalid))?;
        Ok(Some(value))
    }

    /// A string that is kept as it is, if `is_valid` accepts it.
    fn checked_text(
        &self,
        invalid: &str,
        is_valid: impl FnOnce(&str) -> bool,
    ) -> Result<Option<String>, Error> {
        self.text(invalid, |text| is_valid(text).then(|| text.to_owned()))
    }

    /// A number's digits, with or without quotes around them.
    pub fn number<T>(
        &self,
        invalid: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        match self.json() {
            Some(digits) if !digits.starts_with('"') => {
                let value = parse(digits).ok_or_else(|| Error::invalid(invalid))?;
                Ok(Some(value))
            }
            _ => self.text(invalid, parse),
        }
    }

    pub fn id(&self, name: &str) -> Result<Option<Id>, Error> {
        self.text(&format!("Invalid {name} format"), |text| text.parse().ok())
    }

    /// Free text, such as an asset or a user's id.
    pub fn label(&self, name: &str) -> Result<Option<String>, Error> {
        let invalid = format!(
            "{name} must be a string of at most {MAX_LABEL_CHARS} characters, \
             without control characters"
        );
        self.checked_text(&invalid, |text| {
            text.chars().count() <= MAX_LABEL_CHARS && !text.contains(char::is_control)
        })
    }

    /// A few sentences, which may span lines.
    pub fn prose(&self, name: &str) -> Result<Option<String>, Error> {
        let invalid = format!("{name} must be a string of at most {MAX_PROSE_CHARS} characters");
        self.checked_text(&invalid, |text| text.chars().count() <= MAX_PROSE_CHARS)
    }

    pub fn escrow(&self) -> Result<EscrowRef, Error> {
        let name = self.text("Invalid escrowId format", EscrowRef::parse)?;
        required("escrowId", name)
    }

    /// The transaction that a report names. Only a dry run may leave it out.
    pub fn evidence(&self, ledger: &Self, is_dry_run: bool) -> Result<Option<Evidence>, Error> {
        let hash = self.optional_hash()?;
        if !is_dry_run {
            required("transactionHash", hash.as_ref())?;
        }

        let ledger = ledger.ledger()?;
        Ok(hash.map(|hash| Evidence::claimed(hash, ledger)))
    }

    /// Unknown fields are ignored, but ignoring this one would commit a request meant as a dry run.
    pub fn refuse_dry_run(&self) -> Result<(), Error> {
        match self.json() {
            None | Some("false") => Ok(()),
            Some(_) => Err(Error::invalid(
                "dryRun belongs in the query, as ?dryRun=true, and not in the body",
            )),
        }
    }

    pub fn asset(&self, issuer: Option<&str>) -> Result<Option<Asset>, Error> {
        let Some(text) = self.label("asset")? else {
            return Ok(None);
        };

        let asset = Asset::requested(&text, issuer).map_err(Error::invalid)?;
        Ok(Some(asset))
    }

    pub fn optional_hash(&self) -> Result<Option<TxHash>, Error> {
        let invalid = "transactionHash must be a string of 1 to 256 printable ASCII characters \
                       without spaces";
        self.text(invalid, TxHash::parse)
    }

    pub fn contract_id(&self) -> Result<Option<String>, Error> {
        let invalid = "Invalid contractId format: it starts with C, and has at most 256 printable \
                       ASCII characters without spaces";
        self.checked_text(invalid, is_contract_id)
    }

    pub fn amount(&self) -> Result<Option<Amount>, Error> {
        let invalid = "amount must be a positive number such as 1250.75, with at most 7 decimals \
                       and 27 whole digits";
        self.number(invalid, |digits| {
            Amount::parse(digits).filter(Amount::is_fundable)
        })
    }

    pub fn payer_amount(&self) -> Result<Option<Amount>, Error> {
        let invalid = "payerAmount must be 0 or a positive number such as 60.5, with at most 7 \
                       decimals and 27 whole digits";
        self.number(invalid, |digits| {
            Amount::parse(digits).filter(|amount| amount.is_zero() || amount.is_fundable())
        })
    }

    pub fn on_chain_id(&self) -> Result<Option<u64>, Error> {
        let max = u64::MAX;
        let invalid = format!("onChainId must be a non-negative integer, at most {max}");
        self.number(&invalid, whole_number)
    }

    fn ledger(&self) -> Result<Option<u32>, Error> {
        let max = u32::MAX;
        let invalid = format!("ledger must be a non-negative integer, at most {max}");
        self.number(&invalid, |digits| whole_number(digits)?.try_into().ok())
    }
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T, Error> {
    value.ok_or_else(|| Error::invalid(format!("{name} is required")))
}

pub fn object<T: DeserializeOwned>(what: &str, json: &str) -> Result<T, Error> {
    // Serde would also fill a struct from an array, by position.
    if !json.trim_start().starts_with('{') {
        return Err(Error::invalid(format!("{what} must be a JSON object")));
    }

    serde_json::from_str(json)
        .map_err(|error| Error::invalid(format!("{what} is not valid JSON: {error}")))
}
