//! Releasing an escrow, and what stops a release.

use crate::support::*;

#[tokio::test]
async fn a_release_completes_the_delivery_and_a_repeat_changes_nothing() {
    for world in World::both().await {
        let (app, escrow) = (world.app().await, world.escrow().await);
        let body = json!({ "escrowId": escrow.to_string(), "transactionHash": "0xabc123", "ledger": 12345 });

        let first = app.post("release", &body).await;

        first.is(200).says("Escrow released successfully");
        let (then, now) = ("2024-01-15T10:30:00.000Z", &first.escrow()["releasedAt"]);
        let expected = json!({
            "_id": escrow.to_string(), "delivery": escrow.delivery.to_hex(), "contractId": escrow.contract,
            "amount": 1000, "amountText": "1000", "asset": "XLM", "lockStatus": "released", "lockedAt": then, "releasedAt": now,
            "transactions": [
                { "hash": escrow.funding_hash, "type": "fund", "recordedAt": then },
                { "hash": "0xabc123", "type": "release", "ledger": 12345, "recordedAt": now },
            ],
            "createdAt": then, "updatedAt": now,
        });
        assert_eq!(first.escrow(), &expected);
        assert_eq!(world.redis.lock_keys().await, [""; 0]);

        let stored = world.stored("escrows", escrow.id).await;
        assert_eq!(app.post("release", &body).await.replays().text, first.text);
        app.release(&escrow, "other")
            .await
            .fails(409, "already_released")
            .says("Escrow has already been released");
        assert_eq!(world.stored("escrows", escrow.id).await, stored);
        world.assert_released_once(&escrow).await;
        assert_eq!(world.redis.lock_keys().await, [""; 0]);
    }
}

#[tokio::test]
async fn the_three_reads_find_the_same_escrow() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);

    let by_id = app.read(&escrow).await;

    assert_eq!(by_id.is(200).escrow()["_id"], escrow.to_string());
    assert_eq!(
        &app.read(format!("delivery/{}", escrow.delivery)).await.body["data"],
        by_id.escrow()
    );
    assert_eq!(
        &app.read(format!("contract/{}", escrow.contract)).await.body["data"],
        by_id.escrow()
    );
    for unknown in [
        ObjectId::new().to_hex(),
        format!("delivery/{}", ObjectId::new()),
        "contract/CNONE".to_owned(),
    ] {
        app.read(unknown).await.fails(404, "escrow_not_found");
    }
    app.read("nonsense")
        .await
        .fails(400, "invalid_request")
        .says("Invalid escrowId format");
}

#[tokio::test]
async fn only_a_locked_escrow_is_released() {
    let world = World::new().await;
    let app = world.app().await;
    for state in [
        "pending", "refunded", "disputed", "expired", "resolved", "LOCKED", "on-hold",
    ] {
        let escrow = world
            .escrow_with(doc! { "lockStatus": state }, doc! {})
            .await;
        let reply = app.release(&escrow, "hash").await;
        reply
            .fails(409, "invalid_state")
            .says(&format!("Escrow cannot be released from status: {state}"));
    }
    app.release(ObjectId::new(), "hash")
        .await
        .fails(404, "escrow_not_found")
        .says("Escrow not found");
    app.release("CNONE", "hash")
        .await
        .fails(404, "escrow_not_found");
}

