//! Clients that fund and settle escrows, racing and repeating, and note every answer.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;

use crate::{
    history::{Answer, Attempt, plain},
    rig::Rig,
    support::{
        client::funding,
        stellar::{AUGUST, MAY, Node, RECORDING, funding_of, recorded_in},
        *,
    },
};

const MAX_TRIES: usize = 8;

/// The escrows take turns in the contract's three versions.
pub fn version_of(number: u64) -> &'static Value {
    [&*MAY, &*RECORDING, &*AUGUST][number as usize % 3]
}

pub struct Workload {
    instances: Vec<Client>,
    attempts: Mutex<Vec<Attempt>>,
    /// Under full proof, where every hash must be a real transaction's.
    pub node: Option<Node>,
    /// The settlements on chain: delivery, action and hash.
    pub on_chain: Mutex<Vec<(ObjectId, &'static str, String)>>,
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
    /// The whole body, for a correction or a funding on chain.
    terms: Option<Value>,
}

impl Order {
    fn new(action: &'static str, delivery: ObjectId) -> Self {
        Self { action, delivery, name: format!("C-{delivery}"), hash: new_hash(), terms: None }
    }
}

impl Workload {
    pub fn new(rig: &Rig, node: Option<Node>) -> Self {
        let instances = rig.clients.clone();
        Self {
            instances,
            node,
            on_chain: Mutex::default(),
            next_number: 100.into(),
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

    /// One escrow after another, from funding to settlement.
    pub async fn run(self: Arc<Self>, seed: u64) {
        let mut random = Rng::with_seed(seed);
        while !self.is_over.load(Ordering::Relaxed) {
            if let Some(node) = &self.node {
                self.life_on_chain(node, &mut random).await;
                continue;
            }
            let delivery = ObjectId::new();
            let fundings = (0..random.usize(1..=2)).map(|_| Order::new("fund", delivery)).collect();
            let id = self.race(fundings, &mut random).await;
            let settlement = |_| {
                let mut order = Order::new(if random.u8(..4) == 0 { "refund" } else { "release" }, delivery);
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
                self.undo_and_settle_again(&id, delivery, second_try, &mut random).await;
            }
        }
    }

    /// Two admins undo the settlement that they have read, while its request is repeated. A third is too late.
    async fn undo_and_settle_again(
        &self,
        id: &str,
        delivery: ObjectId,
        settlements: Vec<Order>,
        random: &mut Rng,
    ) {
        let read =
            Reply::to(self.instances[0].request(reqwest::Method::GET, &format!("/api/v1/escrow/{id}"))).await;
        let Some(escrow) =
            read.ok().map(|it| it.escrow().clone()).filter(|it| it["transactions"][1].is_object())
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
            hash: undone,
            ..Order::new(if escrow["lockStatus"] == "released" { "release" } else { "refund" }, delivery)
        };
        join_all([&first, &repeat, &second].map(|order| self.insist(order, random.fork()))).await;
        self.insist(&repeat, random.fork()).await;
        self.race(settlements, random).await;
        self.insist(&late, random.fork()).await;
    }

    /// A funding on chain, and the order that reports it.
    fn fund_on_chain(&self, node: &Node, delivery: ObjectId) -> (u64, Order) {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let funded = recorded_in(version_of(number), "fund-1").for_number(number);
        let mut terms = funding_of(&funded, number, "100", delivery);
        terms["contractId"] = version_of(number)["addresses"]["escrowContract"].clone();
        terms["assetIssuer"] = version_of(number)["addresses"]["usdcIssuer"].clone();
        node.publish(&funded);
        (number, Order { terms: Some(terms), hash: funded.hash, ..Order::new("fund", delivery) })
    }

    /// The release comes before or after the funding is reported, and is itself reported half the time.
    async fn life_on_chain(&self, node: &Node, random: &mut Rng) {
        let delivery = ObjectId::new();
        let (number, funding) = self.fund_on_chain(node, delivery);
        let (released, is_early) =
            (recorded_in(version_of(number), "release-1").for_number(number), random.u8(..4) == 0);
        self.on_chain.lock().unwrap().push((delivery, "release", released.hash.clone()));
        if is_early {
            node.publish(&released);
        }
        let id = self.insist(&funding, random.fork()).await;
        if !is_early {
            node.publish(&released);
        }
        if let Some(name) = id.filter(|_| random.bool()) {
            self.insist(
                &Order { name, hash: released.hash, ..Order::new("release", delivery) },
                random.fork(),
            )
            .await;
        }
    }

    /// Edits the deliveries that are being worked on, as the backend does. Returns how often.
    pub async fn update_deliveries(self: Arc<Self>, deliveries: mongodb::Collection<Document>) -> u64 {
        let mut updated = 0;
        while !self.is_over.load(Ordering::Relaxed) {
            let recent = self.attempts.lock().unwrap().last().map(|attempt| attempt.delivery);
            let edit = doc! { "$set": { "notes": new_hash() }, "$currentDate": { "updatedAt": true } };
            updated +=
                deliveries.update_one(doc! { "_id": recent }, edit).await.map_or(0, |it| it.matched_count);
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
        let racers: Vec<_> = orders.iter().map(|order| self.insist(order, random.fork())).collect();
        join_all(racers).await.into_iter().flatten().next()
    }

    /// Repeats an order, on any instance, until it has a final answer. Gives the escrow's id.
    async fn insist(&self, order: &Order, mut random: Rng) -> Option<String> {
        for _ in 0..MAX_TRIES {
            let patience =
                self.is_hanging_up.load(Ordering::Relaxed).then(|| Duration::from_millis(random.u64(1..80)));
            match self.send(order, random.usize(..self.instances.len()), patience, random.bool()).await {
                Some(reply) if reply.header("retry-after").is_none() => {
                    return reply.escrow()["_id"].as_str().map(str::to_owned);
                }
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
        let spelling =
            if is_respelled { format!("0x{}", order.hash.to_uppercase()) } else { order.hash.clone() };
        let body = match (order.action, &order.terms) {
            (_, Some(terms)) => terms.clone(),
            ("fund", _) => funding(
                json!({ "deliveryId": order.delivery.to_hex(), "contractId": order.name, "transactionHash": spelling }),
            ),
            _ => json!({ "escrowId": order.name, "transactionHash": spelling }),
        };
        let (request_id, sent) = (ObjectId::new().to_hex(), Instant::now());
        let client = &self.instances[instance];
        let client = if order.action == "correct" { &client.acting_as("operator", "admin") } else { client };
        let request = client.change(order.action).header("x-request-id", &request_id).json(&body);
        let reply = Reply::to(request.timeout(patience.unwrap_or(PATIENCE))).await;
        let answer = match &reply {
            Ok(reply) if reply.is_replay() => Answer::Replayed,
            Ok(reply) if reply.status < 300 => Answer::Applied,
            Ok(reply) if reply.code() == "outcome_unknown" => Answer::OutcomeUnknown,
            Ok(reply) => Answer::Refused(reply.code().to_owned()),
            Err(error) if error.is_timeout() && patience.is_some() => Answer::HungUp,
            Err(_) => Answer::ConnectionLost,
        };
        let Order { action, delivery, .. } = *order;
        let attempt = Attempt {
            action,
            delivery,
            hash: order.hash.clone(),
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
                Some(node) => vec![self.fund_on_chain(node, delivery).1],
                None => ["fund", "release"].map(|action| Order::new(action, delivery)).into(),
            };
            for order in orders {
                while self.send(&order, instance, None, false).await.is_none_or(|reply| reply.status >= 300) {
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
