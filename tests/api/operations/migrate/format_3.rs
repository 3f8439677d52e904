//! Format 3, whose corrections kept their reasons on the escrow.

use super::*;

async fn format_3() -> World {
    filled(
        World::new().await,
        include_str!("../../../fixtures/format-3.json"),
    )
    .await
}

async fn outdated(world: &World) -> Value {
    serde_json::from_str::<Value>(&world.run(&["check", "--json"]).await.1).unwrap()["outdated"]["count"]
        .take()
}

#[tokio::test]
async fn format_3_opens_whole_before_and_after_migrating_which_moves_the_reasons() {
    let mut views = Vec::new();
    for (migrates, with_reasons) in [(false, 2), (true, 0)] {
        let (world, node) = (format_3().await, stellar::Node::start().await);
        node.ledger.lock().unwrap().latest = 1025;
        if migrates {
            assert!(
                world
                    .run(&["migrate", "--apply"])
                    .await
                    .1
                    .contains("Migrated: 2")
            );
        }
        let app = node.app(&world, &[("RECONCILE_INTERVAL_MS", "0")]).await;

        let (escrows, trail) = everything(&world, &app).await;

        let (events, _) = app.events("", 18).await;
        assert_eq!(
            (escrows.len(), trail.as_array().unwrap().len(), events.len()),
            (8, 19, 18)
        );
        let statement = &app.get("/api/v1/admin/statement").await.body["data"];
        assert_eq!(
            (&statement["assets"][0]["closing"], &statement["unreadable"]),
            (&json!("55"), &json!(0))
        );
        assert_eq!(app.discrepancies().await.len(), 6);
        for correction in [0, 6].map(|n| &escrows[n]["corrections"][0]) {
            assert_eq!(
                [&correction["by"], &correction["reason"]],
                ["ops", "Entered by mistake"]
            );
        }
        let telling = doc! { "$or": [{ "corrections.by": { "$exists": true } }, { "corrections.reason": { "$exists": true } }] };
        assert_eq!(
            (
                world.all("escrows", telling).await.len(),
                outdated(&world).await
            ),
            (with_reasons, json!(with_reasons))
        );
        let delivery = escrows[0]["delivery"]
            .as_str()
            .unwrap()
            .parse::<ObjectId>()
            .unwrap();
        world
            .set("deliveries", delivery, doc! { "userId": "ann" })
            .await;
        let shown = app
            .acting_as("ann", "user")
            .read(escrows[0]["_id"].as_str().unwrap())
            .await;
        assert!(
            !shown.is(200).text.contains("Entered by mistake"),
            "{}",
            shown.text
        );
        views.push((escrows, trail, events, statement["assets"].clone()));
    }
    assert_eq!(views[0], views[1]);
}

#[tokio::test]
async fn migrate_saves_a_reason_that_the_trail_lacks_and_takes_an_issuer_out_of_a_code() {
    let (world, issuer) = (format_3().await, stellar::address("usdcIssuer"));
    let [corrected, joined] = ["6b3428aed200e85fe88a2610", "6b3428aed200e85fe88a2617"]
        .map(|it| it.parse::<ObjectId>().unwrap());
    world
        .collection("escrow_audit")
        .delete_many(doc! { "action": "correct" })
        .await
        .unwrap();
    let code = format!("USDC:{issuer}");
    world
        .set(
            "escrows",
            joined,
            doc! { "asset": &code, "assetCode": &code, "assetIssuer": null },
        )
        .await;

    assert!(
        world
            .run(&["migrate", "--apply"])
            .await
            .1
            .contains("Migrated: 3")
    );

    let stored = world.stored("escrows", joined).await;
    assert_eq!(
        ["asset", "assetCode", "assetIssuer"].map(|it| stored.get_str(it).unwrap()),
        ["USDC", "USDC", issuer]
    );
    assert!(
        !world
            .stored("escrows", corrected)
            .await
            .to_string()
            .contains("Entered by mistake")
    );
    assert_eq!(
        world.app().await.read(corrected).await.escrow()["corrections"][0]["reason"],
        "Entered by mistake"
    );
    assert!(
        world
            .run(&["migrate", "--apply"])
            .await
            .1
            .contains("Migrated: 0")
    );
    assert_eq!(
        world
            .all("escrow_audit", doc! { "action": "correct" })
            .await
            .len(),
        2
    );
}
