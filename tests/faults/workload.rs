//! Clients that fund and settle escrows, racing and repeating, and note every answer.

mod customers;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;
use mongodb::Database;

pub use self::customers::driver;
use crate::{
    history::{Answer, Attempt, plain},
    rig::Rig,
    support::{
        client::funding,
        stellar::{ChainTransaction, Node, funding_of},
        *,
    },
    wallets::{AMOUNT, Wallets, just_now, versions},
};

const MAX_TRIES: usize = 8;
const FIRST_NUMBER: u64 = 100;
/// A crowd has this many times the usual clients.
const CROWD_FACTOR: u64 = 4;
/// What must be done for the books to agree with the chain is repeated for this long, which outlasts any fault.
const PERSISTENCE: Duration = Duration::from_secs(600);

/// The escrows that staff record take turns in the contract's three versions.
fn version_of(number: u64) -> &'static Value {
    versions()[number as usize % 3]
}

async fn persist<T, Attempt: Future<Output = Option<T>>>(
    what: &str,
    mut attempt: impl FnMut() -> Attempt,
) -> T {
    let began = Instant::now();
    loop {
        match attempt().await {
            Some(result) => return result,
            None => assert!(began.elapsed() < PERSISTENCE, "could not {what}"),
        }
        pause(100).await;
    }
}

pub struct Workload {
    db: Database,
    clients: u64,
    instances: Vec<Client>,
    attempts: Mutex<Vec<Attempt>>,
    /// Under full proof, where every hash must be a real transaction's.
    pub node: Option<Node>,
    /// The settlements on chain: delivery, action and hash.
    pub on_chain: Mutex<Vec<(ObjectId, &'static str, String)>>,
    pub backend_refunds: Mutex<Vec<(ObjectId, String)>>,
    pub wallets: Wallets,
    /// For a payment that was not prepared.
    next_number: AtomicU64,
    pub is_hanging_up: AtomicBool,
    pub is_over: AtomicBool,
}

struct Order {
    action: &'static str,
    delivery: ObjectId,
    /// How a release or a refund names the escrow.
    name: String,
    hash: String,
    /// The whole body, for a correction, a preparation or a funding on chain.
    terms: Option<Value>,
    /// Who sends it, unless staff do.
    customer: Option<String>,
}

impl Order {
    fn new(action: &'static str, delivery: ObjectId) -> Self {
        Self {
            action,
            delivery,
            name: format!("C-{delivery}"),
            hash: new_hash(),
            terms: None,
            customer: None,
        }
    }
}

impl Workload {
    pub fn new(rig: &Rig, node: Option<Node>, clients: u64) -> Self {
        let instances = rig.clients.clone();
        Self {
            instances,
            node,
            on_chain: Mutex::default(),
            db: rig.world.db.clone(),
            clients,
            backend_refunds: Mutex::default(),
            wallets: Wallets::default(),
            next_number: FIRST_NUMBER.into(),
            attempts: Mutex::default(),
            is_hanging_up: false.into(),
            is_over: false.into(),
        }
    }

    pub fn requests(&self) -> usize {
        self.attempts.lock().unwrap().len()
    }

    pub fn take_attempts(&self) -> Vec<Attempt> {
        std::mem::take(&mut self.attempts.lock().unwrap())
    }

    /// What the chain has taken in and paid out.
    pub fn chain_totals(&self) -> Option<[i64; 2]> {
        let unprepared = self.next_number.load(Ordering::Relaxed) - FIRST_NUMBER;
        let fundings = unprepared as i64 + self.wallets.payments().len() as i64;
        self.node
            .as_ref()
            .map(|_| [fundings, self.on_chain.lock().unwrap().len() as i64].map(|it| it * AMOUNT))
    }

    /// One escrow after another.
    pub async fn run(self: Arc<Self>, seed: u64) {
        let mut random = Rng::with_seed(seed);
        while !self.is_over.load(Ordering::Relaxed) {
            self.life(random.fork()).await;
        }
    }

