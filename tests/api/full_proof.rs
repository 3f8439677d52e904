//! Callers' claims against the real contract's recording. The node lists no events, so the follower is idle.

use stellar_xdr::{ScMap, ScMapEntry, ScVal};

use crate::support::{stellar::*, *};

async fn proving(settings: app::Settings<'_>) -> (World, Node, App) {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, settings).await;
    (world, node, app)
}

fn executed(node: &Node, name: &str) -> String {
    node.execute(&recorded(name));
    recorded(name).hash
}

#[tokio::test]
async fn a_false_funding_is_told_what_differed_and_a_true_one_is_completed_from_the_chain() {
    let (world, node, app) = proving(&[]).await;
    let delivery = ObjectId::new();
    let claim = async |app: &Client, name: &str, changes: Value| {
        node.execute(&recorded(name));
        let mut body = funding_of(&recorded(name), 1, "100", delivery);
        body.as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        app.post("fund", &body).await
    };
    for (name, changes, why) in [
        (
            "fund-10-imitation-token",
            json!({ "onChainId": 10 }),
            "not the real contract",
        ),
        (
            "fund-1-in-another-contract",
            json!({ "contractId": address("anotherContract") }),
            "STELLAR_CONTRACT_IDS",
        ),
        (
            "fund-1-in-another-contract",
            json!({}),
            "does not fund onChainId 1",
        ),
        ("fund-1", json!({ "asset": "XLM" }), "its asset"),
        (
            "fund-1",
            json!({ "assetIssuer": address("admin") }),
            "issuer",
        ),
        (
            "fund-1",
            json!({ "amount": "100.0000001" }),
            "its amount is 100,",
        ),
        (
            "fund-1",
            json!({ "fundedBy": address("driver") }),
            "its payer",
        ),
        (
            "fund-1",
            json!({ "onChainId": 2 }),
            "does not fund onChainId 2",
        ),
        ("fund-1", json!({ "ledger": 5 }), "in ledger 1003"),
        ("release-1", json!({}), "does not fund"),
    ] {
        claim(&app, name, changes)
            .await
            .fails(422, "transaction_mismatch")
            .mentions(why);
    }
    let choosy = node
        .app(
            &world,
            &[("STELLAR_ASSETS", &format!("XLM, USDC:{}", address("admin")))],
        )
        .await;
    claim(&choosy, "fund-1", json!({}))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("STELLAR_ASSETS");
    claim(&app.acting_as("customer", "user"), "fund-1", json!({}))
        .await
        .fails(403, "forbidden");
    world
        .insert(
            "deliveries",
            doc! { "_id": delivery, "status": "pending", "userId": "customer", "driverId": "driver", "escrowAsset": { "code": "USDC", "issuer": address("usdcIssuer") } },
        )
        .await;
    claim(&app.acting_as("driver", "driver"), "fund-1", json!({}))
        .await
        .fails(403, "forbidden");
    assert_eq!(world.all("escrows", doc! {}).await, []);

    let reply = claim(
        &app.acting_as("customer", "user"),
        "fund-1",
        json!({ "onChainId": null, "asset": "usdc" }),
    )
    .await;

    let proved = ["onChainId", "assetIssuer", "fundedBy", "lockedAt"]
        .map(|field| reply.is(201).escrow()[field].clone());
    assert_eq!(
        json!(proved),
        json!([
            1,
            address("usdcIssuer"),
            address("sender"),
            "2026-09-21T15:36:55.000Z"
        ])
    );
    claim(
        &app,
        "fund-1",
        json!({ "deliveryId": ObjectId::new().to_hex() }),
    )
    .await
    .fails(409, "hash_reused");
}

