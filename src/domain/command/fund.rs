//! Money goes into a delivery's escrow, which is created unless the backend has planned one.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::{
    refusal::Refusal,
    rules::{Case, Rules},
};
use crate::domain::{
    escrow::{Delivery, DeliveryStep, Escrow, NewDelivery, State, TransactionKind},
    value::{Amount, Asset, Id, is_same_code},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fund {
    pub delivery: Id,
    pub contract_id: String,
    /// Stored as text, because BSON has no unsigned 64-bit number.
    #[serde(with = "As::<Option<DisplayFromStr>>")]
    pub on_chain_id: Option<u64>,
    #[serde(with = "As::<DisplayFromStr>")]
    pub amount: Amount,
    pub asset: String,
    pub asset_issuer: Option<String>,
    pub funded_by: Option<String>,
    pub create_delivery: Option<NewDelivery>,
}

impl Rules for Fund {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        case.check_not_undone()?;
        if case.escrow.is_funded() && case.is_listed_as(TransactionKind::Fund) {
            return self
                .first_difference(case.escrow)
                .map_or(Ok(true), |field| Err(Refusal::FundedDifferently(field)));
        }
        // A contract funds each number once, so proof knows a repeat under a fee bump's other hash too.
        Ok(case.escrow.is_funded()
            && case
                .command
                .proof()
                .is_some_and(|it| it.is_about(case.escrow)))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        case.check_state(!case.escrow.is_funded() && !case.escrow.is_settled())?;
        case.check_hash_unused()?;
        let Some(delivery) = case.delivery() else {
            return self
                .create_delivery
                .as_ref()
                .map(drop)
                .ok_or(Refusal::DeliveryNotFound);
        };
        // Staff may fund a pending escrow on other terms than were planned. Its customer may not.
        if case.command.actor.customer().is_some() {
            let names = ["pending escrow's amount", "pending escrow's asset"];
            self.check_terms(
                case,
                Some(case.escrow.amount.clone()),
                case.escrow.named_asset(),
                names,
            )?;
        }
        let agreed = delivery.terms.clone()?;
        self.check_terms(
            case,
            agreed.amount,
            agreed.asset,
            ["escrowAmount", "escrowAsset"],
        )?;
        delivery.check_active()?;
        if delivery.status_is("pending")
            && delivery
                .fund_by
                .clone()?
                .is_some_and(|last| last <= case.paid_at())
        {
            return Err(Refusal::DeliveryBlocked(
                "was not funded before its fundBy time",
            ));
        }
        Ok(())
    }

    /// A pending escrow holds what was planned; the funding says what really moved.
    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        let agreed = case
            .delivery()
            .and_then(Delivery::agreed_asset)
            .filter(|it| it.issuer.is_some())
            .cloned();
        let asset = self.paid_asset(case, agreed.or(escrow.named_asset()).as_ref());
        (escrow.amount, escrow.asset, escrow.asset_issuer) =
            (self.amount.clone(), Some(asset.code), asset.issuer);
        escrow.contract_id = Some(self.contract_id.clone());
        escrow.on_chain_id = self.on_chain_id.or(escrow.on_chain_id);
        escrow.funded_by = self.funded_by.clone().or(escrow.funded_by.take());
        (escrow.state, escrow.locked_at) = (State::Locked, Some(case.moved_at()));
        escrow.expires_at = case.command.policy.expiry(escrow.expires_at, case.now);
        let created = self
            .create_delivery
            .as_ref()
            .filter(|_| case.delivery().is_none());
        escrow.funded_for = created.map_or_else(|| case.people(), NewDelivery::people);
        case.list_transaction(escrow, TransactionKind::Fund);
        Ok(match case.delivery() {
            Some(delivery) => delivery.status_is("pending").then_some(DeliveryStep::Fund),
            None => self.create_delivery.clone().map(DeliveryStep::CreateFunded),
        })
    }
}

impl Fund {
    /// The funding that an escrow awaits, if it says enough of it to be known on chain.
    pub fn planned_by(escrow: &Escrow) -> Option<Self> {
        let (contract, number) = escrow.name_on_chain().filter(|_| !escrow.is_funded())?;
        Some(Self {
            delivery: escrow.delivery?,
            contract_id: contract.to_owned(),
            on_chain_id: Some(number),
            amount: escrow.amount.clone(),
            asset: escrow.asset.clone()?,
            asset_issuer: escrow.asset_issuer.clone(),
            funded_by: escrow.funded_by.clone(),
            create_delivery: None,
        })
    }
    pub fn named_asset(&self) -> Asset {
        Asset {
            code: self.asset.clone(),
            issuer: self.asset_issuer.clone(),
        }
    }

    /// Where neither the request nor the chain names an issuer, it is the one that was agreed.
    fn paid_asset(&self, case: &Case<'_>, agreed: Option<&Asset>) -> Asset {
        let agreed = agreed
            .filter(|it| case.command.proof().is_none() && is_same_code(&it.code, &self.asset));
        Asset {
            code: self.asset.clone(),
            issuer: self.asset_issuer.clone().or_else(|| agreed?.issuer.clone()),
        }
    }

    fn check_terms(
        &self,
        case: &Case<'_>,
        amount: Option<Amount>,
        asset: Option<Asset>,
        [amount_name, asset_name]: [&'static str; 2],
    ) -> Result<(), Refusal> {
        let other_amount = amount
            .filter(|it| *it != self.amount)
            .map(|it| (amount_name, it.to_string()));
        let other_asset = asset.filter(|it| !self.paid_asset(case, Some(it)).is_meant_by(it));
        match other_amount.or(other_asset.map(|it| (asset_name, it.to_string()))) {
            Some((field, agreed)) => Err(Refusal::TermsMismatch { field, agreed }),
            None => Ok(()),
        }
    }

    /// The first term that the request states, and that the escrow does not have.
    fn first_difference(&self, escrow: &Escrow) -> Option<&'static str> {
        // The backend drops these terms from a funding, so on its escrows their absence is no difference.
        let was_made_here = escrow.id == Id::escrow_for_delivery(self.delivery);
        let has_other_issuer = match (&self.asset_issuer, &escrow.asset_issuer) {
            (Some(sent), Some(stored)) => sent != stored,
            (sent, _) => sent.is_some() && was_made_here,
        };
        let has_other_number = match (self.on_chain_id, escrow.on_chain_id) {
            (Some(sent), Some(stored)) => sent != stored,
            (sent, _) => sent.is_some() && was_made_here,
        };
        let has_other_payer = match (&self.funded_by, &escrow.funded_by) {
            (Some(sent), Some(stored)) => !sent.eq_ignore_ascii_case(stored.trim()),
            (sent, _) => sent.is_some() && was_made_here,
        };

        [
            ("amount", escrow.amount != self.amount),
            (
                "asset",
                escrow
                    .asset
                    .as_ref()
                    .is_some_and(|asset| !is_same_code(asset, &self.asset)),
            ),
            ("assetIssuer", has_other_issuer),
            (
                "contractId",
                escrow.contract_id.is_some() && !escrow.goes_by(&self.contract_id),
            ),
            ("onChainId", has_other_number),
            ("fundedBy", has_other_payer),
        ]
        .into_iter()
        .find(|(_, differs)| *differs)
        .map(|(field, _)| field)
    }
}
