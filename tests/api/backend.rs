//! This service beside each generation of the Node backend, through real Mongoose.

use crate::support::{client::funding, *};

async fn fund(app: &App, changes: Value) -> (String, String) {
    let escrow = app.post("fund", &funding(changes)).await.is(201).escrow().clone();
    (escrow["_id"].as_str().unwrap().to_owned(), escrow["delivery"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn an_escrow_funded_here_is_read_and_changed_there_and_released_here() {
    for (world, generation) in World::both().await.iter().zip(["older", "newest"]) {
        let (app, backend) = (world.app().await, Backend { generation, world });
        let terms = json!({ "asset": "usdc", "assetIssuer": "GISSUER", "fundedBy": "GPAYER" });
        let (id, delivery) = fund(&app, terms).await;

        let seen = backend.read(&delivery).await;
        let shown = |names: &[&str]| Value::from_iter(names.iter().map(|name| seen[name].clone()));
        match generation {
            "older" => {
                assert_eq!(shown(&["state", "asset", "fundedBy"]), json!(["locked", "usdc", "GPAYER"]))
            }
            _ => assert_eq!(
                shown(&["state", "assetCode", "assetIssuer", "payerAddress", "expiresAt"]),
                json!([
                    "locked",
                    "USDC",
                    "GISSUER",
                    "GPAYER",
                    app.read(&id).await.escrow()["expiresAt"].as_str().unwrap()
                ])
            ),
        }

        backend.run("set", &delivery, "disputed").await;
        app.release(&id, "hash").await.fails(409, "invalid_state").mentions("disputed");
        backend.run("set", &delivery, "locked").await;
        app.release(&id, "hash").await.is(200);

        for generation in ["older", "newest"] {
            let seen = Backend { generation, world }.read(&delivery).await;
            assert_eq!([&seen["state"], &seen["transactions"][1]["hash"]], ["released", "hash"], "{seen}");
        }
        assert_eq!(backend.run("release", &delivery, "again").await["error"], "cannot release from released");
    }
}

#[tokio::test]
async fn an_escrow_is_released_on_the_other_side_from_where_it_was_funded() {
    for (world, generation) in World::both().await.iter().zip(["newest", "older"]) {
        let (app, backend) = (world.app().await, Backend { generation, world });
        let theirs = ObjectId::new();
        world.insert("deliveries", doc! { "_id": theirs, "status": "in_progress" }).await;
        let id = backend.run("fund", theirs, "in").await["_id"].as_str().unwrap().to_owned();

        assert_eq!(app.read(&id).await.escrow()["lockStatus"], "locked");
        app.release(&id, "out").await.is(200);
        assert_eq!(backend.read(theirs).await["state"], "released");

        let (id, ours) = fund(&app, json!({})).await;
        assert_eq!(backend.run("release", &ours, "by-node").await["state"], "released");
        assert_eq!(app.release(&id, "by-node").await.replays().escrow()["lockStatus"], "released");
        app.refund(&id, "other").await.fails(409, "already_released");
    }
}

#[tokio::test]
async fn when_both_generations_change_our_escrow_a_settlement_outranks_and_otherwise_status_decides() {
    let world = World::new().await;
    let app = world.app().await;
    for (first, second, state) in [
        ("released", "expired", "released"),
        ("disputed", "refunded", "refunded"),
        ("disputed", "expired", "expired"),
    ] {
        let (id, _) = fund(&app, json!({})).await;
        world
            .set("escrows", id.parse::<ObjectId>().unwrap(), doc! { "lockStatus": first, "status": second })
            .await;
        assert_eq!(app.read(&id).await.escrow()["lockStatus"], state);
    }
    let theirs = world.escrow_with(doc! { "lockStatus": "released", "status": "locked" }, doc! {}).await;
    assert_eq!(app.read(&theirs).await.escrow()["lockStatus"], "locked");
}

#[tokio::test]
async fn a_pending_escrow_of_the_older_backend_is_locked_for_both() {
    let world = World::new().await;
    let app = world.app_with(&[("ESCROW_LOCK_TTL_SECONDS", "0")]).await;
    let escrow = world.escrow_with(doc! { "lockStatus": "pending", "transactions": [] }, doc! {}).await;

    fund(&app, json!({ "deliveryId": escrow.delivery.to_hex() })).await;

    let seen = Backend { generation: "newest", world: &world }.read(escrow.delivery).await;
    assert_eq!([&seen["state"], &seen["expiresAt"]], [&json!("locked"), &Value::Null], "{seen}");
}