#[tokio::test]
async fn every_true_settlement_is_recorded_with_its_shares_beside_the_backends_unique_index() {
    let settlements = [
        (1, "release-1", "release", "released 0 97.5 2.5"),
        (2, "refund-2", "refund", "refunded 40 0 0"),
        (3, "resolve-3-for-driver", "release", "released 0 78 2"),
        (4, "resolve-4-for-sender", "refund", "refunded 60 0 0"),
        (
            5,
            "resolve-5-split-6000-bps",
            "resolve",
            "resolved 60 40.0000001 0",
        ),
        (6, "release-6-and-7", "release", "released 0 9.75 0.25"),
        (7, "release-6-and-7", "release", "released 0 19.5 0.5"),
    ];
    for world in World::both().await {
        let unique = doc! { "key": { "transactions.hash": 1 }, "name": "transactions.hash_1", "unique": true, "sparse": true };
        world
            .db
            .run_command(doc! { "createIndexes": "escrows", "indexes": [unique] })
            .await
            .unwrap();
        let node = Node::start().await;
        let app = node.app(&world, &[]).await;
        for (number, name, action, expected) in settlements {
            let ((id, _), hash) = (node.fund(&app, number).await, executed(&node, name));
            if name.starts_with("resolve") {
                world
                    .set("escrows", id, doc! { "status": "disputed" })
                    .await;
            }
            let body =
                json!({ "escrowId": id.to_hex(), "transactionHash": hash, "payerAmount": 60 });
            let wrong = if action == "release" {
                "refund"
            } else {
                "release"
            };
            app.post(wrong, &body)
                .await
                .fails(422, "transaction_mismatch")
                .mentions("it pays");

            let reply = app.post(action, &body).await;

            let (escrow, shares) = (reply.is(200).escrow(), &reply.escrow()["settlement"]);
            let shown = format!(
                "{} {} {} {}",
                escrow["lockStatus"],
                shares["payerAmount"],
                shares["payeeAmount"],
                shares["feeAmount"]
            );
            assert_eq!(
                (shown.replace('"', ""), &escrow["transactions"][1]["hash"]),
                (expected.to_owned(), &json!(hash))
            );
            assert_eq!(app.read(id).await.escrow(), escrow);
            assert_eq!(app.post(action, &body).await.replays().text, reply.text);
            assert_eq!(app.release(id, &new_hash()).await.status, 409);
        }
        let (other, _) = node.fund(&app, 8).await;
        app.release(other, &recorded("release-6-and-7").hash)
            .await
            .fails(422, "transaction_mismatch");
        assert_eq!(app.discrepancies().await, [""; 0]);
        assert_eq!(world.run(&["check"]).await.0, 0);
    }
}

#[tokio::test]
async fn one_transaction_funds_several_escrows_each_once() {
    let (_world, node, app) = proving(&[]).await;
    let mut both = recorded("fund-1");
    both.events.extend(recorded("fund-2").events);
    both.entries.extend(recorded("fund-2").entries);
    node.execute(&both);
    let mut unsure = funding_of(&both, 1, "100", ObjectId::new());
    unsure["onChainId"] = Value::Null;
    app.post("fund", &unsure)
        .await
        .fails(422, "transaction_mismatch")
        .mentions("say which");

    let claims = [(1, "100"), (2, "40"), (2, "40")]
        .map(|(number, amount)| funding_of(&both, number, amount, ObjectId::new()));
    let replies =
        futures_util::future::join_all(claims.iter().map(|body| app.post("fund", body))).await;

    assert_eq!(
        (replies[0].status, replies[1].status + replies[2].status),
        (201, 201 + 409)
    );
    for reply in replies.iter().filter(|reply| reply.status == 201) {
        assert_eq!(
            app.read(reply.escrow()["_id"].as_str().unwrap())
                .await
                .escrow(),
            reply.escrow()
        );
    }
}

#[tokio::test]
async fn money_that_moved_against_the_rules_is_recorded_and_raised_and_the_delivery_is_left_alone()
{
    for world in World::both().await {
        let node = Node::start().await;
        let app = node.app(&world, &[]).await;
        let obstacles = [
            ("escrows", doc! { "lockStatus": "disputed" }),
            ("deliveries", doc! { "status": "cancelled" }),
            ("deliveries", doc! { "isDeleted": true }),
            ("disputes", doc! {}),
        ];
        for (number, (collection, change)) in (21..).zip(obstacles) {
            let ([fund, release], delivery) = (
                ["fund-1", "release-1"].map(|name| recorded(name).for_number(number)),
                ObjectId::new(),
            );
            node.execute(&fund);
            node.execute(&release);
            let funded = app
                .post("fund", &funding_of(&fund, number, "100", delivery))
                .await;
            let id: ObjectId = funded.escrow()["_id"].as_str().unwrap().parse().unwrap();
            match collection {
                "disputes" => {
                    world
                        .insert(
                            collection,
                            doc! { "deliveryId": delivery, "status": "open" },
                        )
                        .await
                }
                _ => {
                    world
                        .set(
                            collection,
                            if collection == "escrows" {
                                id
                            } else {
                                delivery
                            },
                            change,
                        )
                        .await
                }
            }
            let before = world.stored("deliveries", delivery).await;
            app.acting_as("stranger", "user")
                .release(id, &release.hash)
                .await
                .fails(403, "forbidden");

            let reply = app
                .acting_as("customer", "user")
                .release(id, &release.hash)
                .await;

            assert_eq!(
                reply.is(200).escrow()["releasedAt"],
                "2026-09-21T15:40:10.000Z"
            );
            assert_eq!(world.stored("deliveries", delivery).await, before);
        }
        assert_eq!(
            app.discrepancies().await,
            (21..25)
                .map(|number| format!("settled_against_rules {number}"))
                .collect::<Vec<_>>()
        );
    }
}