    /// Many more clients at once, with one escrow each.
    pub async fn crowd(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        join_all((0..self.clients * CROWD_FACTOR).map(|_| self.life(random.fork()))).await;
    }

    /// One escrow, from funding to settlement.
    async fn life(&self, mut random: Rng) {
        if let Some(node) = &self.node {
            return match random.u8(..8) {
                0 => self.life_without_preparing(node, &mut random).await,
                _ => self.life_of_a_customer(node, &mut random).await,
            };
        }
        let delivery = ObjectId::new();
        let fundings = (0..random.usize(1..=2))
            .map(|_| Order::new("fund", delivery))
            .collect();
        let id = self.race(fundings, &mut random).await;
        let settlement = |_| {
            let mut order = Order::new(
                if random.u8(..4) == 0 {
                    "refund"
                } else {
                    "release"
                },
                delivery,
            );
            match (&id, random.u8(..3)) {
                (Some(id), 0) => order.name = id.clone(),
                (Some(id), 1) => order.name = id.to_uppercase(),
                _ => {}
            }
            order
        };
        let mut settlements: Vec<Order> = (0..6).map(settlement).collect();
        let second_try = settlements.split_off(3);
        self.race(settlements, &mut random).await;
        if let Some(id) = id.filter(|_| random.u8(..4) == 0) {
            self.undo_and_settle_again(&id, delivery, second_try, &mut random)
                .await;
        }
    }

    async fn read(&self, id: &str) -> Option<Value> {
        let instance = &self.instances[fastrand::usize(..self.instances.len())];
        let reply =
            Reply::to(instance.request(reqwest::Method::GET, &format!("/api/v1/escrow/{id}")))
                .await;
        reply.ok().map(|it| it.escrow().clone())
    }

    /// Two admins undo the settlement that they have read, while its request is repeated. A third is too late.
    async fn undo_and_settle_again(
        &self,
        id: &str,
        delivery: ObjectId,
        settlements: Vec<Order>,
        random: &mut Rng,
    ) {
        let Some(escrow) = self
            .read(id)
            .await
            .filter(|it| it["transactions"][1].is_object())
        else {
            return;
        };
        let undone = plain(escrow["transactions"][1]["hash"].as_str().unwrap());
        let [first, second, late] = [1, 2, 3].map(|admin| {
        let reason = format!("{undone} was wrong, says admin {admin} of {id}");
        let terms = json!({ "escrowId": id, "updatedAt": escrow["updatedAt"], "reason": reason, "lockStatus": "locked", "deliveryStatus": "funded" });
        Order { hash: reason, terms: Some(terms), ..Order::new("correct", delivery) }
    });
        let repeat = Order {
            name: id.to_owned(),
            hash: undone,
            ..Order::new(
                if escrow["lockStatus"] == "released" {
                    "release"
                } else {
                    "refund"
                },
                delivery,
            )
        };
        join_all([&first, &repeat, &second].map(|order| self.insist(order, random.fork()))).await;
        self.insist(&repeat, random.fork()).await;
        if !settlements.is_empty() {
            self.race(settlements, random).await;
        }
        self.insist(&late, random.fork()).await;
    }

    /// A funding that is yet to be published, and the order that reports it.
    fn funding_on_chain(&self, delivery: ObjectId) -> (u64, ChainTransaction, Order) {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let funded = just_now(version_of(number), "fund-1", number);
        let mut terms = funding_of(&funded, number, &AMOUNT.to_string(), delivery);
        terms["contractId"] = version_of(number)["addresses"]["escrowContract"].clone();
        terms["assetIssuer"] = version_of(number)["addresses"]["usdcIssuer"].clone();
        let order = Order {
            terms: Some(terms),
            hash: funded.hash.clone(),
            ..Order::new("fund", delivery)
        };
        (number, funded, order)
    }

