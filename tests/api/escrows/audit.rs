//! The audit trail: what it records, and how it is searched.

use crate::support::{
    admin::{data, fields},
    client::funding,
    *,
};

const AUDIT: &str = "/api/v1/admin/audit";

#[tokio::test]
async fn every_attempt_is_recorded_and_only_successes_are_kept_forever() {
    for world in World::both().await {
        let (app, escrow) = (world.app().await, world.escrow().await);
        app.acting_as("stranger", "user")
            .release(&escrow, "hash")
            .await;
        let released = app.release(&escrow.contract, "hash").await;
        app.release(&escrow, "hash").await;
        app.refund(&escrow, "other").await;
        app.post("fund", &json!({})).await;
        let expiring = world.audit_entry(doc! { "action": "fund" }).await;

        let page = app.get(AUDIT).await.body["data"].take();

        let entries = page["entries"].as_array().unwrap();
        let summary: Value = entries
            .iter()
            .map(|it| {
                json!([
                    it["action"],
                    it["outcome"],
                    it["code"],
                    it["caller"]["userId"]
                ])
            })
            .collect();
        let newest_first = json!([
            ["fund", "refused", "invalid_request", "operator"],
            ["refund", "refused", "already_released", "operator"],
            ["release", "replayed", null, "operator"],
            ["release", "success", null, "operator"],
            ["release", "refused", "forbidden", "stranger"],
        ]);
        assert_eq!(summary, newest_first);
        let success = &entries[3];
        let expected = json!({
            "id": success["id"], "at": success["at"], "action": "release", "outcome": "success",
            "caller": { "userId": "operator", "role": "admin" }, "requestId": released.header("x-request-id"),
            "escrowId": escrow.to_string(), "amount": 1000, "amountText": "1000", "asset": "XLM", "transactionHash": "hash", "verified": false, "lockWaitMs": success["lockWaitMs"].as_u64().unwrap(),
        });
        assert_eq!(success, &expected);

        let millis = |field| expiring.get_datetime(field).unwrap().timestamp_millis();
        assert_eq!(millis("expiresAt") - millis("at"), 90 * 24 * 3600 * 1000);
        assert_eq!(
            world.all("escrow_audit", doc! { "expiresAt": null }).await,
            [world.audit_entry(doc! { "outcome": "success" }).await]
        );
        let indexes = world
            .db
            .run_command(doc! { "listIndexes": "escrow_audit" })
            .await
            .unwrap();
        assert!(
            indexes.to_string().contains(r#""expireAfterSeconds": 0"#),
            "{indexes}"
        );
    }
}

#[tokio::test]
async fn the_trail_is_filtered_and_paged() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    app.release(world.escrow().await, "elsewhere").await.is(200);
    for hash in ["0", "1", "2", "3", "4"] {
        app.release(&escrow, hash).await;
    }
    world.audit_entry(doc! { "transactionHash": "4" }).await;
    let pages = async |filter: &str| {
        let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page = app
                .get(&format!("{AUDIT}?{filter}&limit=2&cursor={after}"))
                .await
                .body["data"]
                .take();
            pages.push(
                page["entries"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["transactionHash"].as_str().unwrap())
                    .collect::<String>(),
            );
            cursor = page["nextCursor"].as_str().map(str::to_owned);
        }
        pages
    };

    assert_eq!(
        pages(&format!("escrowId={escrow}")).await,
        ["43", "21", "0"]
    );
    assert_eq!(
        pages(&format!("escrowId={}&outcome=Success", escrow.contract)).await,
        ["0"]
    );
    assert_eq!(pages("escrowId=&outcome=refused").await, ["43", "21"]);
    for bad in [
        "limit=0",
        "limit=501",
        "outcome=great",
        "cursor=x",
        "escrowId=x",
    ] {
        app.get(&format!("{AUDIT}?{bad}"))
            .await
            .fails(400, "invalid_request")
            .mentions(bad.split('=').next().unwrap());
    }
}

#[tokio::test]
async fn a_refusal_is_answered_while_its_entry_is_still_on_its_way() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;
    let write = proxy.trap("expiresAt", Effect::HoldRequest);

    app.release(ObjectId::new(), "hash")
        .await
        .fails(404, "escrow_not_found");

    write.sprung().await;
    assert_eq!(world.all("escrow_audit", doc! {}).await, []);
    drop(write);
    world.audit_entry(doc! { "code": "escrow_not_found" }).await;
}

#[tokio::test]
async fn a_change_whose_entry_cannot_be_stored_does_not_happen() {
    for world in World::both().await {
        let (app, escrow) = (world.app().await, world.escrow().await);
        world
            .db
            .run_command(
                doc! { "collMod": "escrow_audit", "validator": { "never": { "$exists": true } } },
            )
            .await
            .unwrap();

        app.release(&escrow, "hash")
            .await
            .fails(500, "database_unavailable");

        world.assert_untouched(&escrow).await;
    }
}

#[tokio::test]
async fn an_action_or_a_code_from_a_later_version_is_listed_as_it_is() {
    let world = World::new().await;
    let app = world.app().await;
    app.release(world.escrow().await, "hash").await.is(200);
    world
        .set(
            "escrow_audit",
            "hash",
            doc! { "action": "teleport", "code": "out_of_range", "novelty": 1 },
        )
        .await;

    let entry = app.get(AUDIT).await.is(200).body["data"]["entries"][0].clone();

    assert_eq!(
        [&entry["action"], &entry["code"]],
        ["teleport", "out_of_range"]
    );
}