#[tokio::test]
async fn a_blocked_delivery_says_why_and_does_not_use_up_the_hash() {
    for world in World::both().await {
        let app = world.app().await;
        let dispute = async |status: &str, spell: fn(&str) -> String| {
            let escrow = world.escrow().await;
            world
                .insert(
                    "disputes",
                    doc! { "deliveryId": spell(&escrow.delivery.to_hex()), "status": status },
                )
                .await;
            escrow
        };
        let blocked = [
            (
                world
                    .escrow_with(doc! {}, doc! { "status": "cancelled" })
                    .await,
                "is cancelled",
            ),
            (
                world.escrow_with(doc! {}, doc! { "isDeleted": true }).await,
                "is deleted",
            ),
            (
                world
                    .escrow_with(doc! { "delivery": ObjectId::new() }, doc! {})
                    .await,
                "is missing",
            ),
            (dispute("open", str::to_lowercase).await, "open dispute"),
            (
                dispute("under_review", str::to_uppercase).await,
                "open dispute",
            ),
        ];
        for (escrow, why) in blocked {
            app.release(&escrow, "hash")
                .await
                .fails(409, "delivery_blocked")
                .mentions(why);
            assert_eq!(world.outcome(&escrow).await.0, "locked");
        }
        app.release(dispute("resolved", str::to_lowercase).await, "hash")
            .await
            .is(200);
    }
}

#[tokio::test]
async fn an_escrow_that_names_no_delivery_is_released_on_its_own() {
    for world in World::both().await {
        let app = world
            .app_with(&[("REQUIRE_PROOF_OF_DELIVERY", "true")])
            .await;
        for absent in [Bson::Undefined, Bson::Null] {
            let escrow = world
                .escrow_with(doc! { "delivery": absent }, doc! {})
                .await;
            app.release(&escrow, &new_hash()).await.is(200);
            assert_eq!(
                world.outcome(&escrow).await,
                ("released".into(), "in_progress".into(), 1, 1)
            );
        }
    }
}

#[tokio::test]
async fn proof_of_delivery_can_be_required() {
    let world = World::new().await;
    let app = world
        .app_with(&[("REQUIRE_PROOF_OF_DELIVERY", " True ")])
        .await;
    for nothing in [
        Bson::Undefined,
        Bson::Null,
        "".into(),
        doc! {}.into(),
        doc! { "photos": [], "_id": 1 }.into(),
    ] {
        let escrow = world
            .escrow_with(doc! {}, doc! { "proofOfDelivery": nothing })
            .await;
        app.release(&escrow, "hash")
            .await
            .fails(422, "proof_required");
    }
    let proven = world
        .escrow_with(
            doc! {},
            doc! { "proofOfDelivery": { "imageUrl": "photo.jpg" } },
        )
        .await;
    app.release(&proven, "hash").await.is(200);
}

#[tokio::test]
async fn a_contract_id_that_matches_several_escrows_releases_none() {
    let world = World::new().await;
    let app = world.app().await;
    let first = world.escrow().await;
    let second = world
        .escrow_with(doc! { "contractId": &first.contract }, doc! {})
        .await;

    app.release(&first.contract, "hash")
        .await
        .fails(409, "ambiguous_contract");
    app.read(format!("contract/{}", first.contract))
        .await
        .fails(409, "ambiguous_contract");

    world.assert_untouched(&first).await;
    world.assert_untouched(&second).await;
}

#[tokio::test]
async fn a_hash_has_one_use_however_it_is_spelled() {
    for world in World::both().await {
        let (app, [first, second]) = (
            world.app().await,
            [world.escrow().await, world.escrow().await],
        );
        let digits = format!("abcdef{}", &new_hash()[6..]);
        let mixed = format!("0xAbCdEf{}", &digits[6..]);

        app.release(&first, &first.funding_hash)
            .await
            .fails(409, "hash_reused");
        app.release(&first, &format!("0x{}", second.funding_hash.to_uppercase()))
            .await
            .fails(409, "hash_reused");
        assert_eq!(
            app.release(&first, &mixed).await.is(200).escrow()["transactions"][1]["hash"],
            mixed
        );

        for spelling in [
            &digits,
            &digits.to_uppercase(),
            &format!("0X{digits}"),
            &mixed,
        ] {
            app.release(&first, spelling).await.replays();
            app.release(&second, spelling)
                .await
                .fails(409, "hash_reused");
        }
        world.assert_untouched(&second).await;
    }
}