#[tokio::test]
async fn a_settlement_that_the_backend_marked_without_a_hash_gains_it_unless_it_went_the_other_way()
{
    let (world, node, app) = proving(&[("REDIS_CACHE_TTL_SECONDS", "500")]).await;
    let ((same, _), (opposite, _)) = (node.fund(&app, 1).await, node.fund(&app, 2).await);
    for id in [same, opposite] {
        world
            .set("escrows", id, doc! { "status": "released" })
            .await;
        app.read(id).await.is(200);
    }

    let reply = app.release(same, &executed(&node, "release-1")).await;

    assert_eq!(reply.is(200).escrow()["transactions"][1]["type"], "release");
    assert_eq!(
        app.read(same).await.escrow(),
        reply.escrow(),
        "the cached copy is gone"
    );
    app.refund(opposite, &executed(&node, "refund-2"))
        .await
        .fails(409, "already_released");
    assert_eq!(app.discrepancies().await, [""; 0]);
}

#[tokio::test]
async fn either_hash_of_a_fee_bump_is_a_repeat_and_a_funding_hash_gives_an_escrow_its_number() {
    let (world, node, app) = proving(&[]).await;
    let _neighbour = node.fund(&app, 2).await;
    let listed = [doc! { "hash": executed(&node, "fund-1"), "type": "fund" }];
    let stored = doc! { "contractId": address("escrowContract"), "amount": 100, "asset": "USDC", "transactions": listed.to_vec() };
    let escrow = world.escrow_with(stored, doc! {}).await;
    let release = recorded("release-1").fee_bumped();
    node.execute(&release);

    assert_eq!(
        app.release(&escrow, &release.hash).await.is(200).escrow()["onChainId"],
        1
    );

    app.release(&escrow, release.inner_hash.as_ref().unwrap())
        .await
        .replays();
    world.assert_released_once(&escrow).await;
}

#[tokio::test]
async fn protocol_23s_maps_and_mints_count_as_transfers() {
    let (_world, node, app) = proving(&[]).await;
    let mut fund = recorded("fund-1");
    let issuer = ScVal::Address(address("usdcIssuer").parse().unwrap());
    fund.edit(0, |transfer| {
        let amount = ScMapEntry {
            key: ScVal::Symbol("amount".try_into().unwrap()),
            val: transfer.data.clone(),
        };
        transfer.data = ScVal::Map(Some(ScMap(vec![amount].try_into().unwrap())));
        transfer.topics = [
            &[ScVal::Symbol("mint".try_into().unwrap())],
            &transfer.topics[2..],
        ]
        .concat()
        .try_into()
        .unwrap();
    });
    let fund = fund.storing("sender", issuer);
    node.execute(&fund);

    let reply = app
        .post("fund", &funding_of(&fund, 1, "100", ObjectId::new()))
        .await;

    assert_eq!(reply.is(201).escrow()["fundedBy"], address("usdcIssuer"));
}

