//! The backend limits no text, so its records can be as large as MongoDB allows.

use futures_util::future::join_all;

use crate::support::{statements::*, *};

const MAX_DOCUMENT_BYTES: usize = 16 << 20;

fn megabytes(count: usize) -> String {
    "x".repeat(count << 20)
}

/// Gives the document a text field that makes it as large as a document can be.
async fn fill_up(world: &World, collection: &str, id: ObjectId, field: &str) {
    world.set(collection, id, doc! { field: "" }).await;
    let size = world.stored(collection, id).await.to_vec().unwrap().len();
    world
        .set(
            collection,
            id,
            doc! { field: "x".repeat(MAX_DOCUMENT_BYTES - size) },
        )
        .await;
}

#[tokio::test]
async fn a_period_closes_although_deliveries_hold_megabytes_of_text() {
    let world = World::new().await;
    let app = world.app().await;
    for field in ["trackingNumber", "trackingNumber", "driverId"] {
        let escrow = paid(&world, 10, "ann", doc! {}).await;
        world
            .set("deliveries", escrow.delivery, doc! { field: megabytes(9) })
            .await;
    }

    let period = close(&app, "2025-11-01").await;

    let file = period_file(&app, &period).await;
    let cut = format!("{}…", "x".repeat(512));
    assert_eq!(
        columns(&file, "trackingNumber")
            .iter()
            .filter(|text| **text == cut)
            .count(),
        4
    );
    assert_eq!(
        columns(&file, "driver")
            .iter()
            .filter(|text| **text == cut)
            .count(),
        2
    );
    assert_eq!(figures(&app, "").await, "funded 30, released 30");
}

#[tokio::test]
async fn escrows_with_megabytes_of_notes_are_released_and_corrected_and_keep_their_notes() {
    for world in World::both().await {
        let app = world.app().await;
        let mut escrows = Vec::new();
        for _ in 0..3 {
            escrows.push(
                world
                    .escrow_with(doc! { "resolutionNotes": megabytes(9) }, doc! {})
                    .await,
            );
        }

        let replies = join_all(
            escrows
                .iter()
                .map(|escrow| app.begin_release(escrow, &new_hash())),
        )
        .await;
        app.correct(&escrows[0], json!({ "amount": 999 }))
            .await
            .is(200);

        for (escrow, reply) in escrows.iter().zip(replies) {
            let reply = reply.unwrap().unwrap();
            assert_eq!(
                reply.is(200).escrow()["resolutionNotes"],
                format!("{}…", "x".repeat(10_000))
            );
            world.assert_released_once(escrow).await;
            let stored = world.stored("escrows", escrow.id).await;
            assert_eq!(stored.get_str("resolutionNotes").unwrap().len(), 9 << 20);
        }
    }
}

#[tokio::test]
async fn an_escrow_with_no_room_left_is_named_with_its_field() {
    for world in World::both().await {
        let app = world.app().await;
        for field in ["resolutionNotes", "somethingOfTheBackends"] {
            let escrow = world.escrow().await;
            fill_up(&world, "escrows", escrow.id, field).await;

            let reply = app.release(&escrow, field).await;

            reply
                .fails(500, "invalid_record")
                .mentions(&escrow.to_string())
                .mentions(field);
            world.assert_untouched(&escrow).await;
            world
                .set("escrows", escrow.id, doc! { field: "Short" })
                .await;
            app.release(&escrow, field).await.is(200);
        }
    }
}

#[tokio::test]
async fn a_delivery_with_no_room_left_is_named_with_its_field() {
    let world = World::new().await;
    let app = world.app().await;
    let escrow = world.escrow().await;
    fill_up(&world, "deliveries", escrow.delivery, "trackingNumber").await;

    let reply = app.release(&escrow, "hash").await;

    reply
        .fails(500, "invalid_record")
        .mentions(&escrow.to_string())
        .mentions("trackingNumber");
    world.assert_untouched(&escrow).await;
}
