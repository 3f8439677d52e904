//! Checks a correction against what the chain shows.

use tokio::time::Instant;

use super::rules::{Correct, OnChain};
use crate::{
    domain::{
        Amount, Asset, ChainEvent, Command, Decision, Delivery, Effect, Escrow, Evidence, Facts,
        Refusal, Settlement, Stamp, State, Timestamp, TxHash, decide,
    },
    features::chain::{Prover, events_in},
    service::Error,
};

/// Adds what the chain shows to the command, and refuses it unless its result agrees with that.
pub async fn check_correction(
    prover: &Prover,
    command: &Command,
    request: &Correct,
    escrow: &Escrow,
    facts: &Facts,
    deadline: Instant,
) -> Result<Command, Error> {
    // Find the record on chain that the corrected escrow would be tied to.
    let escrow = &request.starting_point(escrow, Timestamp::now())?;
    let Some((contract, number)) = name_on_chain(prover, request, escrow)? else {
        return Ok(command.clone());
    };
    let check = Check {
        prover,
        request,
        escrow,
        contract,
        number,
    };
    check.number_is_free(deadline).await?;

    // Read that record, and the transaction that settled it.
    let Some(stored) = prover.chain.stored(contract, number, deadline).await? else {
        return Err(mismatch(format!(
            "the contract has no escrow number {number}"
        )));
    };
    let settlement = check.find_settlement(deadline).await?;
    let payout = settlement.as_ref().and_then(ChainEvent::payout);
    let is_stored_in = |asset: &Asset| stored.is_in(asset);

    // Plan the correction with what the chain shows.
    let on_chain = OnChain {
        state: match payout {
            Some(payout) => payout.shares.state(),
            None => stored.state_for(escrow),
        },
        amount: stored.amount(),
        asset: check.name_asset(settlement.as_ref(), is_stored_in),
        payout: settlement.clone(),
    };
    let command = check.command_with(command, on_chain);
    let Decision::Apply(plan) = decide(&command, facts, Stamp::now())? else {
        return Ok(command);
    };
    let corrected = &plan.escrow;

    // Compare the result with the chain.
    check.issuer_is_known(corrected, facts, is_stored_in)?;

    // Once the terms are right, the follower records the settlement that it has kept.
    let is_left_to_follower =
        settlement.is_some() && request.state.is_none() && corrected.state.is_held();
    let difference = if is_left_to_follower {
        stored.other_terms(corrected)
    } else {
        stored.difference(corrected)
    };
    if let Some(difference) = difference {
        return Err(mismatch(difference));
    }

    if let Some(payout) = payout {
        if corrected.is_settled() && !payout.is_recorded_on(corrected) {
            return Err(paid_otherwise(&payout.shares));
        }
    } else if stored.is_settled() {
        check.proved_shares_stand(corrected, &stored.amount())?;
    }
    Ok(command)
}

/// The contract and the number that the corrected escrow would have.
///
/// None if there is nothing to check: nothing on chain is tied to a pending escrow, or to one from
/// before full proof.
fn name_on_chain<'a>(
    prover: &Prover,
    request: &'a Correct,
    escrow: &'a Escrow,
) -> Result<Option<(&'a str, u64)>, Error> {
    let gives_only_a_number = request.on_chain_id.is_some() && request.contract_id.is_none();
    if gives_only_a_number && escrow.is_funded() && escrow.names_no_contract() {
        return Err(mismatch(
            "the escrow names no real contract, so give its contractId too",
        ));
    }

    let config = &prover.chain.config;
    let will_be_pending = match &request.state {
        Some(state) => *state == State::Pending,
        None => !escrow.is_funded() && !request.sets_nothing(),
    };
    if will_be_pending {
        return Ok(None);
    }

    if let Some(contract) = request.contract_id.as_ref().or(escrow.contract_id.as_ref())
        && let Some(number) = request.on_chain_id.or(escrow.on_chain_id)
        && config.lists(contract)
    {
        return Ok(Some((contract, number)));
    }

    if request.sets_nothing() {
        return Err(mismatch(
            "there is nothing to adopt, because the escrow has no onChainId in one of \
             STELLAR_CONTRACT_IDS",
        ));
    }
    if let Some((contract, _)) = escrow.name_on_chain()
        && config.lists(contract)
    {
        return Err(mismatch("the contract is not one of STELLAR_CONTRACT_IDS"));
    }
    if !escrow.is_funded() {
        return Err(mismatch(
            "a pending escrow needs a contractId and an onChainId to be funded",
        ));
    }
    Ok(None)
}

/// One correction, and the record on chain that it is checked against.
struct Check<'a> {
    prover: &'a Prover,
    request: &'a Correct,
    /// The correction's starting point.
    escrow: &'a Escrow,
    contract: &'a str,
    number: u64,
}

