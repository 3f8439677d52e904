//! Recording a funding, and what a funding must meet.

use futures_util::future::join_all;
use mongodb::{IndexModel, options::IndexOptions};

use crate::support::{client::funding, *};

#[tokio::test]
async fn funding_locks_an_escrow_and_a_repeat_changes_nothing() {
    for world in World::both().await {
        let (app, delivery) = (world.app().await, ObjectId::new());
        world
            .insert("deliveries", doc! { "_id": delivery, "status": "pending" })
            .await;
        let mut body = funding(json!({
            "deliveryId": delivery.to_hex(), "amount": 12.5, "fundedBy": "GPAYER", "ledger": 7, "onChainId": 3, "createDelivery": null,
        }));

        let first = app.post("fund", &body).await;

        let stored = world.all("escrows", doc! {}).await.remove(0);
        let now = &stored["createdAt"];
        let expected = doc! {
            "_id": &stored["_id"], "delivery": delivery, "contractId": body["contractId"].as_str(), "onChainId": 3,
            "amount": 12.5, "asset": "XLM", "fundedBy": "GPAYER", "lockStatus": "locked",
            "transactions": [{ "hash": body["transactionHash"].as_str(), "type": "fund", "ledger": 7, "recordedAt": now }],
            "status": "locked", "syncedStatus": "locked", "assetCode": "XLM", "payerAddress": "GPAYER",
            "lockTransactionHash": body["transactionHash"].as_str(),
            "expiresAt": now.as_datetime().unwrap().saturating_add_millis(86_400_000),
            "__v": 0, "lockedAt": now, "createdAt": now, "updatedAt": now,
        };
        assert_eq!(stored, expected);
        assert!(now.as_datetime().is_some());
        assert_eq!(
            world.stored("deliveries", delivery).await["status"],
            "funded".into()
        );
        assert_eq!(
            app.post("fund", &body).await.replays().text,
            first.is(201).text
        );

        body["amount"] = json!(13);
        app.post("fund", &body)
            .await
            .fails(409, "hash_reused")
            .mentions("another amount");
        body["transactionHash"] = json!("another");
        app.post("fund", &body)
            .await
            .fails(409, "invalid_state")
            .says("Escrow cannot be funded from status: locked");
        assert_eq!(world.all("escrows", doc! {}).await, [stored]);
    }
}

#[tokio::test]
async fn an_unknown_delivery_is_created_only_when_asked() {
    for world in World::both().await {
        let (app, delivery, recipient) = (world.app().await, ObjectId::new(), ObjectId::new());
        let mut body = funding(json!({ "deliveryId": delivery.to_hex(), "createDelivery": null }));
        app.post("fund", &body)
            .await
            .fails(404, "delivery_not_found");

        body["createDelivery"] =
            json!({ "userId": "$user", "driverId": "driver", "recipient": recipient.to_hex() });
        app.post("fund", &body).await.is(201);

        let wanted = doc! { "_id": delivery, "status": "funded", "userId": "$user", "driverId": "driver", "recipient": recipient };
        assert_eq!(world.all("deliveries", wanted).await.len(), 1);
    }
}

#[tokio::test]
async fn a_pending_escrow_is_locked_in_its_own_layout() {
    for world in World::both().await {
        let (app, gone) = (world.app().await, Bson::Undefined);
        let pending = doc! {
            "status": "pending", "lockStatus": &gone, "transactions": &gone, "asset": &gone, "assetCode": "USDC", "lockTransactionHash": "awaited",
        };
        let escrow = world
            .escrow_with(pending, doc! { "status": "assigned" })
            .await;
        let body = funding(
            json!({ "deliveryId": escrow.delivery.to_hex(), "transactionHash": "awaited", "amount": 5, "fundedBy": "GP" }),
        );

        let reply = app.post("fund", &body).await;

        assert_eq!(reply.is(201).escrow(), app.read(&escrow).await.escrow());
        let locked = doc! {
            "_id": escrow.id, "status": "locked", "amount": 5, "assetCode": "XLM", "payerAddress": "GP", "lockTransactionHash": "awaited",
            "lockStatus": { "$exists": false }, "asset": { "$exists": false },
        };
        assert_eq!(world.all("escrows", locked).await.len(), 1);
        assert_eq!(
            world.stored("deliveries", escrow.delivery).await["status"],
            "assigned".into()
        );
    }
}

#[tokio::test]
async fn simultaneous_fundings_without_any_lock_make_one_escrow() {
    for mut world in World::both().await {
        world.redis.process.kill();
        let lenient = [("APP_ENV", "development")];
        let apps = [
            world.app_with(&lenient).await,
            world.app_with(&lenient).await,
        ];
        let delivery = ObjectId::new().to_hex();
        let bodies: Vec<Value> = (0..30)
            .map(|_| funding(json!({ "deliveryId": delivery })))
            .collect();

        let replies = join_all(
            bodies
                .iter()
                .zip(apps.iter().cycle())
                .map(|(body, app)| app.post("fund", body)),
        )
        .await;

        assert_eq!(
            replies.iter().filter(|reply| reply.status == 201).count(),
            1
        );
        assert_eq!(
            replies
                .iter()
                .filter(|reply| reply.code() == "invalid_state")
                .count(),
            29
        );
        assert_eq!(world.all("escrows", doc! {}).await.len(), 1);
        // The losers' hashes are free again.
        assert_eq!(
            world
                .all("escrow_audit", doc! { "_id": { "$type": "string" } })
                .await
                .len(),
            1
        );
    }
}

