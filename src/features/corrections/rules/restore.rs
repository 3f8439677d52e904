//! A correction that brings back what an earlier one took away.

use super::{
    Correct, cannot_undo,
    old_values::{FUNDING_LEDGER, SETTLEMENT_LEDGER},
};
use crate::domain::{
    Correction, Escrow, FUNDING_HASH, FieldValue, FieldValues, MovementKind, Refusal,
    SETTLEMENT_HASH, Settlement, State, Timestamp, Transaction, TransactionKind, TxHash,
    whole_number,
};

const FUNDING_FIELDS: [&str; 8] = [
    FUNDING_HASH,
    "amount",
    "asset",
    "assetIssuer",
    "contractId",
    "onChainId",
    "fundedBy",
    "lockedAt",
];
/// The backend moves these on by itself, which is no reason to refuse an undo.
const UNGUARDED_FIELDS: [&str; 2] = ["deliveryStatus", "expiresAt"];

impl Correct {
    /// The escrow to which the request's fields apply: with its last correction undone if that is asked for,
    /// or with its undone funding back if the request funds it again and names no other.
    pub fn starting_point(&self, escrow: &Escrow, now: Timestamp) -> Result<Escrow, Refusal> {
        let mut values = escrow.field_values(None);
        let source = if self.is_undo {
            let last = escrow
                .corrections
                .last()
                .ok_or_else(|| cannot_undo("the escrow has had none"))?;
            let mut changed = last
                .before
                .keys()
                .chain(last.after.keys())
                .filter(|it| !UNGUARDED_FIELDS.contains(&it.as_str()));
            if changed.any(|name| values.get(name) != last.after.get(name))
                || escrow.standing().movements.len() != last.left.len()
            {
                return Err(cannot_undo(
                    "the escrow has changed since; set its fields instead",
                ));
            }
            values.retain(|name, _| !last.after.contains_key(name));
            values.extend(last.before.clone());
            last
        } else if let Some(undoing) = self.undone_funding(escrow) {
            values.extend(
                undoing
                    .before
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| FUNDING_FIELDS.contains(&name.as_str())),
            );
            values.insert(
                "lockStatus".to_owned(),
                FieldValue::Text(State::Locked.to_string()),
            );
            undoing
        } else {
            return Ok(escrow.clone());
        };
        let transactions = transactions(escrow, &values, &source.before, now);
        let mut restored = Escrow {
            transactions,
            ..with_values(escrow, &values)
        };
        let people = |is_funding| {
            let movement = source
                .stood
                .iter()
                .find(|it| (it.kind == MovementKind::Funded) == is_funding);
            movement.map(|it| it.people.clone()).unwrap_or_default()
        };
        (restored.funded_for, restored.settled_for) = (people(true), people(false));
        Ok(restored)
    }

    fn undone_funding<'a>(&self, escrow: &'a Escrow) -> Option<&'a Correction> {
        let funds_again = !escrow.is_funded() && self.state.as_ref().is_some_and(State::is_held);
        let undoing = escrow
            .corrections
            .iter()
            .rfind(|it| funds_again && !it.stood.is_empty() && it.left.is_empty())?;
        let differs = |name, asked: Option<String>| {
            asked
                .zip(text(&undoing.before, name))
                .is_some_and(|(new, old)| new != old)
        };
        let is_another = differs("contractId", self.contract_id.clone())
            || differs("onChainId", self.on_chain_id.map(|it| it.to_string()));
        (!is_another).then_some(undoing)
    }

    /// The delivery's status before the last correction, unless the delivery has moved on since.
    pub(super) fn restored_delivery_status(
        &self,
        escrow: &Escrow,
        status: Option<&str>,
    ) -> Option<String> {
        let last = escrow.corrections.last().filter(|_| self.is_undo)?;
        text(&last.before, "deliveryStatus")
            .filter(|_| text(&last.after, "deliveryStatus").as_deref() == status)
    }

    /// The hashes that would come back, the funding's first.
    pub fn hashes_to_restore(&self, escrow: &Escrow) -> Vec<TxHash> {
        let listed = self
            .starting_point(escrow, Timestamp::MIN)
            .map(|it| it.transactions)
            .unwrap_or_default();
        listed
            .iter()
            .filter_map(|it| TxHash::parse(&it.hash))
            .filter(|hash| escrow.has_undone(hash))
            .collect()
    }
}

