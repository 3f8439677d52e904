//! The layouts, number types and indexes of stored documents.

use bson::Decimal128;
use futures_util::TryStreamExt;
use mongodb::{IndexModel, options::IndexOptions};

use crate::support::{client::funding, *};

fn second_layout() -> Document {
    let gone = Bson::Undefined;
    doc! {
        "status": "locked", "assetCode": "USDC", "assetIssuer": "GISSUER", "payerAddress": "GPAYER", "payeeAddress": "GPAYEE",
        "lockTransactionHash": new_hash(), "lockStatus": &gone, "asset": &gone, "transactions": &gone,
    }
}

/// The names of the fields that differ, in order.
fn changed_fields(before: &Document, after: &Document) -> Vec<String> {
    let mut names: Vec<String> = before
        .keys()
        .chain(after.keys())
        .filter(|name| before.get(name) != after.get(name))
        .cloned()
        .collect();
    names.sort();
    names.dedup();
    names
}

#[tokio::test]
async fn each_layout_is_written_back_as_found_and_other_fields_are_kept() {
    let mut both = second_layout();
    both.extend(
        doc! { "lockStatus": "pending", "transactions": Bson::Null, "releasedAt": Bson::Null },
    );
    let layouts = [
        (doc! {}, "__v lockStatus releasedAt transactions updatedAt"),
        (
            second_layout(),
            "__v releaseTransactionHash releasedAt status transactions updatedAt",
        ),
        (
            both,
            "__v lockStatus releaseTransactionHash releasedAt status transactions updatedAt",
        ),
    ];
    for world in World::both().await {
        let app = world.app().await;
        for (mut fields, changed) in layouts.clone() {
            let foreign = doc! { "__v": 3, "notes": { "by": ["node", 5_i64] } };
            fields.extend(foreign.clone());
            let (escrow, hash) = (world.escrow_with(fields, foreign).await, new_hash());
            let before = (
                world.stored("escrows", escrow.id).await,
                world.stored("deliveries", escrow.delivery).await,
            );

            let reply = app.release(&escrow, &hash).await;

            assert_eq!(reply.is(200).escrow()["lockStatus"], "released");
            assert_eq!(app.release(&escrow, &hash).await.replays().text, reply.text);
            let after = (
                world.stored("escrows", escrow.id).await,
                world.stored("deliveries", escrow.delivery).await,
            );
            assert_eq!(changed_fields(&before.0, &after.0).join(" "), changed);
            assert_eq!(
                changed_fields(&before.1, &after.1),
                ["__v", "status", "updatedAt"]
            );
            assert!(
                after.0.get_datetime("releasedAt").is_ok()
                    && after.1.get_datetime("updatedAt").is_ok()
            );
        }
    }
}

#[tokio::test]
async fn the_second_layout_is_shown_in_the_first_and_its_hashes_count() {
    let world = World::new().await;
    let (app, other) = (world.app().await, world.escrow().await);
    let mut fields = second_layout();
    fields.extend(
        doc! { "status": "released", "lockTransactionHash": "in", "releaseTransactionHash": "out" },
    );
    let escrow = world.escrow_with(fields, doc! {}).await;

    let reply = app.release(&escrow, "out").await;

    let shown = reply.replays().escrow();
    assert_eq!(
        [
            &shown["lockStatus"],
            &shown["asset"],
            &shown["fundedBy"],
            &shown["status"]
        ],
        [
            &json!("released"),
            &json!("USDC"),
            &json!("GPAYER"),
            &Value::Null
        ]
    );
    let expected = json!([{ "hash": "in", "type": "fund", "recordedAt": shown["lockedAt"] }, { "hash": "out", "type": "release" }]);
    assert_eq!(shown["transactions"], expected);
    app.release(&other, "in").await.fails(409, "hash_reused");
    app.release(&other, "out").await.fails(409, "hash_reused");
}