#[tokio::test]
async fn an_amount_is_never_rounded() {
    let world = World::new().await;
    let app = world.app().await;
    let with_amount = |digits: &str| {
        funding(json!({ "amount": "?" }))
            .to_string()
            .replace("\"?\"", digits)
    };
    let exact = [
        ("0.0000001", "0.0000001"),
        ("1000.0", "1000"),
        ("1e3", "1000"),
        ("\" 0.10 \"", "0.1"),
        ("922337203685.4775807", "922337203685.4775807"),
        ("9007199254740993", "9007199254740993"),
        (
            "999999999999999999999999999.9999999",
            "999999999999999999999999999.9999999",
        ),
    ];
    for (sent, shown) in exact {
        let funded = app.post_text("fund", with_amount(sent)).await;
        let read_back = app
            .read(funded.is(201).escrow()["_id"].as_str().unwrap())
            .await;
        assert!(
            read_back.text.contains(&format!("\"amount\":{shown},")),
            "{}",
            read_back.text
        );
    }
    for sent in [
        "0",
        "-1",
        "0.00000001",
        "1e27",
        "1e999999999",
        "\"1,5\"",
        "\"1_0\"",
        "\"NaN\"",
        "true",
        "null",
    ] {
        app.post_text("fund", with_amount(sent))
            .await
            .fails(400, "invalid_request")
            .mentions("amount");
    }
}

#[tokio::test]
async fn a_bad_funding_names_its_field() {
    let world = World::new().await;
    let app = world.app().await;
    let cases = [
        ("deliveryId", json!("x")),
        ("contractId", json!("GABC")),
        ("contractId", json!("C07f1f77bcf86cd799439011")),
        ("asset", json!("")),
        ("fundedBy", json!(7)),
        ("onChainId", json!(-1)),
        ("createDelivery", json!(true)),
        ("createDelivery", json!({ "recipient": "x" })),
    ];
    for (field, value) in cases {
        app.post("fund", &funding(json!({ field: value })))
            .await
            .fails(400, "invalid_request")
            .mentions(field);
    }
    assert_eq!(world.all("escrows", doc! {}).await, []);
}

#[tokio::test]
async fn a_unique_index_on_the_contract_is_a_conflict_that_frees_the_hash() {
    for world in World::both().await {
        let unique = IndexModel::builder()
            .keys(doc! { "contractId": 1 })
            .options(IndexOptions::builder().unique(true).build());
        world
            .collection("escrows")
            .create_index(unique.build())
            .await
            .unwrap();
        let (app, taken) = (world.app().await, world.escrow().await);

        let body = funding(json!({ "contractId": taken.contract, "transactionHash": "hash" }));
        app.post("fund", &body).await.fails(409, "contract_in_use");

        assert_eq!(world.all("deliveries", doc! {}).await.len(), 1);
        app.post("fund", &funding(json!({ "transactionHash": "hash" })))
            .await
            .is(201);
    }
}

#[tokio::test]
async fn a_funding_that_a_pending_escrow_already_lists_is_not_listed_twice() {
    for world in World::both().await {
        let app = world.app().await;
        let listed = [
            doc! { "hash": "dropped", "type": "fund" },
            doc! { "hash": "awaited", "type": "fund", "note": "kept" },
        ];
        let escrow = world
            .escrow_with(
                doc! { "lockStatus": "pending", "transactions": listed.to_vec() },
                doc! {},
            )
            .await;
        let body = funding(
            json!({ "deliveryId": escrow.delivery.to_hex(), "transactionHash": "awaited", "ledger": 7 }),
        );

        let reply = app.post("fund", &body).await;

        assert_eq!(reply.is(201).escrow(), app.read(&escrow).await.escrow());
        let once = doc! { "transactions": { "$size": 2 }, "transactions.1.ledger": 7, "transactions.1.note": "kept" };
        assert_eq!(world.all("escrows", once).await.len(), 1);
    }
}

#[tokio::test]
async fn a_funding_must_meet_the_deliverys_terms() {
    let world = World::new().await;
    let (app, delivery) = (world.app().await, ObjectId::new());
    let terms =
        doc! { "_id": delivery, "status": "pending", "escrowAmount": 100.0, "escrowAsset": "USDC" };
    world.insert("deliveries", terms).await;
    let fund = async |amount: &str, asset: &str| {
        let body = json!({ "deliveryId": delivery.to_hex(), "amount": amount, "asset": asset, "contractId": "C1", "transactionHash": "hash" });
        app.post("fund", &funding(body)).await
    };

    fund("0.0000001", "DOGE")
        .await
        .fails(409, "terms_mismatch")
        .mentions("escrowAmount is 100");
    fund("100.0000001", "USDC")
        .await
        .fails(409, "terms_mismatch");
    fund("100", "DOGE")
        .await
        .fails(409, "terms_mismatch")
        .mentions("escrowAsset is USDC");
    assert_eq!(world.all("escrows", doc! {}).await, []);

    fund("100.00", "usdc").await.is(201);
    fund("100", "Usdc").await.replays();
}

#[tokio::test]
async fn a_repeat_with_a_term_that_was_not_recorded_is_refused() {
    let world = World::new().await;
    let app = world.app().await;
    let first = client::funding(json!({ "fundedBy": "GFIRST", "ledger": 7 }));
    app.post("fund", &first).await.is(201);

    let others = [
        ("fundedBy", json!("GOTHER")),
        ("ledger", json!(8)),
        ("onChainId", json!(1)),
        ("assetIssuer", json!("GISSUER")),
    ];
    for (field, value) in others {
        let mut repeat = first.clone();
        repeat[field] = value;
        app.post("fund", &repeat)
            .await
            .fails(409, "hash_reused")
            .mentions(field);
    }

    let mut repeat = first.clone();
    repeat["fundedBy"] = json!("gfirst");
    repeat["ledger"] = Value::Null;
    app.post("fund", &repeat).await.replays();
}
