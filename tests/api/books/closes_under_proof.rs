//! Under proof, a close waits until the follower has passed the end of the period.

use crate::support::{statements::*, stellar::*, *};

async fn assert_one_page_reaches_september(node: &Node) {
    let world = World::new().await;
    node.ledger.lock().unwrap().latest = 20_000;
    let proxy = Proxy::to(node.url.rsplit(':').next().unwrap().parse().unwrap()).await;
    let _later_pages = [(); 20].map(|()| proxy.trap("cursor", Effect::HoldRequest));
    let app = node
        .app(
            &world,
            &[(
                "STELLAR_RPC_URL",
                &format!("http://127.0.0.1:{}", proxy.port),
            )],
        )
        .await;
    eventually("one page is read", async || {
        app.get("/api/v1/admin/status").await.body["data"]["chain"]["lagLedgers"].is_u64()
    })
    .await;

    ask_to_close(&app, "2026-10-01")
        .await
        .fails(409, "follower_behind");
    close(&app, "2026-09-01").await;
}

#[tokio::test]
async fn a_follower_that_is_behind_has_reached_its_last_event_however_slowly_ledgers_have_closed_since()
 {
    let node = Node::start().await;
    // Funded on 21 September. Ledgers of 5 s would put the cursor within the last day.
    node.publish(&recorded("fund-1"));

    assert_one_page_reaches_september(&node).await;
}

#[tokio::test]
async fn a_follower_that_is_behind_and_has_met_no_event_has_reached_the_nodes_oldest_ledger() {
    let node = Node::start().await;
    // 21 September.
    node.ledger.lock().unwrap().oldest_close_time = Some("1790000000");

    assert_one_page_reaches_september(&node).await;
}

#[tokio::test]
async fn under_proof_a_close_waits_for_the_follower_and_a_late_report_counts_after_it() {
    let (world, node) = (World::new().await, Node::start().await);
    node.suffer(Some(Trouble::Answers(503, String::new())));
    let app = node.app(&world, &[]).await;
    let refused = ask_to_close(&app, "2026-10-01").await;
    assert!(
        refused
            .fails(409, "follower_behind")
            .header("retry-after")
            .is_some()
    );

    node.suffer(None);
    let (escrow, _) = node.fund(&app, 1).await;
    node.publish(&recorded("fund-2"));
    node.followed(&world).await;
    app.discrepancies_become(&["unrecorded_funding 2"]).await;
    let september = close(&app, "2026-10-01").await;
    node.execute(&recorded("release-1"));
    app.release(escrow, &recorded("release-1").hash)
        .await
        .is(200);

    assert_eq!(
        (line(&september).as_str(), &september["openDiscrepancies"]),
        ("funded 100, closing 100", &json!(1))
    );
    assert_eq!(figures(&app, "to=2026-10-01").await, line(&september));
    let late = "2026-10-01T00:00:00.000Z 2026-09-21T15:40:10.000Z";
    assert_eq!(
        columns(
            &file(&app, "from=2026-10-01").await,
            "at movedAt type signedAmount payeeAddress"
        ),
        [
            format!("{late} released -97.5 {}", address("driver")),
            format!("{late} fee -2.5")
        ]
    );
}