#[tokio::test]
async fn check_compares_escrows_with_the_contracts_storage_in_batches() {
    let (world, node, app) = proving(&[]).await;
    let mut ids = Vec::new();
    for number in [1, 8, 11, 2] {
        ids.push(node.fund(&app, number).await.0.to_hex());
    }
    executed(&node, "release-1");
    executed(&node, "freeze-8");
    world
        .set(
            "escrows",
            ids[2].parse::<ObjectId>().unwrap(),
            doc! { "amount": 56 },
        )
        .await;
    let stored = |number: i64, asset: &str| doc! { "contractId": address("escrowContract"), "onChainId": number, "amount": 100, "asset": asset };
    executed(&node, "fund-10-imitation-token");
    ids[3] = world
        .escrow_with(stored(10, "XLM"), doc! {})
        .await
        .to_string();
    ids.push(
        world
            .escrow_with(stored(99, "USDC"), doc! {})
            .await
            .to_string(),
    );
    for number in 100..400 {
        node.execute(&recorded("fund-1").for_number(number));
        world
            .escrow_with(stored(number as i64, "USDC"), doc! {})
            .await;
    }

    let (code, output) = world
        .run_with(&["check", "--json"], &node.full_proof())
        .await;

    let chain = serde_json::from_str::<Value>(&output).unwrap()["chain"].take();
    let mut differing: Vec<String> =
        serde_json::from_value(chain["differing"]["ids"].clone()).unwrap();
    differing.sort();
    ids.sort();
    assert_eq!((code, &chain["compared"], differing), (1, &json!(306), ids));
    assert!(
        node.calls("getLedgerEntries") < 10,
        "many escrows share a call"
    );
}

#[tokio::test]
async fn a_customer_can_report_only_their_own_payment_on_the_planned_terms_in_a_named_asset() {
    let (world, node, open) = proving(&[]).await;
    let app = node
        .app(
            &world,
            &[("STELLAR_ASSETS", &format!("USDC:{}", address("usdcIssuer")))],
        )
        .await;
    let planned =
        doc! { "lockStatus": "pending", "amount": 100, "asset": "USDC", "transactions": [] };
    let escrow = world
        .escrow_with(planned, doc! { "status": "pending", "userId": "ann" })
        .await;
    let claim = async |app: &App, number: u64| {
        let name = format!("fund-{number}");
        executed(&node, &name);
        let body = funding_of(
            &recorded(&name),
            number,
            AMOUNTS[number as usize],
            escrow.delivery,
        );
        app.acting_as("ann", "user").post("fund", &body).await
    };

    claim(&open, 1)
        .await
        .fails(422, "transaction_mismatch")
        .mentions("STELLAR_ASSETS");
    claim(&app, 2)
        .await
        .fails(409, "terms_mismatch")
        .mentions("amount is 100");
    world
        .set("escrows", escrow.id, doc! { "asset": "EURC" })
        .await;
    claim(&app, 1)
        .await
        .fails(409, "terms_mismatch")
        .mentions("asset is EURC");
    world
        .set("escrows", escrow.id, doc! { "asset": "USDC" })
        .await;
    world
        .insert(
            "users",
            doc! { "_id": "bob", "walletAddress": address("sender") },
        )
        .await;
    claim(&app, 1).await.fails(403, "forbidden");
    world
        .set("users", "bob", doc! { "walletAddress": address("admin") })
        .await;
    world
        .insert(
            "users",
            doc! { "_id": "ann", "walletAddress": address("driver") },
        )
        .await;
    claim(&app, 1).await.fails(403, "forbidden");
    assert_eq!(world.outcome(&escrow).await.0, "pending");

    world
        .set("users", "ann", doc! { "walletAddress": address("sender") })
        .await;
    claim(&app, 1).await.is(201);
}

#[tokio::test]
async fn check_knows_an_asset_whose_code_is_in_mixed_case_and_a_number_that_is_recorded_twice() {
    use sha2::Digest;
    use stellar_xdr::*;
    let (world, node, _app) = proving(&[]).await;
    let asset = AlphaNum12 {
        asset_code: "yUSDC".parse().unwrap(),
        issuer: address("usdcIssuer").parse().unwrap(),
    };
    let preimage = HashIdPreimage::ContractId(HashIdPreimageContractId {
        network_id: Hash(
            sha2::Sha256::digest(RECORDING["networkPassphrase"].as_str().unwrap()).into(),
        ),
        contract_id_preimage: ContractIdPreimage::Asset(Asset::CreditAlphanum12(asset)),
    });
    let token = ContractId(Hash(
        sha2::Sha256::digest(preimage.to_xdr(Limits::none()).unwrap()).into(),
    ));
    node.execute(&recorded("fund-1").storing("token", ScVal::Address(ScAddress::Contract(token))));
    let stored = doc! { "contractId": address("escrowContract"), "onChainId": 1, "amount": 100, "asset": "YUSDC", "assetIssuer": address("usdcIssuer") };
    for _ in 0..2 {
        world.escrow_with(stored.clone(), doc! {}).await;
    }

    let chain = node.check(&world, &node.full_proof()).await;

    assert_eq!(
        [&chain["compared"], &chain["differing"]["count"]],
        [2, 0],
        "{chain}"
    );
}