fn text(values: &FieldValues, name: &str) -> Option<String> {
    match values.get(name)? {
        FieldValue::Text(text) => Some(text.clone()),
        FieldValue::Number(number) => Some(number.to_string()),
        FieldValue::Time(_) => None,
    }
}

fn time(values: &FieldValues, name: &str) -> Option<Timestamp> {
    if let Some(FieldValue::Time(time)) = values.get(name) {
        Some(*time)
    } else {
        None
    }
}

fn state(values: &FieldValues) -> State {
    text(values, "lockStatus").map_or(State::Pending, State::from)
}

/// The transactions that the values name, in order. One that comes back has the ledger that it had `before`.
fn transactions(
    escrow: &Escrow,
    values: &FieldValues,
    before: &FieldValues,
    now: Timestamp,
) -> Vec<Transaction> {
    use TransactionKind::{Fund, Refund, Release};
    let entry = |hash_name: &str, ledger_name: Option<&str>, kind: TransactionKind| {
        let hash = text(values, hash_name)?;
        let listed = escrow
            .transactions
            .iter()
            .filter(|it| it.hash == hash)
            .min_by_key(|it| !it.is(kind));
        let kept_ledger = ledger_name.and_then(|name| whole_number(&text(before, name)?));
        let ledger = kept_ledger.or(listed.and_then(|it| it.ledger));
        let recorded_at = listed
            .filter(|it| it.is(kind))
            .map_or(Some(now), |it| it.recorded_at);
        Some(Transaction {
            hash,
            kind: kind.name().to_owned(),
            ledger,
            recorded_at,
        })
    };
    // The backend may have listed further fundings and settlements, and each way of settling leaves its time.
    let is_earlier_funding = |it: &&Transaction| {
        it.is(Fund) && Some(*it) != escrow.latest(Fund) && values.contains_key(FUNDING_HASH)
    };
    let is_released = match state(values) {
        // The backend can mark a released escrow `resolved`.
        State::Resolved => time(values, "releasedAt") > time(values, "refundedAt"),
        state => state == State::Released,
    };
    let (settled_by, other_way, other_time) = if is_released {
        (Release, Refund, "refundedAt")
    } else {
        (Refund, Release, "releasedAt")
    };
    let settled_earlier_by = if values.contains_key(other_time) {
        other_way
    } else {
        settled_by
    };
    (escrow
        .transactions
        .iter()
        .filter(is_earlier_funding)
        .cloned())
    .chain(entry(FUNDING_HASH, Some(FUNDING_LEDGER), Fund))
    .chain((2..).map_while(|n| entry(&format!("{SETTLEMENT_HASH}{n}"), None, settled_earlier_by)))
    .chain(entry(SETTLEMENT_HASH, Some(SETTLEMENT_LEDGER), settled_by))
    .collect()
}

/// The reverse of [`Escrow::field_values`], but for the transactions.
fn with_values(escrow: &Escrow, values: &FieldValues) -> Escrow {
    let text = |name| text(values, name);
    let number = |name| text(name)?.parse().ok();
    let time = |name| time(values, name);
    Escrow {
        state: state(values),
        amount: number("amount").unwrap_or_else(|| escrow.amount.clone()),
        asset: text("asset"),
        asset_issuer: text("assetIssuer"),
        contract_id: text("contractId"),
        on_chain_id: text("onChainId").and_then(|digits| whole_number(&digits)),
        funded_by: text("fundedBy"),
        payee_address: text("payeeAddress"),
        settlement: number("payerAmount").zip(number("payeeAmount")).map(
            |(payer_amount, payee_amount)| Settlement {
                payer_amount,
                payee_amount,
                fee_amount: number("feeAmount"),
            },
        ),
        locked_at: time("lockedAt"),
        expires_at: time("expiresAt"),
        released_at: time("releasedAt"),
        refunded_at: time("refundedAt"),
        resolved_at: time("resolvedAt"),
        resolved_by: text("resolvedBy"),
        resolution_notes: text("resolutionNotes"),
        ..escrow.clone()
    }
}
