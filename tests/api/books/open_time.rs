//! When a change to a closed escrow shows, though open time reads only some of the escrows.

use crate::support::{statements::*, *};

async fn delete(world: &World, escrow: &Escrow) {
    let escrows = world.collection("escrows");
    escrows.delete_one(doc! { "_id": escrow.id }).await.unwrap();
}

#[tokio::test]
async fn a_silent_edit_and_a_deletion_show_in_a_preview_at_once_and_elsewhere_after_the_pass() {
    let world = World::new().await;
    let app = world.app().await;
    let edited = held(&world, 100, "ann", doc! {}).await;
    let deleted = held(&world, 20, "ann", doc! {}).await;
    close(&app, "2025-11-01").await;

    world
        .set("escrows", edited.id, doc! { "amount": 103 })
        .await;
    delete(&world, &deleted).await;

    let changed = "opening 120, funded -17, closing 103";
    let preview = app
        .admin_post("periods?dryRun=true", &json!({ "to": "2025-12-01" }))
        .await;
    assert_eq!(line(&preview.is(200).body["data"]["period"]), changed);
    assert_eq!(figures(&app, NOVEMBER).await, "opening 120, closing 120");

    background_pass(&world).await;
    assert_eq!(figures(&app, NOVEMBER).await, changed);
    assert_eq!(
        figures(&app, &format!("{NOVEMBER}&driverId=ann")).await,
        changed
    );
    assert_eq!(by_driver(&app, NOVEMBER).await, [format!("ann: {changed}")]);
}

#[tokio::test]
async fn a_note_that_nobody_has_renewed_for_an_hour_is_not_used() {
    let world = World::new().await;
    let until = bson::DateTime::now().saturating_add_millis(3_600_000);
    let lease = doc! { "_id": "lease books", "holder": "stuck", "until": until };
    world.insert("escrow_state", lease).await;
    let app = world.app().await;
    let escrow = held(&world, 100, "ann", doc! {}).await;
    close(&app, "2025-11-01").await;
    delete(&world, &escrow).await;

    age_note(&world, 61).await;

    assert_eq!(figures(&app, NOVEMBER).await, "opening 100, funded -100");
}

#[tokio::test]
async fn every_other_change_shows_at_once_among_few_changed_escrows_and_among_many() {
    for others in [1, 1100] {
        let world = World::new().await;
        let app = world.app().await;
        let reassigned = held(&world, 1, "ann", doc! {}).await;
        let undated = held(&world, 20, "ann", doc! { "updatedAt": Bson::Null }).await;
        let dated_in_text = held(&world, 300, "ann", doc! { "updatedAt": "today" }).await;
        let recorded = doc! { "customers": ["shop"], "drivers": ["ann"] };
        let later = doc! { "releasedAt": on("11-02"), "settledFor": recorded };
        paid(&world, 4000, "bob", later).await;
        world
            .insert("escrows", doc! { "_id": "odd", "updatedAt": on("09-03") })
            .await;
        close(&app, "2025-11-01").await;

        let edit = doc! { "amount": 2, "updatedAt": bson::DateTime::now() };
        world.set("escrows", reassigned.id, edit).await;
        world
            .set(
                "deliveries",
                reassigned.delivery,
                doc! { "driverId": "bob" },
            )
            .await;
        world
            .set("escrows", undated.id, doc! { "amount": 40 })
            .await;
        world
            .set("escrows", dated_in_text.id, doc! { "amount": 600 })
            .await;
        // Imported, with an old `updatedAt`.
        held(&world, 50_000, "ann", doc! {}).await;
        let pending = doc! { "amount": 1, "lockStatus": "pending", "updatedAt": on("11-05") };
        world
            .collection("escrows")
            .insert_many(vec![pending; others])
            .await
            .unwrap();

        assert_eq!(
            figures(&app, &format!("{NOVEMBER}&driverId=ann")).await,
            "opening 321, funded 50321, released 4000, closing 46642"
        );
        let whole = statement(&app, NOVEMBER).await;
        assert_eq!(
            line(&whole),
            "opening 4321, funded 50321, released 4000, closing 50642"
        );
        assert_eq!(whole["unreadable"], 1);
    }
}

#[tokio::test]
async fn periods_that_were_closed_without_balances_give_the_same_figures_and_then_get_them() {
    let world = World::new().await;
    let app = world.app().await;
    held(&world, 100, "ann", doc! {}).await;
    held(&world, 20, "shop", doc! { "asset": "USDC" }).await;
    paid(&world, 3, "bob", doc! {}).await;
    close(&app, "2025-10-01").await;
    close(&app, "2025-11-01").await;
    let views = async || {
        let shop = app.acting_as("shop", "user");
        let own = shop.get(&format!("/api/v1/statement?{NOVEMBER}")).await;
        let mut seen = vec![own.is(200).body["data"].clone()];
        for month in [OCTOBER, NOVEMBER] {
            for query in [
                "groupBy=driver",
                "groupBy=customer&asset=xlm",
                "driverId=bob&steps=2",
            ] {
                seen.push(statement(&app, &format!("{month}&{query}")).await);
            }
        }
        seen
    };
    let with_balances = views().await;
    assert_eq!(
        line(&with_balances[0]),
        "opening 20, closing 20; opening 100, closing 100"
    );
    let stored = world.all("escrow_period_balances", doc! {}).await.len();

    // As version 0.4 leaves them.
    world
        .collection("escrow_period_balances")
        .drop()
        .await
        .unwrap();
    let note = doc! { "_id": "open escrows" };
    world
        .collection("escrow_state")
        .delete_one(note.clone())
        .await
        .unwrap();

    assert_eq!(views().await, with_balances);
    eventually("the balances are back", async || {
        world.all("escrow_period_balances", doc! {}).await.len() == stored
    })
    .await;
    assert_eq!(world.all("escrow_state", note).await.len(), 1);
    assert_eq!(views().await, with_balances);
}
