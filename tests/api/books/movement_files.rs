//! The file of movements, over closed and open time.

use std::collections::HashSet;

use crate::support::{statements::*, *};

#[tokio::test]
async fn the_file_is_in_time_order_with_signed_amounts_and_is_the_same_once_its_period_is_closed() {
    let world = World::new().await;
    let app = world.app().await;
    let escrow = paid(&world, 100, "ann", shares(0, 98, 3)).await;
    world
        .set("escrows", escrow.id, doc! { "payeeAddress": "GANN" })
        .await;
    let refunded =
        doc! { "lockStatus": "refunded", "lockedAt": on("09-01"), "refundedAt": on("09-20") };
    held(&world, 5, "bob", refunded).await;

    let open = file(&app, "").await;

    assert!(
        open.lines()
            .next()
            .unwrap()
            .ends_with(",transactionHash,id,signedAmount,movedAt,trackingNumber,payeeAddress")
    );
    assert_eq!(
        columns(
            &open,
            "at type amount signedAmount customer driver trackingNumber payeeAddress"
        ),
        [
            "2025-09-01T00:00:00.000Z funded 5 5 shop bob T-5",
            "2025-09-03T00:00:00.000Z funded 100 100 shop ann T-100",
            "2025-09-20T00:00:00.000Z refunded 5 -5 shop bob T-5",
            "2025-10-06T00:00:00.000Z released 98 -98 shop ann T-100 GANN",
            "2025-10-06T00:00:00.000Z fee 3 -3 shop ann T-100",
            "2025-10-06T00:00:00.000Z adjustment 1 1 shop ann T-100",
        ]
    );
    assert_eq!(columns(&open, "movedAt"), columns(&open, "at"));
    for to in ["2025-09-10", "2025-11-01"] {
        close(&app, to).await;
        assert_eq!(file(&app, "").await, open);
    }
}

#[tokio::test]
async fn a_file_too_large_to_sort_in_memory_is_whole_and_in_order_open_and_closed() {
    let world = World::new().await;
    let app = world.app().await;
    // The later an escrow was stored, the earlier its money moved.
    let escrows = (0..3000).map(|n: i64| {
        let [funded, released] = ["09-03", "10-06"].map(|day| on(day).saturating_add_millis(-n));
        doc! { "delivery": ObjectId::new(), "amount": n + 1, "asset": "XLM", "lockStatus": "released", "lockedAt": funded, "releasedAt": released }
    });
    world
        .collection("escrows")
        .insert_many(escrows)
        .await
        .unwrap();
    held(&world, 1, "ann", doc! { "amount": "many" }).await;

    let open = file(&app, "").await;

    let expected = ["funded ", "released -"]
        .into_iter()
        .flat_map(|kind| (1..=3000).rev().map(move |n| format!("{kind}{n}")));
    assert!(
        columns(&open, "type signedAmount")
            .into_iter()
            .eq(expected.chain(["unreadable".to_owned()]))
    );
    let ids = columns(&open, "id");
    assert_eq!(HashSet::<&String>::from_iter(&ids[..6000]).len(), 6000);
    let period = close(&app, "2025-11-01").await;
    assert_eq!(line(&period), "funded 4501500, released 4501500");
    assert!(columns(&period_file(&app, &period).await, "id") == ids[..6000]);
}

#[tokio::test]
async fn a_file_whose_draft_expires_under_it_breaks_off_rather_than_ends_short() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;
    let escrow = |_| doc! { "amount": 1, "asset": "XLM", "lockStatus": "released", "lockedAt": on("09-03"), "releasedAt": on("10-06") };
    world
        .collection("escrows")
        .insert_many((0..3000).map(escrow))
        .await
        .unwrap();
    let reading = proxy.trap_when(
        |it| it.contains("find\0") && it.contains("escrow_drafts"),
        Effect::HoldRequest,
    );
    let download = Reply::to(app.request(reqwest::Method::GET, "/api/v1/admin/movements.csv"));

    let expire = async move {
        reading.sprung().await;
        world
            .collection("escrow_drafts")
            .delete_one(doc! {})
            .await
            .unwrap();
        world
    };

    assert!(tokio::join!(download, expire).0.is_err());
    app.logged("some of the stored rows are gone").await;
}
