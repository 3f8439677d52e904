//! Under full proof, a late repeat of a report that an admin has undone.

use crate::support::{stellar::*, *};

#[tokio::test]
async fn an_undone_refund_is_refused_for_good_unless_the_node_has_its_transaction() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (escrow, _) = node.fund(&app, 2).await;
    let refund = recorded("refund-2");
    let without_proof = world.app().await;
    without_proof.refund(escrow, &refund.hash).await.is(200);
    let undoing = json!({ "lockStatus": "locked", "deliveryStatus": "funded" });
    app.correct(escrow, undoing).await.is(200);

    let repeated = app.refund(escrow, &refund.hash).await;

    repeated
        .fails(409, "hash_reused")
        .mentions("An admin has corrected");
    assert_eq!(repeated.header("retry-after"), None);
    assert_eq!(books(&world).await, [Booked::locked(2)]);

    // Any other hash may yet reach a ledger.
    let unknown = app.refund(escrow, &new_hash()).await;
    assert_eq!(unknown.code(), "transaction_not_found");
    assert!(unknown.header("retry-after").is_some());

    node.execute(&refund);
    eventually("the node's proof brings the refund back", async || {
        app.refund(escrow, &refund.hash).await.status == 200
    })
    .await;
    assert_eq!(books(&world).await, [Booked::refunded(2).payer("40")]);
}
