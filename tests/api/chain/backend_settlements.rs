//! A settlement that the backend recorded gets its shares, its fee and its payee from the chain.

use crate::support::{statements::*, stellar::*, *};

/// Escrow 6 holds 10. Its release pays 9.75 and a fee of 0.25.
const NUMBER: u64 = 6;

fn release() -> ChainTransaction {
    recorded("release-6-and-7")
}

fn proved() -> Booked {
    Booked::released(NUMBER).payee("9.75").fee("0.25")
}

/// Records the release as the backend does: with its hash, and with no shares.
async fn backend_releases(world: &World, escrow: ObjectId, delivery: ObjectId) {
    let now = bson::DateTime::now();
    let listed = doc! { "hash": release().hash, "type": "release", "recordedAt": now };
    let change = doc! {
        "$set": {
            "status": "released",
            "lockStatus": "released",
            "releasedAt": now,
            "updatedAt": now,
        },
        "$push": { "transactions": listed },
    };
    let escrows = world.collection("escrows");
    escrows
        .update_one(doc! { "_id": escrow }, change)
        .await
        .unwrap();

    let completed = doc! { "status": "completed" };
    world.set("deliveries", delivery, completed).await;
}

async fn released_and_fees(app: &App) -> Value {
    let statement = statement(app, "").await;
    let usdc = &statement["assets"][0];
    json!([usdc["released"], usdc["fees"], usdc["closing"]])
}

async fn assert_shows_what_the_chain_paid(world: &World, app: &App, escrow: ObjectId) {
    assert_eq!(books(world).await, [proved()]);
    assert_eq!(
        app.read(escrow).await.escrow()["payeeAddress"],
        address("driver")
    );
    assert_eq!(released_and_fees(app).await, json!(["9.75", "0.25", "0"]));
}

#[tokio::test]
async fn the_follower_adds_them_once_to_a_release_that_was_recorded_while_the_service_was_stopped()
{
    for world in World::both().await {
        let node = Node::start().await;
        let mut app = node.app(&world, &[]).await;
        let (escrow, delivery) = node.fund(&app, NUMBER).await;
        node.followed(&world).await;
        app.process.kill();
        node.publish(&release());
        backend_releases(&world, escrow, delivery).await;

        let app = node.app(&world, &[]).await;
        node.followed(&world).await;

        assert_shows_what_the_chain_paid(&world, &app, escrow).await;
        // The transaction also released escrow 7, which nobody has recorded.
        assert_eq!(app.discrepancies().await, ["unrecorded_funding 7"]);

        // Without its position, the follower reads the release again.
        let before = world.stored("escrows", escrow).await;
        let positions = doc! { "cursor": { "$exists": true } };
        let state = world.collection("escrow_state");
        state.delete_many(positions).await.unwrap();
        node.followed(&world).await;
        app.release(escrow, &release().hash).await.replays();

        assert_eq!(world.stored("escrows", escrow).await, before);
        let by_follower = doc! { "escrowId": escrow, "caller.userId": "stellar" };
        assert_eq!(world.all("escrow_audit", by_follower).await.len(), 1);
    }
}

#[tokio::test]
async fn a_correction_that_sets_no_field_adds_them() {
    for world in World::both().await {
        let node = Node::start().await;
        let app = node.app(&world, &[]).await;
        let (escrow, delivery) = node.fund(&app, NUMBER).await;
        // The node has the transaction, and lists no event that the follower could read.
        node.execute(&release());
        backend_releases(&world, escrow, delivery).await;
        assert_eq!(released_and_fees(&app).await, json!(["10", "0", "0"]));

        app.correct(escrow, json!({})).await.is(200);

        assert_shows_what_the_chain_paid(&world, &app, escrow).await;
        assert_eq!(app.discrepancies().await, [""; 0]);
    }
}
