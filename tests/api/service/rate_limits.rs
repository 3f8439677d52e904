//! Each caller's rate limit.

use crate::support::*;

#[tokio::test]
async fn each_caller_has_a_rate_limit_and_staff_have_none() {
    let world = World::new().await;
    let app = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "2")]).await;
    let (unknown, user) = (ObjectId::new(), app.acting_as("user", "user"));
    user.read(unknown).await.fails(404, "escrow_not_found");
    user.read(unknown).await.fails(404, "escrow_not_found");

    let limited = user.release(unknown, "hash").await;

    let wait: u32 = limited
        .fails(429, "rate_limited")
        .header("retry-after")
        .unwrap()
        .parse()
        .unwrap();
    assert!((2..=30).contains(&wait));
    world
        .audit_entry(doc! { "code": "rate_limited", "caller.userId": "user" })
        .await;
    app.acting_as("another", "user")
        .read(unknown)
        .await
        .fails(404, "escrow_not_found");
    let unlimited = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "0")]).await;
    for caller in [
        app.acting_as("a", "admin"),
        app.acting_as("s", "service"),
        unlimited.acting_as("user", "user"),
    ] {
        for _ in 0..5 {
            caller.read(unknown).await.fails(404, "escrow_not_found");
        }
    }
}

#[tokio::test]
async fn rate_limited_requests_are_summarised_even_at_shutdown() {
    let world = World::new().await;
    let mut app = world.app_with(&[("RATE_LIMIT_PER_MINUTE", "1")]).await;
    let (noisy, mut limited) = (app.acting_as("noisy", "user"), 0);
    for _ in 0..300 {
        limited += i64::from(noisy.release(ObjectId::new(), "hash").await.status == 429);
    }

    app.process.signal(Signal::SIGTERM);
    app.process.exit().await;

    let summaries = world
        .all("escrow_audit", doc! { "code": "rate_limited" })
        .await;
    assert!(summaries.len() < 15 && limited > 290);
    assert_eq!(
        summaries
            .iter()
            .map(|entry| entry.get_i64("count").unwrap())
            .sum::<i64>(),
        limited
    );
}
