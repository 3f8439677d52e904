//! Customers who prepare a payment, and pay as its call says.

use fastrand::Rng;
use futures_util::future::join_all;
use mongodb::options::WriteConcern;

use super::{Order, Workload, persist};
use crate::{
    support::{
        stellar::{MAY, Node, address},
        *,
    },
    wallets::{AMOUNT, Call, versions},
};

const DRIVER: &str = "driver";

/// A call that the contract has carried out, and its hash.
type Paid = (Call, String);

/// The user whose wallet the recordings pay.
pub fn driver() -> Document {
    doc! { "_id": DRIVER, "role": "driver", "walletAddress": address("driver") }
}

/// Each delivery has a customer of its own, so that no rate limit is reached.
fn customer_of(delivery: ObjectId) -> String {
    format!("customer-{delivery}")
}

fn preparation(delivery: ObjectId, version: &Value, payer: &str) -> Order {
    let terms = json!({
        "deliveryId": delivery.to_hex(),
        "contractId": version["addresses"]["escrowContract"],
        "payer": payer,
        "recipient": version["addresses"]["recipient"],
    });
    Order {
        terms: Some(terms),
        customer: Some(customer_of(delivery)),
        ..Order::new("prepare", delivery)
    }
}

fn report(delivery: ObjectId, (call, hash): &Paid) -> Order {
    let terms = json!({
        "deliveryId": delivery.to_hex(),
        "contractId": call.version["addresses"]["escrowContract"],
        "amount": AMOUNT,
        "asset": "USDC",
        "transactionHash": hash,
    });
    Order {
        terms: Some(terms),
        hash: hash.clone(),
        customer: Some(customer_of(delivery)),
        ..Order::new("fund", delivery)
    }
}

fn call_in(reply: Option<Reply>) -> Option<Call> {
    let reply = reply.filter(|reply| reply.status < 300)?;
    Some(Call::read(&reply.body["data"]["call"]))
}

impl Workload {
    /// One customer in three closes the page on paying, and leaves the rest to the follower.
    pub(super) async fn life_of_a_customer(&self, node: &Node, random: &mut Rng) {
        let version = versions()[random.usize(..3)];
        let delivery = self.create_delivery(version).await;

        for paid in self.check_out(node, delivery, version, random).await {
            let mut id = None;
            if random.u8(..3) > 0 {
                id = self.insist(&report(delivery, &paid), random.fork()).await;
            }

            let (call, _) = paid;
            let release = || call.transaction("release-1");
            self.release_on_chain(node, delivery, id, release, random)
                .await;
        }
    }

    /// As the backend does. The write must outlast the death of its server.
    async fn create_delivery(&self, version: &Value) -> ObjectId {
        let delivery = ObjectId::new();
        let issuer = version["addresses"]["usdcIssuer"].as_str().unwrap();
        let fields = doc! {
            "status": "pending",
            "userId": customer_of(delivery),
            "driverId": DRIVER,
            "escrowAmount": AMOUNT as i32,
            "escrowAsset": { "code": "USDC", "issuer": issuer },
            // Without it a release is against the rules, and does not complete the delivery.
            "proofOfDelivery": { "recipientName": "recipient" },
        };

        let deliveries = self.db.collection::<Document>("deliveries");
        persist("create a delivery", || async {
            deliveries
                .update_one(doc! { "_id": delivery }, doc! { "$set": &fields })
                .upsert(true)
                .write_concern(WriteConcern::majority())
                .await
                .ok()
        })
        .await;
        delivery
    }

    /// Every call that the customer gets is signed, so only the kept number prevents a second payment.
    async fn check_out(
        &self,
        node: &Node,
        delivery: ObjectId,
        version: &Value,
        random: &mut Rng,
    ) -> Vec<Paid> {
        let order = preparation(delivery, version, address("sender"));
        let prepare =
            async |order: &Order, random: Rng| call_in(self.final_reply(order, random).await);
        let pay = |call: Call| {
            let hash = self.wallets.pay(node, delivery, &call)?;
            Some((call, hash))
        };

        let calls = match random.u8(..8) {
            // Two tabs at once. Each pays as soon as it has its call.
            0 | 1 => {
                let tab = async |random: Rng| pay(prepare(&order, random).await?);
                let tabs = join_all([tab(random.fork()), tab(random.fork())]).await;
                return tabs.into_iter().flatten().collect();
            }
            // The page is loaded again.
            2 => {
                let first = prepare(&order, random.fork()).await;
                vec![first, prepare(&order, random.fork()).await]
            }
            // The customer changes wallets. The latest call is paid first, and then the earlier one.
            3 => {
                let instance = random.usize(..self.instances.len());
                match call_in(self.send(&order, instance, None, false).await) {
                    Some(earlier) => {
                        let wallet = MAY["addresses"]["secondSender"].as_str().unwrap();
                        let changed = preparation(delivery, version, wallet);
                        let Some(latest) = prepare(&changed, random.fork()).await else {
                            // Nobody knows which call is the latest, so the order is abandoned.
                            return Vec::new();
                        };
                        vec![Some(latest), Some(earlier)]
                    }
                    // That request may still arrive, and would bring its terms back. So they stay.
                    None => vec![prepare(&order, random.fork()).await],
                }
            }
            _ => vec![prepare(&order, random.fork()).await],
        };
        calls.into_iter().flatten().filter_map(pay).collect()
    }
}
