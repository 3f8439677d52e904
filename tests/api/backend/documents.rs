//! Every shape of document that the newest backend stores, and shapes that it should not.

use crate::support::{client::funding, *};

const ISSUER: &str = "GBR3FHEX2MJIPELWJXKYCCUL4U7FBNYLDM3FMY3LZUVKMOFZDIYPMSQO";

fn sample(suffix: &str) -> String {
    format!("{suffix:b>24}")
}

async fn with_samples(world: &World) -> App {
    world
        .load(include_str!("../../fixtures/backend-documents.json"))
        .await;
    // A driver must be refused for being a driver, and the samples have no proof of delivery.
    world
        .app_with(&[
            ("TRUST_CUSTOMER_REPORTS", "true"),
            ("REQUIRE_PROOF_OF_DELIVERY", "false"),
        ])
        .await
}

async fn fund(app: &App, delivery: impl ToString, mut terms: Value) -> Reply {
    (terms["deliveryId"], terms["amount"]) = (json!(delivery.to_string()), json!(100));
    app.post("fund", &funding(terms)).await
}

#[tokio::test]
async fn a_funding_must_have_the_deliverys_code_and_issuer_and_come_in_time() {
    for world in World::both().await {
        let app = with_samples(&world).await;
        for (delivery, terms) in [
            ("d01", json!({ "asset": "USDC" })),
            ("d01", json!({ "asset": "XLM", "assetIssuer": ISSUER })),
            ("d02", json!({ "asset": "XLM" })),
            ("d02", json!({ "asset": "USDC", "assetIssuer": "GOTHER" })),
        ] {
            fund(&app, sample(delivery), terms)
                .await
                .fails(409, "terms_mismatch")
                .mentions("escrowAsset");
        }
        fund(&app, sample("d03"), json!({}))
            .await
            .fails(409, "delivery_blocked")
            .mentions("fundBy");

        fund(&app, sample("d01"), json!({ "asset": "native" }))
            .await
            .is(201);
        let issued = fund(&app, sample("d02"), json!({ "asset": "usdc" })).await;

        assert_eq!(issued.is(201).escrow()["assetIssuer"], ISSUER);
        let assets = app.totals().await["assets"].take();
        let held: Vec<_> = assets
            .as_array()
            .unwrap()
            .iter()
            .map(|it| [&it["asset"], &it["held"]])
            .collect();
        assert_eq!(held, [["USDC", "100"], ["XLM", "700"]]);
        assert_eq!(app.listed("asset=native").await.len(), 8);
    }
}

#[tokio::test]
async fn escrows_that_an_admin_touched_are_held_until_money_moves() {
    for world in World::both().await {
        let app = with_samples(&world).await;
        assert_eq!(world.run(&["check"]).await.0, 0);
        assert_eq!(
            app.listed("overdue=true").await,
            [sample("e09"), sample("e06")]
        );

        for locked in ["e04", "e07", "e08"] {
            app.release(sample(locked), &new_hash()).await.is(200);
        }
        app.release(sample("e09"), "out")
            .await
            .fails(409, "invalid_state");
        app.release(sample("e0a"), "out")
            .await
            .fails(409, "already_released");
        let split = app
            .resolve(sample("e09"), "out", json!({ "payerAmount": 60 }))
            .await;

        assert_eq!(
            split.is(200).escrow(),
            app.read(sample("e09")).await.escrow()
        );
        let sums = json!({ "asset": "XLM", "held": "200", "released": "440", "refunded": "60", "fees": "0" });
        assert_eq!(
            app.totals().await,
            json!({ "assets": [sums], "unreadable": 0 })
        );
    }
}

#[tokio::test]
async fn a_driver_that_the_update_route_set_sees_the_escrow_and_cannot_release_it() {
    let (world, other) = (World::new().await, ObjectId::new());
    let app = with_samples(&world).await;
    let theirs = world.escrow_with(doc! {}, doc! { "driver": other }).await;
    for (driver, escrow) in [
        (sample("f02"), sample("e05")),
        (other.to_hex(), theirs.to_string()),
    ] {
        let as_driver = app.acting_as(&driver, "driver");
        as_driver.read(&escrow).await.is(200);
        as_driver.read(sample("e04")).await.fails(403, "forbidden");
        as_driver
            .release(&escrow, "out")
            .await
            .fails(403, "forbidden");
        assert_eq!(as_driver.listed("").await, [escrow.as_str()]);
        let file = app
            .get(&format!("/api/v1/admin/escrows.csv?driverId={driver}"))
            .await
            .text;
        assert!(
            file.lines().count() == 2 && file.contains(&escrow),
            "{file}"
        );
    }
}

