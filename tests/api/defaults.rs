//! What is recorded with the settings that people really start with, and how an asset is read.

use std::fs;

use crate::support::{client::funding, stellar::*, *};

const SAMPLE_SECRET: &str = "local_dev_only_jwt_secret_change_me_32chars";

/// Started beside a `.env` like the backend's sample. Returns it with an admin's client and a customer's.
async fn beside_the_backend(
    world: &World,
    node: &Node,
    contract: &str,
) -> (Process, Client, Client) {
    let (port, redis) = (free_port(), world.redis.url());
    let dotenv = format!(
        "NODE_ENV=development\nPORT={port}\nMONGODB_URI={}\nREDIS_URL={redis}\n\n# Auth\nJWT_SECRET={SAMPLE_SECRET}\n\
         JWT_EXPIRES_IN=7d\n\n# Stellar\nSOROBAN_RPC_URL={}\nSTELLAR_NETWORK=testnet\n{contract}\n",
        world.uri, node.url
    );
    let mut process = Process::start(|folder| {
        fs::write(folder.join(".env"), dotenv).unwrap();
        app::command(&[])
    });
    process.listens_on(port).await;
    let [admin, customer] = [("operator", "admin"), ("customer", "user")].map(|(user, role)| {
        let claims = json!({ "userId": user, "role": role, "exp": u32::MAX });
        Client::new(port).with_token(Some(&client::sign(
            &Default::default(),
            &claims,
            SAMPLE_SECRET,
        )))
    });
    (process, admin, customer)
}

/// A claim of the first recorded funding, with these words for its asset.
fn usdc_funding(delivery: ObjectId, asset: &str, issuer: Option<&str>) -> Value {
    let mut body = funding_of(&recorded("fund-1"), 1, "100", delivery);
    (body["asset"], body["assetIssuer"]) = (json!(asset), json!(issuer));
    body
}

