//! A customer's deliveries under full proof, and the payments that they report.

use mongodb::options::ReadConcern;

use super::{stellar::*, *};

pub const WAITING: &str = "escrow_waiting_fundings";
pub const SETTINGS: app::Settings = &[
    ("RATE_LIMIT_PER_MINUTE", "0"),
    ("RECONCILE_INTERVAL_MS", "0"),
    ("REQUIRE_PROOF_OF_DELIVERY", "false"),
];

pub async fn following(world: &World) -> (Node, App) {
    let node = Node::start().await;
    let app = node.app(world, SETTINGS).await;
    (node, app)
}

/// A payment of 100 USDC from the wallet `sender`, which the node does not have yet.
pub fn payment(number: u64) -> ChainTransaction {
    recorded("fund-1").for_number(number)
}

pub fn terms(customer: &str) -> Document {
    let asset = doc! { "code": "USDC", "issuer": address("usdcIssuer") };
    doc! { "status": "pending", "userId": customer, "escrowAmount": 100, "escrowAsset": asset }
}

pub fn with(mut body: Value, changes: Value) -> Value {
    body.as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    body
}

pub async fn prefer(caller: &Client, preference: &str, action: &str, body: &Value) -> Reply {
    Reply::to(
        caller
            .change(action)
            .header("prefer", preference)
            .json(body),
    )
    .await
    .unwrap()
}

/// A customer's new delivery, and their report of its payment.
pub struct Order {
    pub customer: Client,
    pub delivery: ObjectId,
    pub body: Value,
}

impl Order {
    pub async fn new(world: &World, app: &App, customer: &str, payment: &ChainTransaction) -> Self {
        let (delivery, mut stored) = (ObjectId::new(), terms(customer));
        stored.insert("_id", delivery);
        world.insert("deliveries", stored).await;
        let body = json!({
            "deliveryId": delivery.to_hex(), "contractId": address("escrowContract"), "amount": 100,
            "asset": "USDC", "transactionHash": payment.hash,
        });
        Self {
            customer: app.acting_as(customer, "user"),
            delivery,
            body,
        }
    }

    pub async fn report(&self) -> Reply {
        self.report_with(json!({})).await
    }

    pub async fn report_with(&self, changes: Value) -> Reply {
        prefer(
            &self.customer,
            "respond-async",
            "fund",
            &with(self.body.clone(), changes),
        )
        .await
    }

    pub async fn escrows(&self, world: &World) -> Vec<Document> {
        world
            .all("escrows", doc! { "delivery": self.delivery })
            .await
    }

    /// It watches the database, because a poll could record the funding itself.
    pub async fn becomes_funded(&self, world: &World) {
        let (deliveries, funded) = (
            world.collection("deliveries"),
            doc! { "_id": self.delivery, "status": "funded" },
        );
        eventually("the delivery is funded", async || {
            // As the service reads it, since a commit shows to a plain read a moment earlier.
            deliveries
                .find_one(funded.clone())
                .read_concern(ReadConcern::majority())
                .await
                .unwrap()
                .is_some()
        })
        .await;
    }
}

pub async fn only_discrepancy(app: &App) -> Value {
    let mut entries = app.get("/api/v1/admin/discrepancies").await.body["data"]["entries"].take();
    assert_eq!(entries.as_array().unwrap().len(), 1, "{entries}");
    assert_eq!(entries[0]["kind"], "unrecorded_funding");
    entries[0].take()
}

pub async fn discrepancy_names(app: &App, delivery: ObjectId) -> Value {
    eventually("a discrepancy names the delivery", async || {
        app.get("/api/v1/admin/discrepancies")
            .await
            .text
            .contains(&delivery.to_hex())
    })
    .await;
    only_discrepancy(app).await
}

/// A pending escrow on the terms of `payment(number)`, unless the changes say otherwise.
pub async fn plan(
    world: &World,
    number: u64,
    changes: Document,
    delivery_changes: Document,
) -> Escrow {
    let mut planned = doc! {
        "lockStatus": "pending", "contractId": address("escrowContract"), "onChainId": number as i64, "amount": 100,
        "asset": "USDC", "assetIssuer": address("usdcIssuer"), "transactions": [], "lockedAt": Bson::Undefined,
    };
    let mut delivery = doc! { "status": "pending" };
    planned.extend(changes);
    delivery.extend(delivery_changes);
    world.escrow_with(planned, delivery).await
}
