//! Sample books for `scripts/dev --demo`: the contract's recorded transactions, renumbered and spread over
//! the last hundred days. The customers and drivers are made up.
//!
//! Arguments: a file to write the service's settings to, the service's port, and a file to create when done.

#[path = "../support/mod.rs"]
mod support;

use std::{env, fs};

use support::{stellar::*, *};

const ESCROWS: u64 = 240;
const DAYS: u64 = 100;
const DAY: u64 = 86_400;

/// A recorded funding's number, and what followed it on chain.
const LIVES: [(u64, &[&str]); 8] = [
    (1, &["release-1"]),
    (1, &["release-1"]),
    (2, &["refund-2"]),
    (1, &["release-1"]),
    (3, &["dispute-3", "resolve-3-for-driver"]),
    (1, &["release-1"]),
    (5, &["dispute-5", "resolve-5-split-6000-bps"]),
    (1, &["release-1"]),
];

#[tokio::main]
async fn main() {
    let [_, settings, port, done]: [String; 4] =
        Vec::from_iter(env::args()).try_into().expect("run scripts/dev --demo");
    let (node, receiver, app) =
        (Node::start().await, Receiver::start().await, Client::new(port.parse().unwrap()));
    let assets = format!("USDC:{}", address("usdcIssuer"));
    let own = [
        ("STELLAR_ASSETS", assets.as_str()),
        ("STELLAR_POLL_INTERVAL_MS", "1000"),
        ("RECONCILE_INTERVAL_MS", "30000"),
        ("ESCROW_LOCK_TTL_SECONDS", "1209600"),
        ("JWT_SECRET", ""),
    ];
    let lines = node
        .full_proof()
        .into_iter()
        .chain(receiver.settings())
        .chain(own)
        .map(|(name, value)| format!("{name}={value}\n"));
    fs::write(settings, String::from_iter(lines)).unwrap();
    eventually("the service is up", async || {
        Reply::to(app.request(reqwest::Method::GET, "/health")).await.is_ok()
    })
    .await;

    let (now, mut random, mut ids) =
        (jsonwebtoken::get_current_timestamp(), fastrand::Rng::with_seed(1), Vec::new());
    for number in 1..=ESCROWS {
        let (recorded_as, later) = LIVES[random.usize(..LIVES.len())];
        let at =
            |name: &str, close_time| ChainTransaction { close_time, ..recorded(name).for_number(number) };
        let mut time = now - (ESCROWS - number) * DAYS * DAY / ESCROWS - random.u64(..DAY / 3);
        let funding = at(&format!("fund-{recorded_as}"), time);
        node.publish(&funding);
        // Nobody reports this one, which leaves a discrepancy to deal with.
        if number == ESCROWS - 3 {
            continue;
        }
        let mut body = funding_of(&funding, number, AMOUNTS[recorded_as as usize], ObjectId::new());
        body["createDelivery"] = json!({ "userId": format!("customer-{}", random.u8(1..=20)), "driverId": format!("driver-{}", random.u8(1..=5)) });
        ids.push(app.post("fund", &body).await.is(201).escrow()["_id"].as_str().unwrap().to_owned());
        for name in later {
            time += random.u64(DAY / 2..9 * DAY);
            if time < now {
                node.publish(&at(name, time));
            }
        }
    }
    eventually("the follower has caught up", async || {
        app.get("/api/v1/admin/status").await.body["data"]["chain"]["openDiscrepancies"] == 1
            && app.listed("status=released").await.len() > 100
    })
    .await;
    app.correct(ids.last().unwrap(), json!({ "deliveryStatus": "in_progress" })).await.is(200);
    // As the backend would have made it, for the funding that nobody reported.
    let db = mongodb::Client::with_uri_str(env::var("MONGODB_URI").unwrap())
        .await
        .unwrap()
        .default_database()
        .unwrap();
    let delivery = ObjectId::new();
    db.collection("deliveries")
        .insert_one(doc! { "_id": delivery, "status": "pending", "userId": "customer-1" })
        .await
        .unwrap();
    println!("\n  One funding is unrecorded. You can record it for the delivery {delivery}");
    fs::write(done, "").unwrap();
    std::future::pending::<()>().await;
}
