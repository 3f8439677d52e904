//! What an operator reads before deciding: closed discrepancies, a delivery, the contract's record,
//! refused attempts, and a period's late items and reversals.

use crate::support::{client::funding, statements::*, stellar::*, *};

async fn data(client: &Client, path: &str) -> Value {
    client
        .get(&format!("/api/v1/admin/{path}"))
        .await
        .is(200)
        .body["data"]
        .clone()
}

/// These fields of each item.
fn fields(items: &Value, names: &[&str]) -> Value {
    let of = |item: &Value| -> Value { names.iter().map(|name| item[*name].clone()).collect() };
    items.as_array().unwrap().iter().map(of).collect()
}

fn record_path(number: u64) -> String {
    format!(
        "/api/v1/admin/contracts/{}/escrows/{number}",
        address("escrowContract")
    )
}

#[tokio::test]
async fn only_admin_and_finance_may_read_these_and_a_bad_request_is_refused() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (escrow, delivery) = node.fund(&app, 1).await;

    for path in [
        "/api/v1/admin/discrepancies?state=acknowledged".to_owned(),
        format!("/api/v1/admin/deliveries/{delivery}"),
        record_path(1),
        format!("/api/v1/admin/audit?deliveryId={delivery}"),
        "/api/v1/admin/statement/exceptions".to_owned(),
    ] {
        for role in ["admin", "finance"] {
            app.acting_as("someone", role).get(&path).await.is(200);
        }
        for role in ["service", "user", "driver"] {
            app.acting_as("customer", role)
                .get(&path)
                .await
                .fails(403, "forbidden");
        }
        app.with_token(None)
            .get(&path)
            .await
            .fails(401, "unauthenticated");
    }
    for path in [
        "discrepancies?state=closed".to_owned(),
        "deliveries/first".to_owned(),
        format!("deliveries/{delivery}?fields=all"),
        format!("contracts/{}/escrows/-1", address("escrowContract")),
        format!(
            "contracts/{}/escrows/18446744073709551616",
            address("escrowContract")
        ),
        "audit?deliveryId=first".to_owned(),
        format!("audit?deliveryId={delivery}&escrowId={escrow}"),
        "statement/exceptions?from=October".to_owned(),
        "statement/exceptions?groupBy=driver".to_owned(),
    ] {
        app.get(&format!("/api/v1/admin/{path}"))
            .await
            .fails(400, "invalid_request");
    }
}

#[tokio::test]
async fn acknowledged_discrepancies_are_paged_newest_first_and_say_whether_their_cause_still_holds()
{
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    for name in ["fund-1", "fund-2", "fund-3"] {
        node.publish(&recorded(name));
        node.followed(&world).await;
    }
    let open = data(&app, "discrepancies").await["entries"].clone();
    assert_eq!(
        fields(&open, &["onChainId", "isOutstanding"]),
        json!([[3, true], [2, true], [1, true]])
    );
    assert_eq!(
        data(&app, "discrepancies?state=acknowledged").await["entries"],
        json!([])
    );

    for entry in [&open[1], &open[2]] {
        let path = format!(
            "discrepancies/{}/acknowledge",
            entry["id"].as_str().unwrap()
        );
        app.admin_post(&path, &json!({ "note": "A test" }))
            .await
            .is(200);
    }

    assert_eq!(
        data(&app, "discrepancies?state=open").await["entries"],
        json!([open[0]])
    );
    let first = data(&app, "discrepancies?state=acknowledged&limit=1").await;
    let cursor = first["nextCursor"].as_str().unwrap();
    let last = data(
        &app,
        &format!("discrepancies?state=acknowledged&limit=1&cursor={cursor}"),
    )
    .await;
    assert_eq!(
        fields(&first["entries"], &["onChainId", "isOutstanding"]),
        json!([[2, true]])
    );
    assert_eq!(
        fields(&last["entries"], &["onChainId", "isOutstanding"]),
        json!([[1, true]])
    );
    assert_eq!(last["nextCursor"], Value::Null);
    let acknowledged = &last["entries"][0]["acknowledged"];
    assert_eq!(
        json!([acknowledged["by"], acknowledged["note"]]),
        json!(["operator", "A test"])
    );
    bson::DateTime::parse_rfc3339_str(acknowledged["at"].as_str().unwrap()).unwrap();

    node.fund(&app, 1).await;
    node.fund(&app, 3).await;

    // The third closes by itself, so it is in neither list.
    app.discrepancies_become(&[]).await;
    eventually("only the second is outstanding", async || {
        let page = data(&app, "discrepancies?state=acknowledged").await;
        fields(&page["entries"], &["onChainId", "isOutstanding"]) == json!([[2, true], [1, null]])
    })
    .await;
}

