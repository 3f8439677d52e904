//! The call that `prepare` returns, where each of its terms comes from, and what refuses it.

use stellar_xdr::{MuxedAccount, MuxedAccountMed25519};

use crate::support::{orders::*, signing::*, stellar::*, *};

fn muxed(account: &str) -> String {
    let MuxedAccount::Ed25519(ed25519) = account.parse().unwrap() else {
        panic!("{account} is no account");
    };
    MuxedAccount::MuxedEd25519(MuxedAccountMed25519 { id: 7, ed25519 }).to_string()
}

#[tokio::test]
async fn the_call_has_every_argument_and_the_escrow_is_pending_on_the_same_terms() {
    for world in World::both().await {
        let (_node, app) = following(&world).await;
        let order = Order::new(&world, &app, "ann").await;

        let reply = order.prepare().await;

        let call = reply.is(201).call();
        let number = number_in(call);
        assert!(number < 1 << 53);
        let expected = json!({
            "contractId": address("escrowContract"),
            "networkPassphrase": RECORDING["networkPassphrase"],
            "function": "create_escrow",
            "arguments": {
                "sender": address("sender"),
                "recipient": address("sender"),
                "driver": address("driver"),
                "delivery_id": number.to_string(),
                "token": address("usdcToken"),
                "amount": "1000000000",
                "fleet_id": null,
            },
        });
        assert_eq!(*call, expected);

        let escrow = reply.escrow();
        for (field, value) in [
            ("lockStatus", json!("pending")),
            ("delivery", json!(order.delivery.to_hex())),
            ("contractId", json!(address("escrowContract"))),
            ("onChainId", json!(number)),
            ("amount", json!(100)),
            ("asset", json!("USDC")),
            ("assetIssuer", json!(address("usdcIssuer"))),
            ("fundedBy", json!(address("sender"))),
            ("transactions", json!([])),
            ("expiresAt", Value::Null),
        ] {
            assert_eq!(escrow[field], value, "{field}");
        }
        assert_eq!(order.escrow().await, *escrow);
        assert_eq!(order.delivery_status(&world).await, "pending");
    }
}

#[tokio::test]
async fn any_kind_of_wallet_can_pay_and_is_named_as_the_chain_knows_it() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let account = address("sender");
    let passkey_wallet = address("anotherContract");

    for (given, known) in [
        (account.to_owned(), account),
        (format!(" {} ", account.to_lowercase()), account),
        (muxed(account), account),
        (passkey_wallet.to_owned(), passkey_wallet),
        (passkey_wallet.to_lowercase(), passkey_wallet),
    ] {
        let order = Order::new(&world, &app, "ann").await;

        let reply = order
            .prepare_with(json!({ "payer": given, "recipient": given }))
            .await;

        let arguments = &reply.is(201).call()["arguments"];
        assert_eq!([&arguments["sender"], &arguments["recipient"]], [known; 2]);
        node.publish(&signed(reply.call()));
        order.becomes_funded(&world).await;
        assert_eq!(order.escrow().await["fundedBy"], known);
    }
    assert_eq!(app.discrepancies().await, [""; 0]);
}