#[tokio::test]
async fn every_stored_number_type_is_read_exactly_and_kept() {
    let world = World::new().await;
    let app = world.app().await;
    let decimal = |digits: &str| Bson::from(digits.parse::<Decimal128>().unwrap());
    let cases = [
        (Bson::Int32(1000), Bson::Int32(7), "1000"),
        (
            Bson::Int64(9_007_199_254_740_993),
            Bson::Int64(7),
            "9007199254740993",
        ),
        (Bson::Double(1000.0), Bson::Double(7.0), "1000"),
        (Bson::Double(0.1), Bson::Double(7.0), "0.1"),
        (decimal("1.000E+3"), decimal("7.00"), "1000"),
        (
            decimal("922337203685.47758070"),
            decimal("7"),
            "922337203685.4775807",
        ),
    ];
    for (amount, seven, shown) in cases {
        let fields = doc! { "amount": &amount, "onChainId": &seven, "transactions": [{ "hash": new_hash(), "type": "fund", "ledger": seven }] };
        let escrow = world.escrow_with(fields, doc! {}).await;

        let reply = app.release(&escrow, &new_hash()).await;

        assert!(
            reply
                .is(200)
                .text
                .contains(&format!(r#""onChainId":7,"amount":{shown},"#)),
            "{}",
            reply.text
        );
        assert!(reply.text.contains(r#""ledger":7}"#));
        assert_eq!(world.stored("escrows", escrow.id).await["amount"], amount);
    }
}

#[tokio::test]
async fn an_unreadable_record_names_its_field() {
    let world = World::new().await;
    let app = world.app().await;
    let cases = [
        (
            doc! { "amount": "ten" },
            doc! {},
            "escrow has an unreadable field: amount",
        ),
        (doc! { "amount": f64::NAN }, doc! {}, "amount"),
        (
            doc! { "lockStatus": Bson::Undefined },
            doc! {},
            "lockStatus",
        ),
        (doc! { "delivery": "abc" }, doc! {}, "field: delivery"),
        (
            doc! { "transactions": [{ "type": "fund" }] },
            doc! {},
            "transactions.hash",
        ),
        (
            doc! {},
            doc! { "isDeleted": "yes" },
            "delivery has an unreadable field: isDeleted",
        ),
    ];
    for (escrow, delivery, field) in cases {
        let reply = app
            .release(world.escrow_with(escrow, delivery).await, "hash")
            .await;
        assert_eq!(
            reply
                .fails(500, "invalid_record")
                .mentions(field)
                .header("retry-after"),
            None
        );
    }
}

#[tokio::test]
async fn existing_indexes_are_left_alone_and_not_doubled() {
    let world = World::new().await;
    let escrows = world.collection("escrows");
    let unique = |field: &str, sparse| {
        IndexModel::builder()
            .keys(doc! { field: 1 })
            .options(IndexOptions::builder().unique(true).sparse(sparse).build())
            .build()
    };
    escrows
        .create_indexes([unique("delivery", false), unique("transactions.hash", true)])
        .await
        .unwrap();
    let list = async || {
        let indexes: Vec<IndexModel> = escrows
            .list_indexes()
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap();
        indexes
            .iter()
            .map(|index| bson::serialize_to_document(index).unwrap())
            .collect::<Vec<_>>()
    };
    let before = list().await;

    let (_first, second) = (world.app().await, world.app().await);

    let after = list().await;
    assert_eq!(after[..3], before);
    let added: Vec<&str> = after[3..]
        .iter()
        .map(|index| {
            index
                .get_document("key")
                .unwrap()
                .keys()
                .next()
                .unwrap()
                .as_str()
        })
        .collect();
    assert!(
        !added.is_empty() && !added.contains(&"delivery") && !added.contains(&"transactions.hash")
    );
    second.release(world.escrow().await, "hash").await.is(200);
}

#[tokio::test]
async fn index_builds_wait_for_the_journal_whatever_the_uri_asks() {
    for (world, members) in World::both()
        .await
        .into_iter()
        .zip([Bson::from("majority"), Bson::from(1)])
    {
        let escrow = world.escrow().await;
        world.db.run_command(doc! { "profile": 2 }).await.unwrap();

        let app = world
            .app_with(&[("MONGODB_URI", &format!("{}&w=0&journal=false", world.uri))])
            .await;
        app.release(&escrow, "hash").await.is(200);

        let builds = world
            .all(
                "system.profile",
                doc! { "command.createIndexes": { "$exists": true } },
            )
            .await;
        assert!(!builds.is_empty());
        for build in builds {
            let concern = build
                .get_document("command")
                .unwrap()
                .get_document("writeConcern")
                .unwrap();
            assert_eq!(*concern, doc! { "w": &members, "j": true });
        }
    }
}

#[tokio::test]
async fn no_request_scans_a_collection_or_sorts_in_memory() {
    for world in World::both().await {
        world.insert("users", doc! { "role": "user" }).await;
        world
            .collection("escrows")
            .create_index(IndexModel::builder().keys(doc! { "lockStatus": 1 }).build())
            .await
            .unwrap();
        let (app, escrows) = (world.app().await, world.escrows(30).await);
        world.db.run_command(doc! { "profile": 2 }).await.unwrap();

        app.post("fund", &funding(json!({}))).await.is(201);
        app.release(&escrows[0].contract, &new_hash()).await.is(200);
        app.refund(&escrows[1], &new_hash()).await.is(200);
        app.read(format!("delivery/{}", escrows[2].delivery))
            .await
            .is(200);
        for query in [
            "audit",
            "audit?outcome=refused",
            &format!("audit?escrowId={0}&cursor={0}", escrows[0]),
            "locks/history",
        ] {
            app.get(&format!("/api/v1/admin/{query}")).await.is(200);
        }

        world.db.run_command(doc! { "profile": 0 }).await.unwrap();
        assert!(
            world
                .all(
                    "system.profile",
                    doc! { "planSummary": { "$exists": true } }
                )
                .await
                .len()
                > 15
        );
        let wasteful = doc! { "$or": [{ "planSummary": { "$regex": "COLLSCAN|lockStatus" } }, { "hasSortStage": true }, { "docsExamined": { "$gt": 5 } }] };
        assert_eq!(world.all("system.profile", wasteful).await, []);
    }
}

#[tokio::test]
async fn an_escrow_whose_state_was_put_back_after_settling_is_not_settled_again() {
    let world = World::new().await;
    let app = world.app().await;
    let (released, refunded) = (world.escrow().await, world.escrow().await);
    app.release(&released, "first").await.is(200);
    app.refund(&refunded, "second").await.is(200);
    for escrow in [&released, &refunded] {
        world
            .set("escrows", escrow.id, doc! { "lockStatus": "locked" })
            .await;
    }
    let second_layout = world
        .escrow_with(
            doc! { "status": "locked", "releaseTransactionHash": "by-node" },
            doc! {},
        )
        .await;

    for (escrow, code) in [
        (&released, "already_released"),
        (&second_layout, "already_released"),
        (&refunded, "invalid_state"),
    ] {
        app.release(escrow, "again").await.fails(409, code);
        app.refund(escrow, "again").await.fails(409, code);
    }
}

#[tokio::test]
async fn a_hash_stays_used_when_its_escrow_is_removed() {
    for world in World::both().await {
        let (app, body) = (world.app().await, funding(json!({})));
        app.post("fund", &body).await.is(201);
        world
            .collection("escrows")
            .delete_many(doc! {})
            .await
            .unwrap();

        app.post("fund", &body).await.fails(409, "hash_reused");
    }
}

#[tokio::test]
async fn a_hash_that_the_node_backend_stored_in_capitals_is_used() {
    let (world, hash) = (World::new().await, new_hash());
    let app = world.app().await;
    world
        .escrow_with(
            doc! { "lockTransactionHash": format!("0x{hash}").to_uppercase() },
            doc! {},
        )
        .await;

    app.release(world.escrow().await, &hash)
        .await
        .fails(409, "hash_reused");
}
