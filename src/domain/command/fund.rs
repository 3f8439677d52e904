//! Money goes into a delivery's escrow, which is created unless one is pending.

use super::{
    refusal::Refusal,
    rules::{Case, Rules},
};
use crate::domain::{
    escrow::{Delivery, DeliveryStep, Escrow, NewDelivery, State, TransactionKind},
    value::{Amount, Asset, Id, is_same_code, is_same_wallet},
};

#[derive(Clone, Debug)]
pub struct Fund {
    pub delivery: Id,
    pub contract_id: String,
    pub on_chain_id: Option<u64>,
    pub amount: Amount,
    pub asset: String,
    pub asset_issuer: Option<String>,
    pub funded_by: Option<String>,
    pub create_delivery: Option<NewDelivery>,
}

impl Rules for Fund {
    fn is_repeat(&self, case: &Case<'_>) -> Result<bool, Refusal> {
        case.check_not_undone()?;
        if !case.escrow.is_funded() {
            return Ok(false);
        }

        if case.is_listed_as(TransactionKind::Fund) {
            return match self.first_difference(case.escrow) {
                Some(field) => Err(Refusal::FundedDifferently(field)),
                None => Ok(true),
            };
        }

        // A contract funds each number once, so a proved funding of this number is a repeat, even
        // under a fee bump's other hash.
        let proof = case.command.proof();
        Ok(proof.is_some_and(|proof| proof.is_about(case.escrow)))
    }

    fn check(&self, case: &Case<'_>) -> Result<(), Refusal> {
        let escrow = case.escrow;
        case.check_state(!escrow.is_funded() && !escrow.is_settled())?;
        case.check_hash_unused()?;

        let Some(delivery) = case.delivery() else {
            return match self.create_delivery {
                Some(_) => Ok(()),
                None => Err(Refusal::DeliveryNotFound),
            };
        };

        let agreed = delivery.terms.clone()?;
        if let Some(amount) = &agreed.amount {
            self.check_amount(amount)?;
        }
        if let Some(asset) = &agreed.asset {
            self.check_asset(case, asset)?;
        }

        delivery.check_active()?;
        if delivery.status_is("pending")
            && let Some(deadline) = delivery.fund_by.clone()?
            && deadline <= case.paid_at()
        {
            return Err(Refusal::DeliveryBlocked(
                "was not funded before its fundBy time",
            ));
        }

        Ok(())
    }

    /// A pending escrow holds what was planned; the funding says what really moved.
    fn apply(&self, escrow: &mut Escrow, case: &Case<'_>) -> Result<Option<DeliveryStep>, Refusal> {
        let agreed = match case.delivery().and_then(Delivery::agreed_asset) {
            Some(asset) if asset.issuer.is_some() => Some(asset.clone()),
            _ => escrow.named_asset(),
        };
        let asset = self.paid_asset(case, agreed.as_ref());

        escrow.amount = self.amount.clone();
        escrow.asset = Some(asset.code);
        escrow.asset_issuer = asset.issuer;
        escrow.contract_id = Some(self.contract_id.clone());
        escrow.on_chain_id = self.on_chain_id.or(escrow.on_chain_id);
        if let Some(payer) = &self.funded_by {
            escrow.funded_by = Some(payer.clone());
        }

        escrow.state = State::Locked;
        escrow.locked_at = Some(case.moved_at());
        escrow.expires_at = case.command.policy.expiry(escrow.expires_at, case.now);
        escrow.funded_for = match (case.delivery(), &self.create_delivery) {
            (None, Some(new_delivery)) => new_delivery.people(),
            _ => case.people(),
        };
        case.list_transaction(escrow, TransactionKind::Fund);

        Ok(match case.delivery() {
            Some(delivery) if delivery.status_is("pending") => Some(DeliveryStep::Fund),
            Some(_) => None,
            None => self.create_delivery.clone().map(DeliveryStep::CreateFunded),
        })
    }
}

impl Fund {
    /// The funding that an escrow awaits, if it says enough of it to be known on chain.
    pub fn planned_by(escrow: &Escrow) -> Option<Self> {
        if escrow.is_funded() {
            return None;
        }

        let (contract, number) = escrow.name_on_chain()?;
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
        let mut paid = self.named_asset();
        if paid.issuer.is_none()
            && case.command.proof().is_none()
            && let Some(agreed) = agreed
            && is_same_code(&agreed.code, &paid.code)
        {
            paid.issuer.clone_from(&agreed.issuer);
        }
        paid
    }

    fn check_amount(&self, agreed: &Amount) -> Result<(), Refusal> {
        if self.amount == *agreed {
            return Ok(());
        }
        Err(Refusal::TermsMismatch {
            field: "escrowAmount",
            agreed: agreed.to_string(),
        })
    }

    fn check_asset(&self, case: &Case<'_>, agreed: &Asset) -> Result<(), Refusal> {
        if self.paid_asset(case, Some(agreed)).is_meant_by(agreed) {
            return Ok(());
        }
        Err(Refusal::TermsMismatch {
            field: "escrowAsset",
            agreed: agreed.to_string(),
        })
    }

    /// The first term that the request states, and that the escrow does not have.
    fn first_difference(&self, escrow: &Escrow) -> Option<&'static str> {
        let has_other_asset = escrow
            .asset
            .as_ref()
            .is_some_and(|stored| !is_same_code(stored, &self.asset));
        let has_other_contract =
            escrow.contract_id.is_some() && !escrow.has_contract_id(&self.contract_id);

        // The backend drops the next three terms from a funding. So their absence is a difference
        // only on an escrow that this service made.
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
            (Some(sent), Some(stored)) => !is_same_wallet(sent, stored),
            (sent, _) => sent.is_some() && was_made_here,
        };

        let terms = [
            ("amount", escrow.amount != self.amount),
            ("asset", has_other_asset),
            ("assetIssuer", has_other_issuer),
            ("contractId", has_other_contract),
            ("onChainId", has_other_number),
            ("fundedBy", has_other_payer),
        ];
        let (field, _) = terms.into_iter().find(|(_, differs)| *differs)?;
        Some(field)
    }
}