#[tokio::test]
async fn a_hash_that_looks_like_a_query_is_stored_as_text() {
    for world in World::both().await {
        let app = world.app().await;
        for hash in [
            "$amount",
            "$$NOW",
            r#"{"$ne":null}"#,
            "a.b",
            "Tx_Hash",
            "tx_hash",
            &"x".repeat(256),
        ] {
            let escrow = world.escrow().await;
            app.release(&escrow, hash).await.is(200);
            let stored = world.stored("escrows", escrow.id).await;
            assert_eq!(
                stored["transactions"].as_array().unwrap()[1]
                    .as_document()
                    .unwrap()["hash"],
                hash.into()
            );
        }
    }
}

#[tokio::test]
async fn bad_input_names_its_field_and_changes_nothing() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    let id = escrow.to_string();
    let ledger = |value: Value| json!({ "escrowId": id, "transactionHash": "h", "ledger": value });
    let mut cases = vec![
        (json!({}), "escrowId is required"),
        (
            json!({ "escrowId": " ", "transactionHash": "h" }),
            "escrowId is required",
        ),
        (
            json!({ "escrowId": id, "transactionHash": null }),
            "transactionHash is required",
        ),
        (
            json!({ "escrowId": "abc", "transactionHash": "h" }),
            "Invalid escrowId format",
        ),
        (
            json!({ "escrowId": { "$ne": null }, "transactionHash": "h" }),
            "Invalid escrowId format",
        ),
        (
            json!([id, "h", 1]),
            "The request body must be a JSON object",
        ),
    ];
    let not_ledgers = [
        json!(-1),
        json!(1.5),
        json!(4_294_967_296_u64),
        json!("1,000"),
        json!(true),
        json!([1]),
    ];
    cases.extend(not_ledgers.map(|value| {
        (
            ledger(value),
            "ledger must be a non-negative integer, at most 4294967295",
        )
    }));
    for (body, message) in cases {
        app.post("release", &body)
            .await
            .fails(400, "invalid_request")
            .says(message);
    }
    for hash in ["two words", "naïve", &"x".repeat(257)] {
        app.release(&escrow, hash)
            .await
            .fails(400, "invalid_request")
            .mentions("transactionHash");
    }
    let twice = format!(r#"{{"escrowId":"{id}","escrowId":"COTHER","transactionHash":"h"}}"#);
    app.post_text("release", twice)
        .await
        .fails(400, "invalid_request")
        .mentions("duplicate field `escrowId`");
    world.assert_untouched(&escrow).await;
}

#[tokio::test]
async fn a_body_as_people_save_it_means_the_same_as_a_clean_one() {
    let world = World::new().await;
    let app = world.app().await;
    let utf8: fn(String) -> Vec<u8> = String::into_bytes;
    let with_mark: fn(String) -> Vec<u8> = |text| format!("\u{feff}{text}").into_bytes();
    let utf16: fn(String) -> Vec<u8> = |text| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    for (ledger, encode) in [
        ("12345.0", utf8),
        ("\"12345\"", with_mark),
        ("\" 12345 \"", utf16),
        ("1.2345e4", utf8),
    ] {
        let (id, hash) = (world.escrow().await.to_string().to_uppercase(), new_hash());
        let body = format!(
            "{{\r\n \"escrowId\": \" {id} \",\r\n \"transactionHash\": \"{hash}\\n\", \"ledger\": {ledger}, \"x\": 1}}\r\n"
        );
        let request = app
            .change("release")
            .header("content-type", "Application/JSON; charset=UTF-8")
            .body(encode(body));

        let reply = Reply::to(request).await.unwrap();

        let recorded = &reply.is(200).escrow()["transactions"][1];
        assert_eq!(
            (&recorded["hash"], &recorded["ledger"]),
            (&json!(hash), &json!(12345))
        );
    }
}