#[tokio::test]
async fn a_field_that_is_missing_or_is_no_address_is_named() {
    let world = World::new().await;
    let (_node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let bad_checksum = format!("{}A", &address("sender")[..55]);

    for (field, value) in [
        ("deliveryId", Value::Null),
        ("deliveryId", json!("abc")),
        ("payer", Value::Null),
        ("payer", json!("")),
        ("payer", json!("GPAYER")),
        ("payer", json!(bad_checksum)),
        ("payer", json!(7)),
        ("recipient", json!("ann")),
        ("dryRun", json!(true)),
    ] {
        let reply = order.prepare_with(json!({ field: value })).await;
        reply.fails(400, "invalid_request").mentions(field);
    }
    assert_eq!(order.escrows(&world).await, []);
}

#[tokio::test]
async fn the_recipient_is_the_one_asked_for_or_the_deliverys_or_else_the_payer() {
    let world = World::new().await;
    let (_node, app) = following(&world).await;
    set_wallet(&world, "rita", &address("recipient").to_lowercase()).await;
    set_wallet(&world, "sloppy", "not a wallet").await;

    for (user, asked, expected) in [
        ("rita", Some(address("admin")), "admin"),
        ("rita", None, "recipient"),
        ("sloppy", None, "sender"),
        ("unknown", None, "sender"),
    ] {
        let order = Order::new(&world, &app, "ann").await;
        order.change(&world, doc! { "recipient": user }).await;

        let reply = order.prepare_with(json!({ "recipient": asked })).await;

        let recipient = &reply.is(201).call()["arguments"]["recipient"];
        assert_eq!(recipient, address(expected), "{user}");
    }
}

#[tokio::test]
async fn the_contract_is_the_first_that_is_listed_unless_another_listed_one_is_asked_for() {
    let ours = address("escrowContract");
    let another = address("anotherContract");
    for [first, second] in [[ours, another], [another, ours]] {
        let world = World::new().await;
        let listed = format!("{first},{second}");
        let (_node, app) = following_with(&world, &[("STELLAR_CONTRACT_IDS", &listed)]).await;

        let usual = Order::new(&world, &app, "ann").await;
        assert_eq!(usual.call().await["contractId"], first);

        let choosy = Order::new(&world, &app, "ann").await;
        choosy
            .prepare_with(json!({ "contractId": address("usdcToken") }))
            .await
            .fails(422, "transaction_mismatch")
            .mentions("STELLAR_CONTRACT_IDS");
        let reply = choosy.prepare_with(json!({ "contractId": second })).await;
        assert_eq!(reply.is(201).call()["contractId"], second);

        // It stays there when nobody asks again.
        assert_eq!(choosy.prepare().await.replays().call(), reply.call());
    }
}

#[tokio::test]
async fn the_payee_is_the_drivers_wallet_or_the_platforms_account_or_else_unknown() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let platform = [("STELLAR_PAYOUT_ADDRESS", address("admin"))];
    let paying_itself = node.app(&world, &[SETTINGS, &platform].concat()).await;
    set_wallet(&world, "sloppy", "not a wallet").await;

    for (driver, why) in [
        (None, "no driver yet"),
        (Some("unknown"), "walletAddress"),
        (Some("sloppy"), "walletAddress"),
    ] {
        let order = Order::new(&world, &app, "ann").await;
        order.change(&world, doc! { "driverId": driver }).await;

        let refused = order.prepare().await;
        refused.fails(409, "payee_unknown").mentions(why);
        assert_eq!(order.escrows(&world).await, []);

        let reply = paying_itself.post("prepare", &order.body()).await;
        assert_eq!(
            reply.is(201).call()["arguments"]["driver"],
            address("admin")
        );
    }

    for stored in [address("driver").to_lowercase(), muxed(address("driver"))] {
        set_wallet(&world, "dan", &stored).await;
        let order = Order::new(&world, &paying_itself, "ann").await;
        assert_eq!(order.call().await["arguments"]["driver"], address("driver"));
    }
}

#[tokio::test]
async fn a_payout_address_that_the_contract_could_not_pay_stops_the_start() {
    let world = World::new().await;
    let node = Node::start().await;

    for payee in ["GPLATFORM".to_owned(), muxed(address("admin"))] {
        let payout = [("STELLAR_PAYOUT_ADDRESS", payee.as_str())];
        let settings = [&node.full_proof()[..], &payout].concat();

        let (code, output) = world.run_with(&["check"], &settings).await;

        assert_ne!(code, 0);
        assert!(output.contains("STELLAR_PAYOUT_ADDRESS"), "{output}");
    }
}