#[tokio::test]
async fn an_acknowledged_second_payment_still_names_its_delivery() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (_, delivery) = node.fund(&app, 1).await;
    let second = recorded("fund-1").for_number(21);
    node.publish(&second);
    app.discrepancies_become(&["unrecorded_funding 21"]).await;
    app.post("fund", &funding_of(&second, 21, "100", delivery))
        .await
        .fails(409, "invalid_state");
    let open = data(&app, "discrepancies").await;

    let path = format!(
        "discrepancies/{}/acknowledge",
        open["entries"][0]["id"].as_str().unwrap()
    );
    app.admin_post(&path, &json!({ "note": "Paid twice" }))
        .await
        .is(200);

    let page = data(&app, "discrepancies?state=acknowledged").await;
    assert_eq!(
        fields(&page["entries"], &["deliveryId", "isOutstanding"]),
        json!([[delivery.to_hex(), true]])
    );
}

#[tokio::test]
async fn a_delivery_is_read_with_its_people_and_terms_and_nothing_else() {
    let world = World::new().await;
    let app = world.app().await;
    let whole = doc! {
        "status": "delivered", "isDeleted": true, "userId": "shop", "recipient": "bob", "driverId": "ann",
        "trackingNumber": "T-1", "proofOfDelivery": { "photos": ["door.jpg"] }, "escrowAmount": 12.5,
        "escrowAsset": { "code": "USDC", "issuer": address("usdcIssuer") }, "fundBy": on("10-06"),
        "dropoffAddress": "Private",
    };
    let shown = json!({
        "status": "delivered", "isDeleted": true, "customers": ["shop", "bob"], "drivers": ["ann"],
        "trackingNumber": "T-1", "hasProofOfDelivery": true, "escrowAmount": "12.5",
        "escrowAsset": format!("USDC:{}", address("usdcIssuer")), "fundBy": "2025-10-06T00:00:00.000Z",
    });
    let bare = json!({
        "status": "pending", "isDeleted": false, "customers": [], "drivers": [], "hasProofOfDelivery": false,
    });
    let mut with_a_code = bare.clone();
    with_a_code["escrowAsset"] = json!("XLM");

    for (mut stored, mut expected) in [
        (whole, shown),
        (doc! { "escrowAsset": "XLM" }, with_a_code),
        (doc! { "proofOfDelivery": { "photos": [] } }, bare.clone()),
        (doc! { "escrowAmount": "many", "fundBy": "soon" }, bare),
    ] {
        let id = ObjectId::new();
        stored.insert("_id", id);
        world.insert("deliveries", stored).await;
        expected["id"] = json!(id.to_hex());

        assert_eq!(
            data(&app, &format!("deliveries/{id}")).await["delivery"],
            expected
        );
    }
    app.get(&format!("/api/v1/admin/deliveries/{}", ObjectId::new()))
        .await
        .fails(404, "delivery_not_found");
}

#[tokio::test]
async fn the_contracts_record_is_read_as_it_is_now_whatever_the_books_say() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    app.get(&record_path(1))
        .await
        .fails(404, "escrow_not_found");

    node.execute(&recorded("fund-1"));

    let locked = json!({
        "status": "Locked", "amountText": "100", "token": address("usdcToken"), "payer": address("sender"),
        "driver": address("driver"),
    });
    assert_eq!(
        app.get(&record_path(1)).await.is(200).body["data"]["record"],
        locked
    );
    node.execute(&recorded("release-1"));
    assert_eq!(
        app.get(&record_path(1)).await.is(200).body["data"]["record"]["status"],
        "Released"
    );
    for contract in [address("anotherContract"), "C-nonsense"] {
        app.get(&format!("/api/v1/admin/contracts/{contract}/escrows/1"))
            .await
            .fails(404, "escrow_not_found");
    }
    node.suffer(Some(Trouble::Answers(503, String::new())));
    app.get(&record_path(1))
        .await
        .fails(503, "chain_unavailable");
}