#[tokio::test]
async fn an_escrow_whose_delivery_is_text_is_that_deliverys_only_escrow() {
    for world in World::both().await {
        let (app, escrow) = (
            world.app_with(&[("TRUST_CUSTOMER_REPORTS", "true")]).await,
            world.escrow_with(doc! {}, doc! { "userId": "ann" }).await,
        );
        world
            .set(
                "escrows",
                escrow.id,
                doc! { "delivery": escrow.delivery.to_hex() },
            )
            .await;

        fund(&app, escrow.delivery, json!({}))
            .await
            .fails(409, "invalid_state");

        assert_eq!(
            app.read(format!("delivery/{}", escrow.delivery)).await.body["data"]["_id"],
            escrow.to_string()
        );
        assert_eq!(
            app.acting_as("ann", "user").listed("").await,
            [escrow.to_string()]
        );
        app.acting_as("ann", "user")
            .release(&escrow, "out")
            .await
            .is(200);
        world.assert_released_once(&escrow).await;
    }
}

#[tokio::test]
async fn a_field_of_an_unexpected_shape_stops_only_what_needs_it() {
    for world in World::both().await {
        let app = world.app().await;
        let odd = |names: &str| {
            names
                .split(' ')
                .map(|name| (name.to_owned(), Bson::from(true)))
                .collect::<Document>()
        };
        let mut fields = odd(
            "contractId onChainId lockedAt expiresAt createdAt updatedAt refundedAt assetIssuer __v",
        );
        fields.insert(
            "transactions",
            vec![doc! { "hash": "in", "type": "fund", "ledger": "?", "recordedAt": 5 }],
        );
        let escrow = world
            .escrow_with(
                fields,
                odd("escrowAsset escrowAmount fundBy driver sender __v"),
            )
            .await;
        app.release(&escrow, "out").await.is(200);
        world.assert_released_once(&escrow).await;

        let escrow = world
            .escrow_with(doc! {}, doc! { "isDeleted": 7, "userId": "ann" })
            .await;
        app.acting_as("ann", "user").read(&escrow).await.is(200);
        app.release(&escrow, "back")
            .await
            .fails(500, "invalid_record")
            .mentions("isDeleted");
        assert!(
            world
                .run(&["check"])
                .await
                .1
                .contains("correct their isDeleted")
        );
        app.refund(&escrow, "back").await.is(200);

        let delivery = ObjectId::new();
        world
            .insert(
                "deliveries",
                doc! { "_id": delivery, "status": "pending", "escrowAsset": { "code": 5 } },
            )
            .await;
        fund(&app, delivery, json!({}))
            .await
            .fails(500, "invalid_record")
            .mentions("escrowAsset");
        let (code, report) = world.run(&["check"]).await;
        assert!(
            code == 1
                && report.contains(&format!("1 (e.g. {delivery}); correct their escrowAsset")),
            "{report}"
        );
    }
}

#[tokio::test]
async fn the_backend_can_index_any_field_after_us_and_migrate_drops_our_earlier_indexes() {
    let world = World::new().await;
    let create = async |collection: &str, field: &str, name: &str, is_sparse: bool| {
        let index = doc! { "key": { field: 1 }, "name": name, "sparse": is_sparse };
        world
            .db
            .run_command(doc! { "createIndexes": collection, "indexes": [index] })
            .await
    };
    create("deliveries", "driverId", "escrow_release_driverId", true)
        .await
        .unwrap();
    let _app = world.app().await;
    assert!(
        create("deliveries", "driverId", "driverId_1", true)
            .await
            .is_err()
    );
    assert!(
        world
            .run(&["check"])
            .await
            .1
            .contains("1, which migrate drops")
    );

    assert!(
        world
            .run(&["migrate", "--apply"])
            .await
            .1
            .contains("dropped: deliveries.escrow_release_driverId")
    );

    for (collection, fields) in [
        ("deliveries", "userId sender recipient driverId driver"),
        (
            "escrows",
            "delivery transactions.hash lockTransactionHash releaseTransactionHash status contractId createdAt",
        ),
        ("disputes", "deliveryId"),
    ] {
        for (field, is_sparse) in fields
            .split(' ')
            .flat_map(|field| [(field, true), (field, false)])
        {
            let name = format!("{field}_1");
            create(collection, field, &name, is_sparse).await.unwrap();
            world.collection(collection).drop_index(name).await.unwrap();
        }
    }
}
