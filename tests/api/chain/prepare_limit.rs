//! How many different calls one number can be prepared with.

use crate::support::{orders::*, signing::*, *};

#[tokio::test]
async fn the_21st_different_preparation_of_a_number_is_refused_and_the_first_can_still_be_paid() {
    let world = World::new().await;
    let (node, app) = following(&world).await;
    let order = Order::new(&world, &app, "ann").await;
    let first = order.call().await;
    for amount in 2..=20 {
        order.change(&world, doc! { "escrowAmount": amount }).await;
        let prepared = order.prepare().await;
        assert_eq!(number_in(prepared.is(200).call()), number_in(&first));
    }
    let before = order.escrows(&world).await;

    order.change(&world, doc! { "escrowAmount": 21 }).await;
    let refused = order.prepare().await;

    refused
        .fails(409, "invalid_state")
        .mentions("20 different terms");
    assert_eq!(order.escrows(&world).await, before);

    order.change(&world, doc! { "escrowAmount": 100 }).await;
    assert_eq!(*order.prepare().await.is(200).call(), first);
    node.publish(&signed(&first));
    order.becomes_funded(&world).await;
}
