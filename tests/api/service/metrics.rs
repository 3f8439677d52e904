//! The Prometheus metrics.

use crate::support::*;

#[tokio::test]
async fn metrics_count_what_happened_and_name_no_id() {
    let world = World::new().await;
    let (app, escrow) = (world.app().await, world.escrow().await);
    for hash in ["hash", "hash", "other"] {
        app.release(&escrow, hash).await;
    }
    app.read(&escrow).await;
    app.get(&format!("/nowhere/{escrow}")).await;

    let expected = [
        (
            r#"escrow_operations_total{action="release",outcome="success"}"#,
            1.0,
        ),
        (
            r#"escrow_operations_total{action="release",outcome="replayed"}"#,
            1.0,
        ),
        (
            r#"escrow_operations_total{action="release",outcome="already_released"}"#,
            1.0,
        ),
        (
            r#"escrow_request_seconds_count{route="/api/v1/escrow/release",status="200"}"#,
            2.0,
        ),
        (
            r#"escrow_request_seconds_count{route="/api/v1/escrow/{id}",status="200"}"#,
            1.0,
        ),
        (
            r#"escrow_request_seconds_count{route="unknown",status="404"}"#,
            1.0,
        ),
        (r#"escrow_dependency_up{dependency="mongodb"}"#, 1.0),
        (r#"escrow_dependency_up{dependency="redis"}"#, 1.0),
    ];
    for (series, value) in expected {
        assert_eq!(app.metric(series).await, value, "{series}");
    }
    for timed in ["lock_wait", "lock_hold", "commit"] {
        assert!(
            app.metric(&format!("escrow_{timed}_seconds_count")).await >= 1.0,
            "{timed}"
        );
    }
    assert!(
        !app.with_token(None)
            .get("/metrics")
            .await
            .is(200)
            .text
            .contains(&escrow.to_string())
    );
}

#[tokio::test]
async fn failures_are_counted_from_zero_so_that_the_first_one_shows_as_an_increase() {
    let world = World::new().await;
    let page = world.app().await.get("/metrics").await.text;

    assert!(
        page.contains(
            "escrow_operations_total{action=\"release\",outcome=\"outcome_unknown\"} 0\n"
        )
    );
    assert!(page.contains("escrow_lock_failures_total{cause=\"timeout\"} 0\n"));
}