#[tokio::test]
async fn a_filter_that_matches_nothing_reads_nothing() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, ObjectId::new());
    let entry =
        |outcome: &str| doc! { "id": ObjectId::new(), "escrowId": escrow, "outcome": outcome };
    let mut entries: Vec<Document> = (0..200).map(|_| entry("refused")).collect();
    entries.extend(
        (0..200)
            .map(|_| doc! { "id": ObjectId::new(), "outcome": "replayed", "lockEvent": "waited" }),
    );
    world
        .collection("escrow_audit")
        .insert_many(entries)
        .await
        .unwrap();
    world.db.run_command(doc! { "profile": 2 }).await.unwrap();

    let queries = [
        "audit?outcome=failed".to_owned(),
        format!("audit?escrowId={escrow}&outcome=success"),
        "locks/history?outcome=refused".to_owned(),
        format!("locks/history?escrowId={escrow}"),
    ];
    for query in &queries {
        assert_eq!(
            app.get(&format!("/api/v1/admin/{query}")).await.body["data"]["entries"],
            json!([])
        );
    }

    let frugal = doc! { "command.find": "escrow_audit", "keysExamined": { "$lt": 10 } };
    assert_eq!(
        world.all("system.profile", frugal).await.len(),
        queries.len()
    );
}

#[tokio::test]
async fn the_audit_trail_is_filtered_by_hash_and_time_and_says_why_it_refused() {
    let world = World::new().await;
    let (app, escrows, hash) = (world.app().await, world.escrows(2).await, new_hash());
    app.release(&escrows[0], &format!("0x{hash}")).await.is(200);
    app.release(&escrows[1], &hash.to_uppercase()).await.is(409);
    app.release(&escrows[1], "other").await.is(200);
    world.audit_entry(doc! { "code": "hash_reused" }).await;
    let entries = async |filter: &str| {
        app.get(&format!("/api/v1/admin/audit?{filter}")).await.body["data"]["entries"]
            .as_array()
            .unwrap()
            .clone()
    };

    let by_hash = entries(&format!("transactionHash={hash}")).await;

    assert_eq!(by_hash, entries("").await[1..]);
    assert!(
        by_hash[0]["detail"]
            .as_str()
            .unwrap()
            .contains("already funded or settled")
    );
    assert_eq!(
        entries(&format!("transactionHash={hash}&outcome=success")).await,
        by_hash[1..]
    );
    let refused_at = by_hash[0]["at"].as_str().unwrap();
    assert_eq!(
        [
            entries(&format!("from={refused_at}")).await.len(),
            entries(&format!("to={refused_at}")).await.len()
        ],
        [2, 1]
    );
}

#[tokio::test]
async fn a_refused_funding_is_found_by_its_delivery_and_stays_in_the_trail_of_the_escrow_that_follows()
 {
    let world = World::new().await;
    let app = world.app().await;
    let body = funding(json!({ "transactionHash": "good" }));
    let delivery = body["deliveryId"].as_str().unwrap();
    let no_delivery = funding(
        json!({ "deliveryId": delivery, "transactionHash": "early", "createDelivery": null }),
    );
    let bad_amount =
        funding(json!({ "deliveryId": delivery, "transactionHash": "bad", "amount": "many" }));
    app.post("fund", &funding(json!({}))).await.is(201);

    app.post("fund", &no_delivery)
        .await
        .fails(404, "delivery_not_found");
    app.post("fund", &bad_amount)
        .await
        .fails(400, "invalid_request");

    for hash in ["early", "bad"] {
        world.audit_entry(doc! { "transactionHash": hash }).await;
    }
    let by_delivery = format!("audit?deliveryId={delivery}");
    assert_eq!(
        fields(
            &data(&app, &by_delivery).await["entries"],
            &["code", "transactionHash"]
        ),
        json!([["invalid_request", "bad"], ["delivery_not_found", "early"]])
    );
    let escrow = app.post("fund", &body).await.is(201).escrow()["_id"]
        .as_str()
        .unwrap()
        .to_owned();
    world.audit_entry(doc! { "transactionHash": "good" }).await;
    let trail = data(&app, &format!("audit?escrowId={escrow}")).await;
    assert_eq!(
        fields(&trail["entries"], &["outcome"]),
        json!([["success"], ["refused"], ["refused"]])
    );
    assert_eq!(data(&app, &by_delivery).await, trail);
    assert_eq!(
        data(&app, &format!("audit?deliveryId={}", ObjectId::new())).await["entries"],
        json!([])
    );
}

#[tokio::test]
async fn a_request_with_a_bad_field_is_audited_under_as_much_as_can_be_read_of_it() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let id = escrow.to_string();

    for (body, named) in [
        (
            json!({ "escrowId": id, "transactionHash": "one", "ledger": "last" }),
            json!([id, null, "one"]),
        ),
        (
            json!({ "escrowId": id, "transactionHash": "a b" }),
            json!([id, null, null]),
        ),
        (
            json!({ "escrowId": "first", "transactionHash": "two" }),
            json!([null, null, "two"]),
        ),
        (
            json!({ "escrowId": "C-unknown" }),
            json!([null, "C-unknown", null]),
        ),
        (json!("text"), json!([null, null, null])),
    ] {
        let reply = app.post("release", &body).await;

        let request = reply
            .fails(400, "invalid_request")
            .header("x-request-id")
            .unwrap();
        world.audit_entry(doc! { "requestId": request }).await;
        let newest = data(&app, "audit?limit=1").await;
        assert_eq!(
            fields(
                &newest["entries"],
                &["escrowId", "contractId", "transactionHash"]
            )[0],
            named,
            "{body}"
        );
    }
}
