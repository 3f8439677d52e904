//! What the database says of each escrow on chain, and a builder for what a test expects.

use crate::support::{Bson, Document, World, doc};

/// One escrow in the books.
///
/// Each constructor gives what is usual for its state, with every share at zero. A test names the
/// rest: `Booked::refunded(2).payer("40").delivery("completed")`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Booked {
    pub number: u64,
    pub state: String,
    pub delivery_status: String,
    pub transaction_count: usize,
    pub shares: Option<Shares>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shares {
    pub payer: String,
    pub payee: String,
    pub fee: Option<String>,
}

impl Booked {
    pub fn locked(number: u64) -> Self {
        Self::unsettled(number, "locked")
    }

    pub fn disputed(number: u64) -> Self {
        Self::unsettled(number, "disputed")
    }

    pub fn released(number: u64) -> Self {
        Self::settled(number, "released").delivery("completed")
    }

    pub fn refunded(number: u64) -> Self {
        Self::settled(number, "refunded").delivery("cancelled")
    }

    pub fn resolved(number: u64) -> Self {
        Self::settled(number, "resolved")
    }

    pub fn delivery(mut self, status: &str) -> Self {
        self.delivery_status = status.to_owned();
        self
    }

    pub fn payer(mut self, amount: &str) -> Self {
        self.shares_mut().payer = amount.to_owned();
        self
    }

    pub fn payee(mut self, amount: &str) -> Self {
        self.shares_mut().payee = amount.to_owned();
        self
    }

    pub fn fee(mut self, amount: &str) -> Self {
        self.shares_mut().fee = Some(amount.to_owned());
        self
    }

    /// Its one transaction is the funding.
    fn unsettled(number: u64, state: &str) -> Self {
        Self {
            number,
            state: state.to_owned(),
            delivery_status: "funded".to_owned(),
            transaction_count: 1,
            shares: None,
        }
    }

    /// Its two transactions are the funding and the settlement.
    fn settled(number: u64, state: &str) -> Self {
        Self {
            transaction_count: 2,
            shares: Some(Shares {
                payer: "0".to_owned(),
                payee: "0".to_owned(),
                fee: Some("0".to_owned()),
            }),
            ..Self::unsettled(number, state)
        }
    }

    fn shares_mut(&mut self) -> &mut Shares {
        self.shares
            .as_mut()
            .expect("only a settled escrow has shares")
    }

    fn from_stored(escrow: &Document, delivery: &Document) -> Self {
        let transaction_count = ["transactions", "sharedTransactions"]
            .iter()
            .map(|list| escrow.get_array(list).map_or(0, Vec::len))
            .sum();
        let shares = escrow.get_document("settlement").ok().map(|shares| Shares {
            payer: text(&shares["payerAmount"]),
            payee: text(&shares["payeeAmount"]),
            fee: shares.get("feeAmount").map(text),
        });

        Self {
            number: text(&escrow["onChainId"]).parse().unwrap(),
            state: text(&escrow["status"]),
            delivery_status: text(&delivery["status"]),
            transaction_count,
            shares,
        }
    }
}

/// Every stored escrow, in the order of their numbers.
pub async fn books(world: &World) -> Vec<Booked> {
    let mut books = Vec::new();
    for escrow in world.all("escrows", doc! {}).await {
        let delivery_id = escrow.get_object_id("delivery").unwrap();
        let delivery = world.stored("deliveries", delivery_id).await;
        books.push(Booked::from_stored(&escrow, &delivery));
    }
    books.sort();
    books
}

/// A string, or a number of any stored type, without quotes.
fn text(value: &Bson) -> String {
    value.to_string().replace('"', "")
}