#[tokio::test]
async fn an_open_dispute_blocks_however_it_spells_its_delivery() {
    let world = World::new().await;
    let app = world.app().await;
    let spellings: [fn(ObjectId) -> Bson; 3] = [
        Bson::from,
        |id| id.to_hex().into(),
        |id| id.to_hex().to_uppercase().into(),
    ];
    for spell in spellings {
        let escrow = world.escrow().await;
        world
            .insert(
                "disputes",
                doc! { "deliveryId": spell(escrow.delivery), "status": "open" },
            )
            .await;

        app.release(&escrow, "hash")
            .await
            .fails(409, "delivery_blocked")
            .mentions("open dispute");
    }
}

#[tokio::test]
async fn a_release_by_contract_id_still_replays_once_the_contract_is_shared() {
    let world = World::new().await;
    let app = world.app_with(&[("TRUST_CUSTOMER_REPORTS", "true")]).await;
    let first = world
        .escrow_with(doc! {}, doc! { "userId": "customer" })
        .await;
    app.release(&first.contract, "hash").await.is(200);
    let sharing = async |delivery| {
        world
            .escrow_with(doc! { "contractId": &first.contract }, delivery)
            .await
    };
    for _ in 0..60 {
        sharing(doc! {}).await;
    }
    let latecomer = ObjectId::new();
    sharing(doc! { "sender": latecomer }).await;

    for caller in [&*app, &app.acting_as("customer", "user")] {
        assert_eq!(
            caller
                .release(&first.contract, "hash")
                .await
                .replays()
                .escrow()["_id"],
            first.to_string()
        );
        caller
            .release(&first.contract, &first.funding_hash)
            .await
            .fails(409, "ambiguous_contract");
    }
    app.acting_as(latecomer, "user")
        .release(&first.contract, "other")
        .await
        .fails(409, "ambiguous_contract");
    app.acting_as(latecomer, "user")
        .release(&first.contract, "hash")
        .await
        .fails(409, "ambiguous_contract");
    app.acting_as("stranger", "user")
        .read(&first.contract)
        .await
        .fails(403, "forbidden");
}

#[tokio::test]
async fn staff_are_told_which_escrow_has_a_reused_hash() {
    let world = World::new().await;
    let (app, owner) = (
        world.app_with(&[("TRUST_CUSTOMER_REPORTS", "true")]).await,
        world.escrow().await,
    );
    let escrow = world
        .escrow_with(doc! {}, doc! { "userId": "customer" })
        .await;
    // In mixed letter case, only the idempotency key finds it.
    app.release(&owner, &"aB".repeat(32)).await.is(200);

    for hash in [&owner.funding_hash, &"ab".repeat(32)] {
        app.release(&escrow, hash)
            .await
            .fails(409, "hash_reused")
            .mentions(&owner.to_string());
        let reply = app
            .acting_as("customer", "user")
            .release(&escrow, hash)
            .await;
        assert!(
            !reply
                .fails(409, "hash_reused")
                .text
                .contains(&owner.to_string())
        );
    }
}

#[tokio::test]
async fn a_hash_that_the_backend_stored_with_0x_is_found() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);

    for (field, prefix) in [
        ("lockTransactionHash", "0x"),
        ("refundTransactionHash", "0X"),
    ] {
        let hash = format!("f{}", &new_hash()[1..]);
        world
            .escrow_with(
                doc! { field: format!("{prefix}{}", hash.to_uppercase()) },
                doc! {},
            )
            .await;
        app.release(&escrow, &hash).await.fails(409, "hash_reused");
    }

    app.release(&escrow, &new_hash()).await.is(200);
}

#[tokio::test]
async fn a_validators_rejection_does_not_invite_a_retry() {
    for world in World::both().await {
        let (app, escrow) = (world.app().await, world.escrow().await);
        world
            .db
            .run_command(doc! { "collMod": "escrows", "validator": { "lockStatus": "locked" } })
            .await
            .unwrap();

        let reply = app.release(&escrow, "hash").await;

        assert_eq!(
            reply
                .fails(500, "database_unavailable")
                .mentions("rejects")
                .header("retry-after"),
            None
        );
    }
}
