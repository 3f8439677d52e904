//! Escrows in the autumn of 2025, and their statements, files and closes as short text.

use sha2::{Digest, Sha256};

use super::*;

pub const SEPTEMBER: &str = "from=2025-09-01&to=2025-10-01";
pub const OCTOBER: &str = "from=2025-10-01&to=2025-11-01";
pub const NOVEMBER: &str = "from=2025-11-01&to=2025-12-01";

pub fn on(date: &str) -> bson::DateTime {
    bson::DateTime::parse_rfc3339_str(format!("2025-{date}T00:00:00Z")).unwrap()
}

/// A day in January 2026.
pub fn day(number: u8) -> bson::DateTime {
    bson::DateTime::parse_rfc3339_str(format!("2026-01-{number:02}T00:00:00Z")).unwrap()
}

pub fn now() -> String {
    bson::DateTime::now().try_to_rfc3339_string().unwrap()
}

/// Funded by the shop on 3 September 2025.
pub async fn held(world: &World, amount: i32, driver: &str, changes: Document) -> Escrow {
    let funding = doc! { "type": "fund", "hash": new_hash(), "recordedAt": on("09-03") };
    let mut escrow = doc! { "amount": amount, "lockedAt": on("09-03"), "transactions": [funding] };
    escrow.extend(changes);
    let delivery =
        doc! { "userId": "shop", "driverId": driver, "trackingNumber": format!("T-{amount}") };
    world.escrow_with(escrow, delivery).await
}

/// The same, and released on 6 October.
pub async fn paid(world: &World, amount: i32, driver: &str, changes: Document) -> Escrow {
    let mut escrow = doc! { "lockStatus": "released", "releasedAt": on("10-06") };
    escrow.extend(changes);
    held(world, amount, driver, escrow).await
}

pub fn shares(payer: i32, payee: i32, fee: i32) -> Document {
    doc! { "settlement": { "payerAmount": payer, "payeeAmount": payee, "feeAmount": fee } }
}

pub async fn statement(client: &Client, query: &str) -> Value {
    client
        .get(&format!("/api/v1/admin/statement?{query}"))
        .await
        .is(200)
        .body["data"]
        .clone()
}

/// A statement's figures for one asset.
pub const FIGURES: [&str; 7] = [
    "opening",
    "funded",
    "released",
    "refunded",
    "fees",
    "adjustments",
    "closing",
];

/// These figures without the zeros, as in "funded 100, released 97.5, fees 2.5", or "all zero".
pub fn labelled(sums: &Value, names: &[&str]) -> String {
    let mut figures = Vec::new();
    for name in names {
        let amount = sums[*name].as_str().unwrap();
        if amount != "0" {
            figures.push(format!("{name} {amount}"));
        }
    }

    if figures.is_empty() {
        return "all zero".to_owned();
    }
    figures.join(", ")
}

/// The labelled figures of each asset. It is empty if there is no asset.
pub fn line(holder: &Value) -> String {
    let assets = holder["assets"].as_array().unwrap().iter();
    Vec::from_iter(assets.map(|asset| labelled(asset, &FIGURES))).join("; ")
}

pub async fn figures(client: &Client, query: &str) -> String {
    line(&statement(client, query).await)
}

pub fn group_lines(page: &Value) -> Vec<String> {
    let groups = page["groups"].as_array().unwrap().iter();
    groups
        .map(|group| {
            let id = group["id"].as_str().unwrap_or("nobody");
            format!("{id}: {}", line(group))
        })
        .collect()
}

pub async fn by_driver(client: &Client, query: &str) -> Vec<String> {
    group_lines(&statement(client, &format!("groupBy=driver&{query}")).await)
}

pub async fn file(client: &Client, query: &str) -> String {
    client
        .get(&format!("/api/v1/admin/movements.csv?{query}"))
        .await
        .is(200)
        .text
        .clone()
}

/// These columns of each row. The tests store no text that needs quotes.
pub fn columns(file: &str, names: &str) -> Vec<String> {
    let mut rows = file
        .trim_start_matches('\u{feff}')
        .lines()
        .map(|row| Vec::from_iter(row.split(',')));
    let header = rows.next().unwrap();
    let places = Vec::from_iter(
        names
            .split(' ')
            .map(|name| header.iter().position(|it| *it == name).unwrap()),
    );
    rows.map(|row| {
        Vec::from_iter(places.iter().map(|place| row[*place]))
            .join(" ")
            .trim_end()
            .to_owned()
    })
    .collect()
}

pub async fn ask_to_close(client: &Client, to: &str) -> Reply {
    client.admin_post("periods", &json!({ "to": to })).await
}

pub async fn close(client: &Client, to: &str) -> Value {
    ask_to_close(client, to).await.is(201).body["data"]["period"].clone()
}

/// Checks the checksum too. The bytes are read raw, since decoding drops the byte order mark.
pub async fn period_file(client: &Client, period: &Value) -> String {
    let path = format!(
        "/api/v1/admin/periods/{}/movements.csv",
        period["id"].as_str().unwrap()
    );
    let bytes = client
        .request(reqwest::Method::GET, &path)
        .send()
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();
    let digest: String = Sha256::digest(&bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    assert_eq!(period["checksum"], digest);
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// Dates the note of the open escrows so many minutes back.
pub async fn age_note(world: &World, minutes: i64) {
    let then = bson::DateTime::now().saturating_add_millis(-minutes * 60_000);
    world
        .set("escrow_state", "open escrows", doc! { "readAt": then })
        .await;
}

/// Makes the half-hourly pass over every escrow due, and waits for one that begins after this call.
/// A pass that is under way already may have read an escrow before the test edited it.
pub async fn background_pass(world: &World) {
    let asked_at = bson::DateTime::now();
    let earlier = doc! { "_id": "open escrows", "readAt": { "$lte": asked_at } };
    let later = doc! { "_id": "open escrows", "readAt": { "$gt": asked_at } };
    let make_due = doc! { "$set": { "readAt": asked_at.saturating_add_millis(-31 * 60_000) } };

    eventually("the background pass has ended", async || {
        world
            .collection("escrow_state")
            .update_one(earlier.clone(), make_due.clone())
            .await
            .unwrap();
        !world.all("escrow_state", later.clone()).await.is_empty()
    })
    .await;
}
