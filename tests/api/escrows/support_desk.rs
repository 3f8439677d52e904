//! What support needs to answer "where is my money": its role, the searches and the whole trail.

use crate::support::{admin::data, client::funding, stellar::*, *};

fn days_ago(days: i64) -> bson::DateTime {
    bson::DateTime::from_millis(bson::DateTime::now().timestamp_millis() - days * 86_400_000)
}

#[tokio::test]
async fn support_reads_cases_but_no_books_and_changes_nothing() {
    let world = World::new().await;
    let app = world.app_with(&[("TRUST_CUSTOMER_REPORTS", "true")]).await;
    let escrow = world.escrow_with(doc! {}, doc! { "userId": "sam" }).await;
    let support = app.acting_as("sam", "support");

    assert_eq!(data(&support, "status").await["caller"]["role"], "support");
    let delivery = format!("deliveries/{}", escrow.delivery);
    for path in [
        "audit",
        "locks",
        "locks/history",
        "discrepancies",
        &delivery,
    ] {
        support.get(&format!("/api/v1/admin/{path}")).await.is(200);
    }
    for path in ["statement", "periods", "totals", "escrows.csv", "webhooks"] {
        let reply = support.get(&format!("/api/v1/admin/{path}")).await;
        reply.fails(403, "forbidden");
    }

    let close = json!({ "to": "2026-02-01" });
    for reply in [
        support.get("/api/v1/statement").await,
        support.release(&escrow, &new_hash()).await,
        support.refund(&escrow, &new_hash()).await,
        support.post("fund", &funding(json!({}))).await,
        support.correct(&escrow, json!({ "amount": 1 })).await,
        support.admin_post("periods", &close).await,
        support.delete("/api/v1/admin/locks/CSTUCK").await,
    ] {
        reply.fails(403, "forbidden");
    }
    world.assert_untouched(&escrow).await;
}

#[tokio::test]
async fn a_tracking_number_a_payer_or_a_former_contract_id_finds_its_escrow_by_an_index() {
    let world = World::new().await;
    let app = world.app().await;
    world.escrows(60).await;
    let fields = doc! { "fundedBy": "GFIRST", "formerContractId": "COLD" };
    let delivery = doc! { "trackingNumber": "SW-7", "userId": "cleo", "driverId": "dan" };
    let first = world.escrow_with(fields, delivery).await;
    let second = world
        .escrow_with(doc! { "payerAddress": "GSECOND" }, doc! {})
        .await;
    world.db.run_command(doc! { "profile": 2 }).await.unwrap();

    let support = app.acting_as("sam", "support");
    for (filter, escrow) in [
        ("trackingNumber=SW-7", &first),
        ("payer=GFIRST", &first),
        ("payer=GSECOND", &second),
        ("contractId=COLD", &first),
    ] {
        let found = support.listed(filter).await;
        assert_eq!(found, [escrow.to_string()], "{filter}");
    }
    assert!(support.listed("trackingNumber=SW-8").await.is_empty());
    let wasteful = doc! { "docsExamined": { "$gt": 10 } };
    assert_eq!(world.all("system.profile", wasteful).await, []);

    let path = "/api/v1/escrows?trackingNumber=SW-7";
    let page = support.get(path).await.body["data"].clone();
    assert_eq!(page["escrows"][0]["formerContractId"], "COLD");
    let delivery = &page["deliveries"][first.delivery.to_hex()];
    assert_eq!(delivery["trackingNumber"], "SW-7");
    assert_eq!(delivery["drivers"], json!(["dan"]));

    let own = app.acting_as("cleo", "user").get(path).await;
    assert_eq!(own.body["data"]["escrows"][0]["_id"], first.to_string());
    assert!(own.body["data"]["deliveries"].is_null());
    let stranger = app.acting_as("stranger", "user");
    assert!(stranger.listed("trackingNumber=SW-7").await.is_empty());
}

#[tokio::test]
async fn money_that_is_held_for_a_delivered_parcel_is_listed_and_its_wait_is_measured() {
    let world = World::new().await;
    let proof = doc! { "proofOfDelivery": { "uploadedAt": days_ago(4) }, "updatedAt": days_ago(0) };
    let proved = world.escrow_with(doc! {}, proof).await;
    let done = doc! { "status": "completed", "updatedAt": days_ago(1) };
    let completed = world.escrow_with(doc! {}, done).await;
    let on_its_way = world.escrow().await;
    let paid = world
        .escrow_with(
            doc! { "lockStatus": "released" },
            doc! { "status": "completed" },
        )
        .await;
    let app = world.app().await;

    assert_eq!(
        app.listed("awaitingRelease=true").await,
        [completed.to_string(), proved.to_string()]
    );
    assert_eq!(
        app.listed("awaitingRelease=false").await,
        [paid.to_string(), on_its_way.to_string()]
    );
    eventually("the gauge shows four days", async || {
        let seconds = app.metric("escrow_awaiting_release_oldest_seconds").await;
        (seconds / 86_400.0).round() == 4.0
    })
    .await;
}