/// The steps of [`check_correction`].
impl Check<'_> {
    async fn number_is_free(&self, deadline: Instant) -> Result<(), Error> {
        let chain_escrows = &self.prover.store.chain_escrows;
        let holders = chain_escrows
            .find_on_chain(self.contract.to_owned(), vec![self.number], deadline)
            .await?;

        if let Some(other) = holders.iter().find(|holder| holder.id != self.escrow.id) {
            let why = format!("the escrow {} has this number on chain", other.id);
            return Err(mismatch(why));
        }
        Ok(())
    }

    /// The event that shows who got what: from the transaction that the correction names, or else
    /// from those that the follower has kept, or else from the one that the escrow lists.
    async fn find_settlement(&self, deadline: Instant) -> Result<Option<ChainEvent>, Error> {
        let entry = self
            .prover
            .store
            .inbox
            .entry(self.contract, self.number, deadline)
            .await?;
        let kept = entry
            .into_iter()
            .flat_map(|entry| entry.events())
            .find(|event| self.is_about_record(event) && event.payout().is_some());

        let Some(hash) = &self.request.settlement_hash else {
            if kept.is_none() && self.request.sets_nothing() {
                return self.listed_settlement(deadline).await;
            }
            return Ok(kept);
        };
        if kept
            .as_ref()
            .is_some_and(|event| event.hash.key() == hash.key())
        {
            return Ok(kept);
        }
        if proved_shares(self.escrow).is_some() && self.escrow.is_settled_by(hash) {
            return Ok(None);
        }

        let events = events_in(&self.prover.chain, self.contract, hash, deadline).await?;
        let settlement = events.into_iter().find(|event| {
            self.is_about_record(event) && matches!(event.effect, Effect::Settled(_))
        });
        match settlement {
            Some(event) if event.payout().is_some() => Ok(Some(event)),
            // Its transfers do not show who got what, so the admin must say.
            Some(_) => Ok(None),
            None => {
                let why = format!("it does not settle escrow number {}", self.number);
                Err(mismatch(why))
            }
        }
    }

    /// What the chain shows of a settlement that was recorded without proof, while the node has it.
    async fn listed_settlement(&self, deadline: Instant) -> Result<Option<ChainEvent>, Error> {
        let listed = self
            .escrow
            .settling_transaction()
            .and_then(|entry| TxHash::parse(&entry.hash));
        let Some(hash) = listed.filter(TxHash::is_hex) else {
            return Ok(None);
        };
        if proved_shares(self.escrow).is_some() {
            return Ok(None);
        }

        match events_in(&self.prover.chain, self.contract, &hash, deadline).await {
            Ok(events) => Ok(events
                .into_iter()
                .find(|event| self.is_about_record(event) && event.payout().is_some())),
            Err(error) if error.code().is_server_error() => Err(error),
            Err(_) => Ok(None),
        }
    }

    fn is_about_record(&self, event: &ChainEvent) -> bool {
        event.contract_id == self.contract && event.on_chain_id == self.number
    }

    /// The contract stores only a token's address, so each asset that we know of is tried in turn.
    fn name_asset(
        &self,
        settlement: Option<&ChainEvent>,
        is_stored_in: impl Fn(&Asset) -> bool,
    ) -> Asset {
        let named = self.escrow.named_asset();
        let paid = settlement
            .and_then(ChainEvent::payout)
            .map(|payout| payout.asset.clone());
        let configured = self.prover.chain.config.assets.iter().cloned();
        let native = Asset::read("native", None);

        let mut known = named
            .into_iter()
            .chain(paid)
            .chain(configured)
            .chain([native]);
        known
            .find(is_stored_in)
            .unwrap_or_else(|| self.escrow.booked_asset())
    }

    /// The command has evidence only if it names a settlement, or adopts what the chain shows.
    fn command_with(&self, command: &Command, on_chain: OnChain) -> Command {
        let cites_settlement =
            self.request.sets_nothing() || self.request.settlement_hash.is_some();
        let evidence = if cites_settlement {
            let proved = on_chain.payout.as_ref().map(Evidence::proved_by);
            proved.or_else(|| command.evidence.clone())
        } else {
            None
        };

        let request = Correct {
            on_chain: Some(on_chain),
            ..self.request.clone()
        };
        Command {
            operation: request.into_operation(),
            evidence,
            ..command.clone()
        }
    }

    /// Anyone can issue an asset with a given code. So a new tie to the chain needs the issuer,
    /// from the escrow itself, the settings or the delivery.
    fn issuer_is_known(
        &self,
        corrected: &Escrow,
        facts: &Facts,
        is_stored_in: impl Fn(&Asset) -> bool,
    ) -> Result<(), Error> {
        let escrow = self.escrow;
        let is_same_tie = escrow.is_funded()
            && escrow.contract_id == corrected.contract_id
            && escrow.on_chain_id == corrected.on_chain_id
            && escrow.asset == corrected.asset
            && escrow.asset_issuer == corrected.asset_issuer;
        let asset = corrected.booked_asset();
        if is_same_tie || asset.is_exact() {
            return Ok(());
        }

        let agreed = facts.delivery.as_ref().and_then(Delivery::agreed_asset);
        let mut trusted = self.prover.chain.config.assets.iter().chain(agreed);
        if trusted.any(|known| known.is_meant_by(&asset) && is_stored_in(known)) {
            return Ok(());
        }
        Err(mismatch(format!(
            "anyone can issue {asset}, so give its assetIssuer"
        )))
    }

    /// The contract's storage does not say who got what. So shares that were proved for this record
    /// must stay, as long as no transaction shows others.
    fn proved_shares_stand(&self, corrected: &Escrow, stored_amount: &Amount) -> Result<(), Error> {
        let is_same_record = self.escrow.name_on_chain() == Some((self.contract, self.number));

        if let Some(proved) = proved_shares(self.escrow)
            && is_same_record
            && proved.total() == *stored_amount
            && corrected.settlement.as_ref() != Some(proved)
        {
            return Err(paid_otherwise(proved));
        }
        Ok(())
    }
}

/// The escrow's shares, if they were proved on chain and still add up to its amount.
fn proved_shares(escrow: &Escrow) -> Option<&Settlement> {
    match &escrow.settlement {
        Some(shares) if escrow.is_proved() && shares.total() == escrow.amount => Some(shares),
        _ => None,
    }
}

fn paid_otherwise(shares: &Settlement) -> Error {
    mismatch(format!("the contract paid {shares}"))
}

fn mismatch(why: impl Into<String>) -> Error {
    Refusal::Mismatch(why.into()).into()
}
