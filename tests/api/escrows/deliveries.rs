//! A delivery, as an operator reads it.

use crate::support::{admin::data, statements::*, stellar::*, *};

#[tokio::test]
async fn a_delivery_is_read_with_its_people_and_terms_and_nothing_else() {
    let world = World::new().await;
    let app = world.app().await;
    let whole = doc! {
        "status": "delivered", "isDeleted": true, "userId": "shop", "recipient": "bob", "driverId": "ann",
        "trackingNumber": "T-1", "proofOfDelivery": { "photos": ["door.jpg"] }, "escrowAmount": 12.5,
        "escrowAsset": { "code": "USDC", "issuer": address("usdcIssuer") }, "fundBy": on("10-06"),
        "dropoffAddress": "Private",
    };
    let shown = json!({
        "status": "delivered", "isDeleted": true, "customers": ["shop", "bob"], "drivers": ["ann"],
        "trackingNumber": "T-1", "hasProofOfDelivery": true, "escrowAmount": "12.5",
        "escrowAsset": format!("USDC:{}", address("usdcIssuer")), "fundBy": "2025-10-06T00:00:00.000Z",
    });
    let bare = json!({
        "status": "pending", "isDeleted": false, "customers": [], "drivers": [], "hasProofOfDelivery": false,
    });
    let mut with_a_code = bare.clone();
    with_a_code["escrowAsset"] = json!("XLM");

    for (mut stored, mut expected) in [
        (whole, shown),
        (doc! { "escrowAsset": "XLM" }, with_a_code),
        (doc! { "proofOfDelivery": { "photos": [] } }, bare.clone()),
        (doc! { "escrowAmount": "many", "fundBy": "soon" }, bare),
    ] {
        let id = ObjectId::new();
        stored.insert("_id", id);
        world.insert("deliveries", stored).await;
        expected["id"] = json!(id.to_hex());

        assert_eq!(
            data(&app, &format!("deliveries/{id}")).await["delivery"],
            expected
        );
    }
    app.get(&format!("/api/v1/admin/deliveries/{}", ObjectId::new()))
        .await
        .fails(404, "delivery_not_found");
}
