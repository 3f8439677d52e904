//! The amount and the asset of a payment that is being prepared.

use super::{claim::check_asset, prepare::PrepareRequest};
use crate::domain::{Amount, Asset, Delivery, Escrow, Refusal, mismatch};

/// Where the terms can come from, in order of rank.
pub struct TermSources<'a> {
    pub request: &'a PrepareRequest,
    /// A customer's amount and asset set nothing. They only say what the customer expects to pay.
    pub is_by_staff: bool,
    pub delivery: &'a Delivery,
    /// It has the terms that staff or the backend gave earlier, if it has any.
    pub escrow: &'a Escrow,
}

impl TermSources<'_> {
    pub fn amount(&self) -> Result<Amount, Refusal> {
        let asked = self.request.amount.as_ref();
        let agreed = self.delivery.terms.clone()?.amount;
        let planned = Some(&self.escrow.amount).filter(|amount| !amount.is_zero());

        let by_staff = asked.filter(|_| self.is_by_staff);
        let Some(amount) = agreed.as_ref().or(by_staff).or(planned) else {
            return Err(missing("amount", asked.is_some()));
        };

        if asked.is_some_and(|asked| asked != amount) {
            return Err(Refusal::TermsMismatch {
                field: "escrowAmount",
                agreed: amount.to_string(),
            });
        }
        if !amount.is_fundable() {
            return Err(Refusal::DeliveryBlocked(
                "has an amount that is not positive, or has more than 7 decimals",
            ));
        }
        Ok(amount.clone())
    }

    /// With its issuer, and with the letter case that its code has on chain. `listed` are the operator's assets.
    pub fn asset(&self, listed: &[Asset]) -> Result<Asset, Refusal> {
        let asked = self.request.asset.as_ref();
        let planned = self.escrow.asset.as_ref().map(|code| Asset {
            code: code.clone(),
            issuer: self.escrow.asset_issuer.clone(),
        });

        let by_staff = asked.filter(|_| self.is_by_staff);
        let names = [self.delivery.agreed_asset(), by_staff, planned.as_ref()];
        let Some(named) = names.into_iter().flatten().next() else {
            return Err(missing("asset", asked.is_some()));
        };

        // A source of lower rank may add the issuer that the first leaves out.
        let with_issuer = names
            .into_iter()
            .flatten()
            .find(|other| other.is_exact() && other.is_meant_by(named));
        let asset = as_listed(with_issuer.unwrap_or(named), listed)?;

        check_asset(&asset, listed, None, asset.is_exact())?;
        if asked.is_some_and(|asked| !asset.is_meant_by(asked)) {
            return Err(Refusal::TermsMismatch {
                field: "escrowAsset",
                agreed: asset.to_string(),
            });
        }
        Ok(asset)
    }
}

/// The backend stores codes in upper case, so the operator's list is the better source.
fn as_listed(named: &Asset, listed: &[Asset]) -> Result<Asset, Refusal> {
    if listed.contains(named) {
        return Ok(named.clone());
    }

    let mut fitting = listed.iter().filter(|asset| asset.is_meant_by(named));
    match (fitting.next(), fitting.next()) {
        (None, _) => Ok(named.clone()),
        (Some(only), None) => Ok(only.clone()),
        (Some(_), Some(_)) => mismatch(format!(
            "several of STELLAR_ASSETS fit {named}; the delivery or staff must name the issuer"
        )),
    }
}

fn missing(term: &str, was_given_by_customer: bool) -> Refusal {
    if was_given_by_customer {
        Refusal::Forbidden(
            "Only an admin or a service may set the terms of a delivery that has none",
        )
    } else {
        Refusal::Invalid(format!(
            "{term} is required, because the delivery names none; an admin or a service must give it"
        ))
    }
}
