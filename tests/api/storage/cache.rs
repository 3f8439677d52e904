//! The cache of settled escrows.

use crate::support::*;

const LONG: app::Settings = &[("REDIS_CACHE_TTL_SECONDS", "500")];

fn key(escrow: &Escrow) -> String {
    format!("escrow:cache:{escrow}")
}

#[tokio::test]
async fn only_settled_escrows_are_cached_and_only_when_read() {
    let world = World::new().await;
    let app = world.app_with(LONG).await;
    let tied = doc! { "formerContractId": "made-up" };
    let escrow = world.escrow_with(tied, doc! {}).await;
    let by_delivery = format!("delivery/{}", escrow.delivery);
    app.read(&escrow).await.is(200);
    app.release(&escrow, "hash").await.is(200);
    assert_eq!(world.redis.get(&key(&escrow)).await, None);

    let from_database = [
        app.read(&escrow).await.text,
        app.read(&by_delivery).await.text,
    ];
    world
        .collection("escrows")
        .delete_many(doc! {})
        .await
        .unwrap();

    assert_eq!(
        [
            app.read(&escrow).await.text,
            app.read(&by_delivery).await.text
        ],
        from_database
    );
    assert!((400..=500).contains(&world.redis.run::<i64>(&["TTL", &key(&escrow)]).await));
    let uncached = world.app_with(&[("REDIS_CACHE_TTL_SECONDS", "0")]).await;
    uncached.read(&escrow).await.fails(404, "escrow_not_found");
}

#[tokio::test]
async fn permission_follows_the_delivery_as_it_is_now() {
    let world = World::new().await;
    let app = world.app_with(LONG).await;
    let escrow = world
        .escrow_with(
            doc! { "lockStatus": "refunded" },
            doc! { "driverId": "driver" },
        )
        .await;
    let driver = app.acting_as("driver", "driver");
    driver.read(&escrow).await.is(200);

    world
        .set(
            "deliveries",
            escrow.delivery,
            doc! { "driverId": "another" },
        )
        .await;

    driver.read(&escrow).await.fails(403, "forbidden");
    assert_eq!(
        app.metric("escrow_cache_reads_total{result=\"hit\"}").await,
        1.0
    );
}

#[tokio::test]
async fn a_bad_entry_falls_through_and_no_entry_decides_about_money() {
    let mut world = World::new().await;
    let (app, settled, locked) = (
        world.app().await,
        world.escrow().await,
        world.escrow().await,
    );
    let truth = app.release(&settled, "hash").await.escrow().clone();
    let lie = truth
        .to_string()
        .replace(&settled.to_string(), &locked.to_string());
    for corrupt in ["", "{\"_id\":", "{}", &lie] {
        world.redis.set(&key(&settled), corrupt).await;
        assert_eq!(app.read(&settled).await.escrow(), &truth);
    }

    world.redis.set(&key(&locked), &lie).await;
    app.release(&locked, "another").await.is(200);

    world.redis.process.kill();
    assert_eq!(app.read(&settled).await.escrow(), &truth);
}

#[tokio::test]
async fn by_default_the_backends_edit_or_removal_soon_shows_and_a_correction_then_passes() {
    let world = World::new().await;
    let (app, edited, removed) = (
        world.app().await,
        world.escrow().await,
        world.escrow().await,
    );
    for escrow in [&edited, &removed] {
        app.release(escrow, &new_hash()).await.is(200);
        app.read(escrow).await.is(200);
        assert!(world.redis.run::<i64>(&["PTTL", &key(escrow)]).await <= 2000);
    }

    world
        .set(
            "escrows",
            edited.id,
            doc! { "amount": 7, "updatedAt": bson::DateTime::now() },
        )
        .await;
    world
        .collection("escrows")
        .delete_one(doc! { "_id": removed.id })
        .await
        .unwrap();

    eventually("the edit shows", async || {
        app.read(&edited).await.escrow()["amount"] == 7
    })
    .await;
    eventually("the removal shows", async || {
        app.read(&removed).await.status == 404
    })
    .await;
    app.correct(&edited, json!({ "amount": 1000 }))
        .await
        .is(200);
}

#[tokio::test]
async fn an_entry_is_plain_json_and_a_correction_clears_it_for_good() {
    let world = World::new().await;
    let (app, escrow) = (world.app_with(LONG).await, world.escrow().await);
    let names = [escrow.to_string(), format!("delivery/{}", escrow.delivery)];
    let read_all = async || {
        [
            app.read(&names[0]).await.text,
            app.read(&names[1]).await.text,
        ]
    };
    let keys = async || {
        world
            .redis
            .run::<Vec<String>>(&["KEYS", "escrow:cache*"])
            .await
            .len()
    };
    app.release(&escrow, "hash").await.is(200);
    read_all().await;
    let entry: Value =
        serde_json::from_str(&world.redis.get(&key(&escrow)).await.unwrap()).unwrap();
    assert_eq!(
        (&entry["lockStatus"], keys().await),
        (&json!("released"), 2)
    );

    app.correct(&escrow, json!({ "transactionHash": "real" }))
        .await
        .is(200);

    assert!(read_all().await.iter().all(|text| text.contains("real")));
    assert_eq!(keys().await, 0);
}

#[tokio::test]
async fn a_mistake_leaves_the_cache_although_its_correction_could_not_clear_it() {
    let world = World::new().await;
    let (proxy, escrow) = (Proxy::to(world.redis.port).await, world.escrow().await);
    let through_proxy = format!("redis://127.0.0.1:{}", proxy.port);
    let (reader, app) = (
        world.app().await,
        world.app_with(&[("REDIS_URL", &through_proxy)]).await,
    );
    app.release(&escrow, "hash").await.is(200);
    let request = reader
        .correction(&escrow, json!({ "lockStatus": "locked" }))
        .await;
    let frozen = proxy.trap("escrow:cache:", Effect::HoldRequest);

    app.post("correct", &request).await.is(200);

    frozen.sprung().await;
    eventually("the correction shows", async || {
        reader.read(&escrow).await.escrow()["lockStatus"] == "locked"
    })
    .await;
}