fn id_of(reply: &Reply) -> String {
    reply.escrow()["_id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_backends_names_for_the_node_and_the_contract_turn_proof_on() {
    let real = address("escrowContract");
    for contract in [
        format!("ESCROW_CONTRACT_ID={real}"),
        format!(
            "ESCROW_CONTRACT_ID=your_contract_id\nSOROBAN_ESCROW_CONTRACT_ID=\"{real}\" # testnet"
        ),
    ] {
        let (world, node) = (World::new().await, Node::start().await);
        let (process, admin, customer) = beside_the_backend(&world, &node, &contract).await;
        node.execute(&recorded("fund-1"));
        let body = usdc_funding(ObjectId::new(), "USDC", Some(address("usdcIssuer")));
        let id = id_of(admin.post("fund", &body).await.is(201));

        for caller in [&customer, &admin] {
            caller
                .release(&id, &new_hash())
                .await
                .fails(422, "transaction_not_found");
        }

        node.execute(&recorded("release-1"));
        customer
            .release(&id, &recorded("release-1").hash)
            .await
            .is(200);
        assert!(process.output().contains("Payments are proved on chain"));
    }
}

#[tokio::test]
async fn with_the_backends_sample_file_only_staff_report_a_release_and_its_node_is_left_alone() {
    let (world, node) = (World::new().await, Node::start().await);
    for contract in [
        "",
        "ESCROW_CONTRACT_ID=",
        "ESCROW_CONTRACT_ID=CXXXXXXXX <your contract>",
    ] {
        let (process, admin, customer) = beside_the_backend(&world, &node, contract).await;
        let (escrow, hash) = (
            world
                .escrow_with(doc! {}, doc! { "userId": "customer" })
                .await,
            new_hash(),
        );

        customer
            .release(&escrow, &hash)
            .await
            .fails(403, "forbidden")
            .mentions("not proved on chain");

        customer.read(&escrow).await.is(200);
        world.assert_untouched(&escrow).await;
        // The refusal has not used the hash up for its real owner.
        admin.release(world.escrow().await, &hash).await.is(200);
        assert!(
            process
                .output()
                .contains("Payments are not proved on chain")
        );
    }
    assert_eq!(node.ledger.lock().unwrap().requests, []);
}

#[tokio::test]
async fn our_names_overrule_the_backends_and_our_node_without_a_contract_stops_start_up() {
    let (world, ours, theirs) = (World::new().await, Node::start().await, Node::start().await);
    let backends = [
        ("SOROBAN_RPC_URL", theirs.url.as_str()),
        ("ESCROW_CONTRACT_ID", address("anotherContract")),
    ];
    let app = ours.app(&world, &backends).await;

    ours.fund(&app, 1).await;

    let elsewhere = funding(json!({ "contractId": address("anotherContract") }));
    app.post("fund", &elsewhere)
        .await
        .fails(422, "transaction_mismatch")
        .mentions("STELLAR_CONTRACT_IDS");
    assert_eq!(theirs.ledger.lock().unwrap().requests, []);

    let servers = [
        ("MONGODB_URI", world.uri.as_str()),
        ("REDIS_URL", &world.redis.url()),
        ("PORT", "0"),
    ];
    let half = [
        ("STELLAR_RPC_URL", ours.url.as_str()),
        ("ESCROW_CONTRACT_ID", "junk"),
    ];
    let (code, output) = app::run(&[], &[&servers[..], &half].concat()).await;
    assert!(
        code == 1 && output.contains("STELLAR_RPC_URL needs STELLAR_CONTRACT_IDS"),
        "{output}"
    );
}

#[tokio::test]
async fn only_the_newest_backends_deliveries_need_their_proof_unless_the_setting_says_otherwise() {
    let world = World::new().await;
    for (setting, expected) in [
        ("", [422, 200, 200]),
        ("true", [422; 3]),
        ("false", [200; 3]),
    ] {
        let app = world
            .app_with(&[("REQUIRE_PROOF_OF_DELIVERY", setting)])
            .await;
        let assets = [doc! { "code": "XLM" }.into(), "XLM".into(), Bson::Undefined];
        for (asset, status) in assets.into_iter().zip(expected) {
            let escrow = world
                .escrow_with(doc! {}, doc! { "escrowAsset": &asset })
                .await;
            let reply = app.release(&escrow, &new_hash()).await;
            let code = if status == 422 { "proof_required" } else { "" };
            assert_eq!(
                (reply.status, reply.code()),
                (status, code),
                "{setting:?} with {asset}"
            );
        }
    }
}

#[tokio::test]
async fn under_proof_someone_trusted_must_have_named_an_assets_issuer() {
    let (issuer, joined) = (
        address("usdcIssuer"),
        format!("USDC:{}", address("usdcIssuer")),
    );
    for named_by in ["assetIssuer", "asset", "delivery", "STELLAR_ASSETS"] {
        let (world, node, delivery) = (World::new().await, Node::start().await, ObjectId::new());
        let mut app = node.app(&world, &[]).await;
        node.execute(&recorded("fund-1"));
        world
            .insert(
                "deliveries",
                doc! { "_id": delivery, "status": "pending", "userId": "ann" },
            )
            .await;
        let (mut body, exact) = (
            usdc_funding(delivery, "USDC", None),
            usdc_funding(delivery, &joined, None),
        );

        app.post("fund", &body)
            .await
            .fails(422, "transaction_mismatch")
            .mentions("issuer");
        app.acting_as("ann", "user")
            .post("fund", &exact)
            .await
            .fails(422, "transaction_mismatch");

        match named_by {
            "assetIssuer" => body["assetIssuer"] = json!(issuer),
            "asset" => body = exact,
            "delivery" => {
                let agreed = doc! { "escrowAsset": { "code": "USDC", "issuer": issuer } };
                world.set("deliveries", delivery, agreed).await;
            }
            _ => app = node.app(&world, &[("STELLAR_ASSETS", &joined)]).await,
        }
        assert_eq!(
            app.post("fund", &body).await.is(201).escrow()["assetIssuer"],
            issuer,
            "{named_by}"
        );
    }
}

#[tokio::test]
async fn under_proof_a_correction_cannot_fund_in_an_asset_without_its_issuer() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    node.execute(&recorded("fund-1"));
    let planned = doc! { "lockStatus": "pending", "amount": 100, "asset": "USDC", "transactions": [], "lockedAt": Bson::Undefined };
    let escrow = world.escrow_with(planned, doc! {}).await;
    let mut changes =
        json!({ "lockStatus": "locked", "contractId": address("escrowContract"), "onChainId": 1 });

    app.correct(&escrow, changes.clone())
        .await
        .fails(422, "transaction_mismatch")
        .mentions("assetIssuer");

    changes["assetIssuer"] = json!(address("usdcIssuer"));
    app.correct(&escrow, changes).await.is(200);
    app.correct(&escrow, json!({ "assetIssuer": "none" }))
        .await
        .fails(422, "transaction_mismatch");
}