    /// The backend records a refund that never happened, and admins undo it.
    async fn refund_falsely_and_undo(&self, id: &str, delivery: ObjectId, random: &mut Rng) {
        let (hash, now) = (new_hash(), bson::DateTime::now());
        self.backend_refunds
            .lock()
            .unwrap()
            .push((delivery, hash.clone()));
        let unrefunded = doc! { "delivery": delivery, "refundedAt": null };
        let refund = doc! {
            "$set": { "status": "refunded", "lockStatus": "refunded", "refundedAt": now, "updatedAt": now },
            "$push": { "transactions": { "hash": hash, "type": "refund", "recordedAt": now } },
        };
        let escrows = self.db.collection::<Document>("escrows");
        persist("refund", || async {
            escrows
                .update_one(unrefunded.clone(), refund.clone())
                .await
                .ok()
        })
        .await;
        let undo = async |mut random: Rng| {
            self.undo_and_settle_again(id, delivery, Vec::new(), &mut random)
                .await;
            self.read(id)
                .await
                .filter(|it| it["corrections"][0].is_object())
        };
        persist("undo the refund", || undo(random.fork())).await;
    }

    /// Staff record a payment that was not prepared. Its release may be on chain by then.
    async fn life_without_preparing(&self, node: &Node, random: &mut Rng) {
        let delivery = ObjectId::new();
        let (number, funded, funding) = self.funding_on_chain(delivery);
        let release = || just_now(version_of(number), "release-1", number);
        node.publish_next(&funded);

        let is_early = random.bool();
        if is_early {
            self.release_on_chain(node, delivery, None, release, random)
                .await;
        }

        let id = persist("report the funding", || {
            self.insist(&funding, random.fork())
        })
        .await;
        if !is_early {
            self.release_on_chain(node, delivery, Some(id), release, random)
                .await;
        }
    }

    /// `id` is that of an escrow known to be funded. Its release is reported half the time.
    async fn release_on_chain(
        &self,
        node: &Node,
        delivery: ObjectId,
        id: Option<String>,
        release: impl FnOnce() -> ChainTransaction,
        random: &mut Rng,
    ) {
        if let Some(id) = &id
            && random.u8(..6) == 0
        {
            self.refund_falsely_and_undo(id, delivery, random).await;
        }

        let released = release();
        let settlement = (delivery, "release", released.hash.clone());
        self.on_chain.lock().unwrap().push(settlement);
        node.publish_next(&released);

        if let Some(id) = id
            && random.bool()
        {
            let report = Order {
                name: id,
                hash: released.hash,
                ..Order::new("release", delivery)
            };
            self.insist(&report, random.fork()).await;
        }
    }

    /// Edits the deliveries that are being worked on, as the backend does. Returns how often.
    pub async fn update_deliveries(self: Arc<Self>) -> u64 {
        let (deliveries, mut updated) = (self.db.collection::<Document>("deliveries"), 0);
        while !self.is_over.load(Ordering::Relaxed) {
            let recent = self
                .attempts
                .lock()
                .unwrap()
                .last()
                .map(|attempt| attempt.delivery);
            let edit =
                doc! { "$set": { "notes": new_hash() }, "$currentDate": { "updatedAt": true } };
            updated += deliveries
                .update_one(doc! { "_id": recent }, edit)
                .await
                .map_or(0, |it| it.matched_count);
            pause(20).await;
        }
        updated
    }

    /// Sends the orders at once. Some share a hash with each other, or with any recent request.
    async fn race(&self, mut orders: Vec<Order>, random: &mut Rng) -> Option<String> {
        let first_hash = orders[0].hash.clone();
        for order in &mut orders {
            match (random.u8(..10), self.attempts.lock().unwrap().last()) {
                (0..3, _) => order.hash = first_hash.clone(),
                (3, Some(recent)) if recent.action != "correct" => order.hash = recent.hash.clone(),
                _ => {}
            }
        }
        let racers: Vec<_> = orders
            .iter()
            .map(|order| self.insist(order, random.fork()))
            .collect();
        join_all(racers).await.into_iter().flatten().next()
    }

