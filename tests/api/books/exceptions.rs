//! A period's exceptions: its late items and reversals.

use crate::support::{
    admin::{data, fields},
    statements::*,
    stellar::*,
    *,
};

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
    background_pass(&world).await;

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