#[tokio::test]
async fn every_spelling_of_an_asset_is_the_same_asset_in_fundings_records_filters_and_totals() {
    let (world, issuer) = (World::new().await, address("usdcIssuer"));
    let (app, joined) = (world.app().await, format!("USDC:{issuer}"));
    let mut body = funding(json!({ "asset": joined }));
    let funded = app.post("fund", &body).await;
    assert_eq!(
        [
            &funded.is(201).escrow()["asset"],
            &funded.escrow()["assetIssuer"]
        ],
        ["USDC", issuer]
    );
    (body["asset"], body["assetIssuer"]) = (json!("USDC"), json!(issuer));
    app.post("fund", &body).await.replays();
    for (asset, issuer) in [
        ("usdc", Some(issuer)),
        (&joined, Some(issuer)),
        ("Native", None),
        ("XLM", None),
    ] {
        app.post(
            "fund",
            &funding(json!({ "asset": asset, "assetIssuer": issuer })),
        )
        .await
        .is(201);
    }
    for stored in [joined.as_str(), "native"] {
        world.escrow_with(doc! { "asset": stored }, doc! {}).await;
    }

    let assets = app.totals().await["assets"].take();

    let held: Vec<_> = assets
        .as_array()
        .unwrap()
        .iter()
        .map(|it| [&it["asset"], &it["held"]])
        .collect();
    assert_eq!(held, [["USDC", "4000"], ["XLM", "3000"]]);
    let other = format!("USDC:{}", address("admin"));
    for (filter, count) in [
        ("usdc", 4),
        (&joined, 4),
        (&other, 0),
        ("native", 3),
        ("XLM", 3),
    ] {
        assert_eq!(
            app.listed(&format!("asset={filter}")).await.len(),
            count,
            "{filter}"
        );
    }
}

#[tokio::test]
async fn an_asset_that_cannot_exist_is_refused_in_a_request_and_still_opens_when_it_is_stored() {
    let (world, issuer) = (World::new().await, address("usdcIssuer"));
    let (app, escrow) = (
        world.app().await,
        world.escrow_with(doc! { "asset": "XLM." }, doc! {}).await,
    );
    let joined = format!("USDC:{issuer}");
    let codes = [
        "XLM.",
        "US DC",
        "THIRTEENCHARS",
        "ÜSD",
        "USDC:",
        &format!(":{issuer}"),
        &format!("native:{issuer}"),
    ];
    let conflicts = [
        (joined.as_str(), Some(address("admin"))),
        ("native", Some(issuer)),
    ];
    for (asset, issuer) in codes.map(|code| (code, None)).into_iter().chain(conflicts) {
        let named = json!({ "asset": asset, "assetIssuer": issuer });
        app.post("fund", &funding(named.clone()))
            .await
            .fails(400, "invalid_request")
            .mentions("asset");
        app.correct(&escrow, named)
            .await
            .fails(400, "invalid_request")
            .mentions("asset");
    }
    for path in ["escrows", "admin/escrows.csv", "admin/statement"] {
        let reply = app.get(&format!("/api/v1/{path}?asset=XLM.")).await;
        reply
            .fails(400, "invalid_request")
            .mentions("1 to 12 letters and digits");
    }

    assert_eq!(
        app.release(&escrow, "hash").await.is(200).escrow()["asset"],
        "XLM."
    );
    app.post("fund", &funding(json!({ "asset": "TWELVECHARS1" })))
        .await
        .is(201);
}

#[tokio::test]
async fn a_correction_reads_an_asset_as_a_funding_does_and_can_take_an_issuer_away() {
    let (world, wrong, right) = (World::new().await, address("admin"), address("usdcIssuer"));
    let app = world.app().await;
    for (funded_in, changes, expected) in [
        ("XLM", json!({ "asset": "native" }), json!(["XLM", null])),
        ("XLM", json!({ "asset": "XLM" }), json!(["XLM", null])),
        ("USDC", json!({ "asset": "native" }), json!(["XLM", null])),
        (
            "USDC",
            json!({ "assetIssuer": "none" }),
            json!(["USDC", null]),
        ),
        (
            "USDC",
            json!({ "asset": format!("USDC:{right}") }),
            json!(["USDC", right]),
        ),
    ] {
        let body = funding(json!({ "asset": funded_in, "assetIssuer": wrong }));
        let id = id_of(app.post("fund", &body).await.is(201));

        let reply = app.correct(&id, changes.clone()).await;

        let escrow = reply.is(200).escrow();
        assert_eq!(
            json!([escrow["asset"], escrow["assetIssuer"]]),
            expected,
            "{changes}"
        );
        assert_eq!(app.read(&id).await.escrow(), escrow);
    }
}
