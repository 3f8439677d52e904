//! A customer's deliveries under full proof, and the payments that are prepared for them.

use mongodb::options::ReadConcern;

use super::{stellar::*, *};

pub const SETTINGS: app::Settings = &[
    ("RATE_LIMIT_PER_MINUTE", "0"),
    ("RECONCILE_INTERVAL_MS", "0"),
    ("REQUIRE_PROOF_OF_DELIVERY", "false"),
];

pub async fn following(world: &World) -> (Node, App) {
    following_with(world, &[]).await
}

/// A service under full proof, and the driver `dan`, who has the wallet `driver`.
pub async fn following_with(world: &World, settings: app::Settings<'_>) -> (Node, App) {
    set_wallet(world, "dan", address("driver")).await;

    let node = Node::start().await;
    let app = node.app(world, &[SETTINGS, settings].concat()).await;
    (node, app)
}

pub async fn set_wallet(world: &World, user: &str, wallet: &str) {
    world
        .collection("users")
        .update_one(
            doc! { "_id": user },
            doc! { "$set": { "walletAddress": wallet } },
        )
        .upsert(true)
        .await
        .unwrap();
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

/// Repeats it as a client should, while the reply says that repeating may help.
pub async fn prepare_patiently(caller: &Client, body: &Value) -> Reply {
    let mut last = None;
    eventually("the preparation has a final answer", async || {
        let reply = last.insert(caller.post("prepare", body).await);
        reply.header("retry-after").is_none()
    })
    .await;
    last.unwrap()
}

/// A customer's new delivery for 100 USDC, which `dan` drives.
pub struct Order {
    pub customer: Client,
    pub delivery: ObjectId,
}

impl Order {
    pub async fn new(world: &World, app: &App, customer: &str) -> Self {
        let delivery = ObjectId::new();
        let mut stored = terms(customer);
        stored.extend(doc! { "_id": delivery, "driverId": "dan" });
        world.insert("deliveries", stored).await;

        Self {
            customer: app.acting_as(customer, "user"),
            delivery,
        }
    }

    /// Sets fields of the delivery, as the backend would.
    pub async fn change(&self, world: &World, fields: Document) {
        world.set("deliveries", self.delivery, fields).await;
    }

    /// What prepares its payment from the wallet `sender`.
    pub fn body(&self) -> Value {
        json!({ "deliveryId": self.delivery.to_hex(), "payer": address("sender") })
    }

    /// The same, with the number that staff chose.
    pub fn numbered(&self, number: u64) -> Value {
        with(self.body(), json!({ "onChainId": number }))
    }

    pub async fn prepare(&self) -> Reply {
        self.prepare_with(json!({})).await
    }

    pub async fn prepare_with(&self, changes: Value) -> Reply {
        self.customer
            .post("prepare", &with(self.body(), changes))
            .await
    }

    /// Prepares it for the first time, and returns the call to sign.
    pub async fn call(&self) -> Value {
        self.prepare().await.is(201).call().clone()
    }

    /// What tells `fund` that this transaction paid for it.
    pub fn report_of(&self, payment: &ChainTransaction) -> Value {
        json!({
            "deliveryId": self.delivery.to_hex(),
            "contractId": address("escrowContract"),
            "amount": 100,
            "asset": "USDC",
            "transactionHash": payment.hash,
        })
    }

    pub async fn report(&self, payment: &ChainTransaction) -> Reply {
        self.customer.post("fund", &self.report_of(payment)).await
    }

    /// As its customer reads it.
    pub async fn escrow(&self) -> Value {
        let name = format!("delivery/{}", self.delivery);
        self.customer.read(name).await.is(200).body["data"].clone()
    }

    pub async fn delivery_status(&self, world: &World) -> String {
        let delivery = world.stored("deliveries", self.delivery).await;
        delivery.get_str("status").unwrap().to_owned()
    }

    pub async fn escrows(&self, world: &World) -> Vec<Document> {
        world
            .all("escrows", doc! { "delivery": self.delivery })
            .await
    }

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