#[tokio::test]
async fn every_name_of_an_escrow_leads_to_its_whole_trail() {
    let world = World::new().await;
    let app = world.app().await;
    let escrow = world
        .escrow_with(doc! { "formerContractId": "COLD" }, doc! {})
        .await;
    let other = world.escrow().await;

    let stranger = app.acting_as("stranger", "user");
    let again = funding(json!({ "deliveryId": escrow.delivery.to_hex() }));
    stranger.release(&other.contract, "other").await.is(403);
    stranger.release(&escrow.contract, "present").await.is(403);
    stranger.release("COLD", "former").await.is(403);
    stranger.post("fund", &again).await.is(403);
    app.release(&escrow, "paid").await.is(200);
    eventually("every attempt is stored", async || {
        world.all("escrow_audit", doc! {}).await.len() == 5
    })
    .await;

    let all = data(&app, "audit").await["entries"].clone();
    let trail = json!(all.as_array().unwrap()[..4]);
    for name in [
        format!("escrowId={escrow}"),
        format!("escrowId={}", escrow.contract),
        format!("deliveryId={}", escrow.delivery),
        "escrowId=COLD".to_owned(),
    ] {
        let page = data(&app, &format!("audit?{name}")).await;
        assert_eq!(page["entries"], trail, "{name}");
    }

    let by_hash = format!("audit?escrowId={escrow}&transactionHash=former");
    assert_eq!(data(&app, &by_hash).await["entries"], json!([trail[2]]));
}

#[tokio::test]
async fn a_new_expiry_revives_an_expired_escrow_under_proof_and_can_be_undone() {
    let world = World::new().await;
    let node = Node::start().await;
    let app = node.app(&world, &[]).await;
    let backend = Backend {
        generation: "newest",
        world: &world,
    };
    let delivery = ObjectId::new();
    let asset = json!({ "code": "USDC", "issuer": address("usdcIssuer") });
    let terms = json!({ "driverId": "dan", "escrowAsset": asset });
    backend.does("createDelivery", delivery, terms).await;
    node.execute(&recorded("fund-1"));
    let report = funding_of(&recorded("fund-1"), 1, "100", delivery);
    let funded = app.post("fund", &report).await.is(201).escrow().clone();
    let id = funded["_id"].as_str().unwrap();
    backend.does("expire", delivery, "").await;
    let delivery_status = async || world.stored("deliveries", delivery).await["status"].clone();

    let past = json!({ "expiresAt": "2020-01-01T00:00:00Z" });
    app.correct(id, past).await.is(400).mentions("future");

    let later = "2099-01-01T00:00:00.000Z";
    let request = app.correction(id, json!({ "expiresAt": later })).await;
    let extended = app.post("correct", &request).await.is(200).escrow().clone();
    assert_eq!(extended["lockStatus"], "locked");
    assert_eq!(extended["expiresAt"], later);
    assert_eq!(delivery_status().await, Bson::from("assigned"));
    app.post("correct", &request).await.replays();
    backend.does("read", delivery, "").await;

    let undone = app.correct(id, json!({ "undo": true })).await;
    assert_eq!(undone.is(200).escrow()["lockStatus"], "expired");
    assert_eq!(undone.escrow()["expiresAt"], funded["expiresAt"]);
    assert_eq!(delivery_status().await, Bson::from("cancelled"));
}

#[tokio::test]
async fn a_period_keeps_its_zone_which_changes_no_file() {
    let world = World::new().await;
    let app = world.app().await;
    world.escrow().await;
    let close = async |zone: Value| {
        let body = json!({ "to": "2026-02-01", "zone": zone });
        app.admin_post("periods", &body).await
    };

    close(json!("Mars/Olympus")).await.is(400).mentions("zone");
    let period = close(json!("africa/lagos")).await.is(201).body["data"]["period"].clone();
    assert_eq!(period["zone"], "Africa/Lagos");
    assert_eq!(data(&app, "periods").await["periods"][0], period);
    close(json!("Africa/Lagos")).await.replays();
    close(json!("Europe/Paris"))
        .await
        .fails(409, "period_closed");

    let file = statements::period_file(&app, &period).await;
    assert!(!file.contains("Lagos"), "{file}");
}

#[tokio::test]
async fn a_date_ends_a_period_at_midnight_in_its_zone_and_a_time_needs_no_zone() {
    let world = World::new().await;
    let app = world.app().await;

    for (to, zone, end) in [
        ("2026-02-01", json!("America/New_York"), "2026-02-01T05"),
        ("2026-07-01", json!("America/New_York"), "2026-07-01T04"),
        ("2026-02-01", json!(null), "2026-02-01T00"),
        ("2026-02-01T00:00:00Z", json!("Asia/Tokyo"), "2026-02-01T00"),
    ] {
        let body = json!({ "to": to, "zone": zone });
        let preview = app.admin_post("periods?dryRun=true", &body).await;

        let period = &preview.is(200).body["data"]["period"];
        assert_eq!(period["to"], format!("{end}:00:00.000Z"));
    }
}
