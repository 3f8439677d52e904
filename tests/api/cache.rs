use crate::support::*;

fn key(escrow: &Escrow) -> String {
    format!("escrow:cache:{escrow}")
}

#[tokio::test]
async fn only_settled_escrows_are_cached_and_only_when_read() {
    let world = World::new().await;
    let (app, escrow) = (world.app_with(&[("REDIS_CACHE_TTL_SECONDS", "500")]).await, world.escrow().await);
    let by_delivery = format!("delivery/{}", escrow.delivery);
    app.read(&escrow).await.is(200);
    app.release(&escrow, "hash").await.is(200);
    assert_eq!(world.redis.get(&key(&escrow)).await, None);

    let from_database = [app.read(&escrow).await.text, app.read(&by_delivery).await.text];
    world.collection("escrows").delete_many(doc! {}).await.unwrap();

    assert_eq!([app.read(&escrow).await.text, app.read(&by_delivery).await.text], from_database);
    assert!((400..=500).contains(&world.redis.run::<i64>(&["TTL", &key(&escrow)]).await));
    let uncached = world.app_with(&[("REDIS_CACHE_TTL_SECONDS", "0")]).await;
    uncached.read(&escrow).await.fails(404, "escrow_not_found");
}

#[tokio::test]
async fn permission_follows_the_delivery_as_it_is_now() {
    let world = World::new().await;
    let app = world.app().await;
    let escrow = world.escrow_with(doc! { "lockStatus": "refunded" }, doc! { "driverId": "driver" }).await;
    let driver = app.acting_as("driver", "driver");
    driver.read(&escrow).await.is(200);

    world.set("deliveries", escrow.delivery, doc! { "driverId": "another" }).await;

    driver.read(&escrow).await.fails(403, "forbidden");
    assert_eq!(app.metric("escrow_cache_reads_total{result=\"hit\"}").await, 1.0);
}

#[tokio::test]
async fn a_bad_entry_falls_through_and_no_entry_decides_about_money() {
    let mut world = World::new().await;
    let (app, settled, locked) = (world.app().await, world.escrow().await, world.escrow().await);
    let truth = app.release(&settled, "hash").await.escrow().clone();
    let lie = truth.to_string().replace(&settled.to_string(), &locked.to_string());
    for corrupt in ["", "{\"_id\":", "{}", &lie] {
        world.redis.set(&key(&settled), corrupt).await;
        assert_eq!(app.read(&settled).await.escrow(), &truth);
    }

    world.redis.set(&key(&locked), &lie).await;
    app.release(&locked, "another").await.is(200);

    world.redis.process.kill();
    assert_eq!(app.read(&settled).await.escrow(), &truth);
}