    /// Gives the escrow's id, if the order succeeds.
    async fn insist(&self, order: &Order, random: Rng) -> Option<String> {
        let reply = self.final_reply(order, random).await?;
        reply.escrow()["_id"].as_str().map(str::to_owned)
    }

    /// Repeats an order, on any instance, until it has a final answer.
    async fn final_reply(&self, order: &Order, mut random: Rng) -> Option<Reply> {
        for _ in 0..MAX_TRIES {
            let patience = self
                .is_hanging_up
                .load(Ordering::Relaxed)
                .then(|| Duration::from_millis(random.u64(1..80)));
            match self
                .send(
                    order,
                    random.usize(..self.instances.len()),
                    patience,
                    random.bool(),
                )
                .await
            {
                Some(reply) if reply.header("retry-after").is_none() => return Some(reply),
                // Real transactions are published before they are reported, so this one never comes.
                Some(reply) if reply.code() == "transaction_not_found" => return Some(reply),
                _ => pause(random.u64(50..250)).await,
            }
        }
        None
    }

    async fn send(
        &self,
        order: &Order,
        instance: usize,
        patience: Option<Duration>,
        is_respelled: bool,
    ) -> Option<Reply> {
        let spelling = if is_respelled {
            format!("0x{}", order.hash.to_uppercase())
        } else {
            order.hash.clone()
        };
        let body = match (order.action, &order.terms) {
            (_, Some(terms)) => terms.clone(),
            ("fund", _) => funding(
                json!({ "deliveryId": order.delivery.to_hex(), "contractId": order.name, "transactionHash": spelling }),
            ),
            _ => json!({ "escrowId": order.name, "transactionHash": spelling }),
        };
        let (request_id, sent) = (ObjectId::new().to_hex(), Instant::now());
        let client = &self.instances[instance];
        let client = match &order.customer {
            Some(customer) => &client.acting_as(customer, "user"),
            None if order.action == "correct" => &client.acting_as("operator", "admin"),
            None => client,
        };
        let request = client
            .change(order.action)
            .header("x-request-id", &request_id)
            .json(&body);
        let reply = Reply::to(request.timeout(patience.unwrap_or(PATIENCE))).await;
        let answer = match &reply {
            Ok(reply) if reply.is_replay() => Answer::Replayed,
            Ok(reply) if reply.status < 300 => Answer::Applied,
            Ok(reply) if reply.code() == "outcome_unknown" => Answer::OutcomeUnknown,
            Ok(reply) => Answer::Refused(reply.code().to_owned()),
            Err(error) if error.is_timeout() && patience.is_some() => Answer::HungUp,
            Err(_) => Answer::ConnectionLost,
        };
        let Order {
            action, delivery, ..
        } = *order;
        let number = reply
            .as_ref()
            .ok()
            .and_then(|reply| reply.body["data"]["call"]["arguments"]["delivery_id"].as_str());
        let attempt = Attempt {
            action,
            delivery,
            hash: number.unwrap_or(&order.hash).to_owned(),
            request_id,
            instance,
            sent,
            took: sent.elapsed(),
            answer,
        };
        self.attempts.lock().unwrap().push(attempt);
        reply.ok()
    }

    /// With the faults over, and nobody's help.
    pub async fn every_instance_serves(&self) -> bool {
        for instance in 0..self.instances.len() {
            let (delivery, began) = (ObjectId::new(), Instant::now());
            let orders = match &self.node {
                Some(node) => {
                    let (_, funded, order) = self.funding_on_chain(delivery);
                    node.publish_next(&funded);
                    vec![order]
                }
                None => ["fund", "release"]
                    .map(|action| Order::new(action, delivery))
                    .into(),
            };
            for order in orders {
                while self
                    .send(&order, instance, None, false)
                    .await
                    .is_none_or(|reply| reply.status >= 300)
                {
                    if began.elapsed() > PATIENCE {
                        return false;
                    }
                    pause(250).await;
                }
            }
        }
        true
    }
}