#[tokio::test]
async fn without_proof_there_is_no_record_on_chain() {
    let world = World::new().await;
    let app = world.app().await;

    app.get(&record_path(1))
        .await
        .fails(404, "escrow_not_found");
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

#[tokio::test]
async fn late_items_and_reversals_are_listed_as_in_the_file_before_and_after_their_period_is_closed()
 {
    let world = World::new().await;
    let app = world.app().await;
    let mistaken = paid(&world, 70, "ann", doc! {}).await;
    close(&app, "2025-11-01").await;
    let late = held(
        &world,
        200,
        "bob",
        doc! { "asset": "USDC", "assetIssuer": address("usdcIssuer") },
    )
    .await;
    app.correct(&mistaken, json!({ "lockStatus": "refunded" }))
        .await
        .is(200);

    for closes in [false, true] {
        if closes {
            close(&app, "2025-12-01").await;
        }
        let ids = columns(&file(&app, NOVEMBER).await, "id");
        let row = json!({
            "id": ids[0], "at": "2025-11-01T00:00:00.000Z", "movedAt": "2025-09-03T00:00:00.000Z", "kind": "funded",
            "amountText": "200", "asset": "USDC", "assetIssuer": address("usdcIssuer"), "escrowId": late.to_string(),
            "trackingNumber": "T-200", "isLate": true, "isReversal": false,
        });
        assert_eq!(
            data(&app, &format!("statement/exceptions?{NOVEMBER}")).await,
            json!({ "count": 1, "rows": [row] })
        );
        let (funded, reversed) = (
            json!(["funded", "200", true, false]),
            json!(["released", "-70", false, true]),
        );
        for (query, expected) in [
            ("", json!([funded, reversed])),
            (OCTOBER, json!([])),
            ("from=2025-12-01", json!([reversed])),
            ("driverId=bob", json!([funded])),
            ("asset=xlm", json!([reversed])),
            ("userId=stall", json!([])),
        ] {
            let found = data(&app, &format!("statement/exceptions?{query}")).await;
            assert_eq!(
                fields(
                    &found["rows"],
                    &["kind", "amountText", "isLate", "isReversal"]
                ),
                expected,
                "{query}"
            );
            assert_eq!(
                found["count"],
                json!(expected.as_array().unwrap().len()),
                "{query}"
            );
        }
    }
}

#[tokio::test]
async fn deleting_an_escrow_with_closed_rows_shows_as_a_late_reversal() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, held(&world, 100, "ann", doc! {}).await);
    close(&app, "2025-11-01").await;

    world
        .collection("escrows")
        .delete_one(doc! { "_id": escrow.id })
        .await
        .unwrap();

    let found = data(&app, "statement/exceptions").await;
    assert_eq!(
        fields(
            &found["rows"],
            &["kind", "amountText", "isLate", "isReversal"]
        ),
        json!([["funded", "-100", true, true]])
    );
    assert_eq!(found["rows"][0].get("assetIssuer"), None);
}

#[tokio::test]
async fn all_exceptions_are_counted_and_the_first_two_hundred_are_listed() {
    let world = World::new().await;
    let app = world.app().await;
    close(&app, "2025-11-01").await;
    let escrows = (1..=205).map(|amount: i64| {
        doc! { "delivery": ObjectId::new(), "amount": amount, "asset": "XLM", "lockStatus": "locked", "lockedAt": on("09-03") }
    });
    world
        .collection("escrows")
        .insert_many(escrows)
        .await
        .unwrap();

    let found = data(&app, "statement/exceptions").await;

    let ids = columns(&file(&app, "").await, "id");
    let first: Value = ids[..200].iter().map(|id| json!([id])).collect();
    assert_eq!(found["count"], 205);
    assert_eq!(fields(&found["rows"], &["id"]), first);
}
