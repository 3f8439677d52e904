//! Reported settlements against the contract's recording. The node lists no events to follow.

use stellar_xdr::{ScMap, ScMapEntry, ScVal};

use super::{executed, proving};
use crate::support::{stellar::*, *};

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
