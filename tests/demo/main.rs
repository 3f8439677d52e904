//! The surroundings of `scripts/dev --demo`: a Stellar node, a webhook receiver, the checkout page and sample books.
//!
//! Arguments: a file to write the service's settings to, the service's port, and the page's port.
//! A fourth asks for the sample books, and names a file to create when they are done.

mod shop;
#[path = "../support/mod.rs"]
mod support;

use std::{env, fs, sync::Arc};

use support::{stellar::*, *};

const ESCROWS: u64 = 240;
const DAYS: u64 = 100;
const DAY: u64 = 86_400;
/// A real network also takes a few seconds, and the page must cope with that.
const LEDGER_MILLISECONDS: u64 = 1500;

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
    let arguments = Vec::from_iter(env::args());
    let [_, settings, port, page_port, done @ ..] = &arguments[..] else {
        panic!("run scripts/dev --demo")
    };
    let (node, receiver, port) = (
        Arc::new(Node::start().await),
        Receiver::start().await,
        port.parse().unwrap(),
    );
    let mongodb = mongodb::Client::with_uri_str(env::var("MONGODB_URI").unwrap())
        .await
        .unwrap();
    let database = mongodb.default_database().unwrap();
    shop::open(
        page_port.parse().unwrap(),
        port,
        node.clone(),
        database.clone(),
    )
    .await;
    tokio::spawn(close_ledgers(node.clone()));

    let assets = format!("USDC:{}", address("usdcIssuer"));
    let own = [
        ("STELLAR_ASSETS", assets.as_str()),
        ("STELLAR_POLL_INTERVAL_MS", "1000"),
        ("RECONCILE_INTERVAL_MS", "30000"),
        ("ESCROW_LOCK_TTL_SECONDS", "1209600"),
    ];
    let lines = node
        .full_proof()
        .into_iter()
        .chain(receiver.settings())
        .chain(own)
        .map(|(name, value)| format!("{name}={value}\n"));
    fs::write(settings, String::from_iter(lines)).unwrap();

    if let [done] = done {
        fill_books(&node, &Client::new(port)).await;
        let delivery = shop::new_delivery(&database, doc! {}).await;
        println!("\n  One funding is unrecorded. You can record it for the delivery {delivery}");
        fs::write(done, "").unwrap();
    }
    std::future::pending::<()>().await;
}

async fn close_ledgers(node: Arc<Node>) {
    loop {
        pause(LEDGER_MILLISECONDS).await;
        node.close_ledger();
    }
}

/// The contract's recorded transactions, renumbered and spread over the last hundred days.
/// The customers and drivers are made up.
async fn fill_books(node: &Node, app: &Client) {
    eventually("the service is up", async || {
        Reply::to(app.request(reqwest::Method::GET, "/health"))
            .await
            .is_ok()
    })
    .await;

    let (now, mut random, mut ids) = (
        jsonwebtoken::get_current_timestamp(),
        fastrand::Rng::with_seed(1),
        Vec::new(),
    );
    for number in 1..=ESCROWS {
        let (recorded_as, later) = LIVES[random.usize(..LIVES.len())];
        let at = |name: &str, close_time| ChainTransaction {
            close_time,
            ..recorded(name).for_number(number)
        };
        let mut time = now - (ESCROWS - number) * DAYS * DAY / ESCROWS - random.u64(..DAY / 3);
        let funding = at(&format!("fund-{recorded_as}"), time);
        node.publish(&funding);
        // Nobody reports this one, which leaves a discrepancy to deal with.
        if number == ESCROWS - 3 {
            continue;
        }
        let mut body = funding_of(
            &funding,
            number,
            AMOUNTS[recorded_as as usize],
            ObjectId::new(),
        );
        body["createDelivery"] = json!({ "userId": format!("customer-{}", random.u8(1..=20)), "driverId": format!("driver-{}", random.u8(1..=5)) });
        ids.push(
            app.post("fund", &body).await.is(201).escrow()["_id"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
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
    app.correct(
        ids.last().unwrap(),
        json!({ "deliveryStatus": "in_progress" }),
    )
    .await
    .is(200);
}