#[tokio::test]
async fn only_staff_give_the_terms_of_a_delivery_that_has_none() {
    let world = World::new().await;
    let (_node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let no_terms = doc! { "escrowAmount": null, "escrowAsset": null };
    order.change(&world, no_terms).await;
    let terms = json!({ "amount": "12.0000001", "asset": "XLM" });

    let unnamed = order.prepare().await;
    unnamed.fails(400, "invalid_request").mentions("amount");
    let by_customer = order.prepare_with(terms.clone()).await;
    by_customer.fails(403, "forbidden");
    let no_asset = with(order.body(), json!({ "amount": 12 }));
    let refused = app.post("prepare", &no_asset).await;
    refused.fails(400, "invalid_request").mentions("asset");

    let reply = app.post("prepare", &with(order.body(), terms)).await;

    let arguments = &reply.is(201).call()["arguments"];
    assert_eq!(arguments["amount"], "120000001");
    assert_eq!(arguments["token"], address("xlmToken"));
    assert_eq!(order.prepare().await.replays().call(), reply.call());
    let cheaper = order.prepare_with(json!({ "amount": 1 })).await;
    cheaper.fails(409, "terms_mismatch");
}

#[tokio::test]
async fn an_issuer_comes_from_the_settings_or_from_staff_and_never_from_a_customer() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let usdc = format!("USDC:{}", address("usdcIssuer"));
    let listing = node.app(&world, &[("STELLAR_ASSETS", &usdc)]).await;
    let xlm_only = node.app(&world, &[("STELLAR_ASSETS", "XLM")]).await;

    for (staff, asset) in [(&app, json!(usdc)), (&listing, Value::Null)] {
        let order = Order::new(&world, &app, "ann").await;
        order.change(&world, doc! { "escrowAsset": "USDC" }).await;
        let body = with(order.body(), json!({ "asset": asset }));

        let by_customer = order.prepare_with(json!({ "asset": usdc })).await;
        by_customer.fails(422, "transaction_mismatch");
        let unlisted = xlm_only.post("prepare", &body).await;
        unlisted
            .fails(422, "transaction_mismatch")
            .mentions("STELLAR_ASSETS");

        let reply = staff.post("prepare", &body).await;
        let token = &reply.is(201).call()["arguments"]["token"];
        assert_eq!(token, address("usdcToken"));
    }
}

#[tokio::test]
async fn whatever_would_refuse_the_funding_refuses_its_preparation() {
    let world = World::new().await;
    let (_node, app) = following(&world).await;
    let past = bson::DateTime::from_millis(0);

    for (delivery, code) in [
        (doc! { "status": "cancelled" }, "delivery_blocked"),
        (doc! { "isDeleted": true }, "delivery_blocked"),
        (doc! { "fundBy": past }, "delivery_blocked"),
        (doc! { "escrowAmount": 40 }, "terms_mismatch"),
        (doc! { "escrowAsset": "XLM" }, "terms_mismatch"),
    ] {
        let order = Order::new(&world, &app, "ann").await;
        order.change(&world, delivery).await;
        let body = with(order.body(), json!({ "amount": 100, "asset": "USDC" }));

        for route in ["prepare", "prepare?dryRun=true"] {
            order.customer.post(route, &body).await.fails(409, code);
        }
    }

    let unknown = json!({ "deliveryId": ObjectId::new().to_hex(), "payer": address("sender") });
    let refused = app.post("prepare", &unknown).await;
    refused.fails(404, "delivery_not_found");
    assert_eq!(world.all("escrows", doc! {}).await, []);
}

#[tokio::test]
async fn only_the_customer_and_staff_may_prepare_and_only_under_proof() {
    let world = World::new().await;
    let (_node, app) = following(&world).await;

    for (user, role, status) in [
        ("ann", "user", 201),
        ("boss", "admin", 201),
        ("machine", "service", 201),
        ("dan", "driver", 403),
        ("stranger", "user", 403),
        ("ann", "finance", 403),
    ] {
        let order = Order::new(&world, &app, "ann").await;
        let reply = app
            .acting_as(user, role)
            .post("prepare", &order.body())
            .await;
        assert_eq!(reply.status, status, "{user} as {role}: {}", reply.text);
    }

    let unproved = world.app().await;
    let order = Order::new(&world, &unproved, "ann").await;
    for caller in [&order.customer, &*unproved] {
        for route in ["prepare", "prepare?dryRun=true"] {
            let reply = caller.post(route, &order.body()).await;
            reply.fails(403, "forbidden").mentions("not proved");
        }
    }
}