#[tokio::test]
async fn a_fee_bump_that_the_backend_stored_by_its_outer_hash_funds_nothing_else_by_its_inner_one()
{
    let (world, node) = (World::new().await, Node::start().await);
    let payment = recorded("fund-1").fee_bumped();
    node.execute(&payment);
    let app = node.app(&world, &[]).await;
    node.followed(&world).await;
    let listed = vec![doc! { "hash": &payment.hash, "type": "fund" }];
    let stored = doc! { "contractId": address("escrowContract"), "amount": 100, "asset": "USDC", "transactions": listed };
    world.escrow_with(stored, doc! {}).await;

    let mut report = funding_of(&payment, 1, "100", ObjectId::new());
    report["transactionHash"] = json!(payment.inner_hash);

    app.post("fund", &report).await.fails(409, "hash_reused");
}

#[tokio::test]
async fn fund_by_is_held_against_the_payments_ledger_and_not_against_its_report() {
    let (world, node, app) = proving(&[]).await;
    for (number, seconds_to_spare, status) in [(21, 5, "funded"), (22, -5, "pending")] {
        let payment = recorded("fund-1").for_number(number);
        let fund_by =
            bson::DateTime::from_millis((payment.close_time as i64 + seconds_to_spare) * 1000);
        let delivery = ObjectId::new();
        world
            .insert(
                "deliveries",
                doc! { "_id": delivery, "status": "pending", "fundBy": fund_by },
            )
            .await;
        node.execute(&payment);

        app.post("fund", &funding_of(&payment, number, "100", delivery))
            .await
            .is(201);

        assert_eq!(
            world
                .stored("deliveries", delivery)
                .await
                .get_str("status")
                .unwrap(),
            status
        );
    }
    assert_eq!(app.discrepancies().await, ["settled_against_rules 22"]);
}

#[tokio::test]
async fn staff_are_the_author_of_a_resolution_that_a_customer_reported_first() {
    let (world, node, app) = proving(&[]).await;
    let (id, delivery) = node.fund(&app, 3).await;
    let name = recorded_names()
        .into_iter()
        .find(|name| name.starts_with("resolve-3"))
        .unwrap();
    let for_the_driver = recorded(name);
    node.execute(&for_the_driver);

    app.acting_as("customer", "user")
        .release(id, &for_the_driver.hash)
        .await
        .is(200);
    assert_eq!(world.stored("escrows", id).await.get("resolvedBy"), None);

    let terms =
        json!({ "payerAmount": 0, "reason": "It was delivered", "deliveryStatus": "cancelled" });
    let reply = app.resolve(id, &for_the_driver.hash, terms.clone()).await;

    assert_eq!(
        reply.is(200).escrow()["resolutionNotes"],
        "It was delivered"
    );
    assert_eq!(
        world
            .stored("escrows", id)
            .await
            .get_str("resolvedBy")
            .unwrap(),
        "operator"
    );
    assert_eq!(
        world
            .stored("deliveries", delivery)
            .await
            .get_str("status")
            .unwrap(),
        "cancelled"
    );
    app.resolve(id, &for_the_driver.hash, terms).await.replays();
}

#[tokio::test]
async fn a_resolution_keeps_its_notes_where_the_chain_shows_a_plain_release() {
    let (world, node, app) = proving(&[]).await;
    let (id, delivery) = node.fund(&app, 1).await;
    let hash = executed(&node, "release-1");
    let terms =
        json!({ "payerAmount": 0, "reason": "Agreed by phone", "deliveryStatus": "cancelled" });

    let reply = app.resolve(id, &hash, terms.clone()).await;

    assert_eq!(reply.is(200).escrow()["resolutionNotes"], "Agreed by phone");
    assert_eq!(
        world
            .stored("deliveries", delivery)
            .await
            .get_str("status")
            .unwrap(),
        "cancelled"
    );
    app.resolve(id, &hash, terms).await.replays();
}
