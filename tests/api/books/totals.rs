//! The totals of each asset.

use bson::Decimal128;

use crate::support::{statements::day, *};

#[tokio::test]
async fn totals_are_exact_and_count_what_they_leave_out() {
    let world = World::new().await;
    let app = world.app().await;
    let decimal = |digits: &str| digits.parse::<Decimal128>().unwrap();
    let usdc = |mut fields: Document| {
        fields.extend(
            doc! { "asset": Bson::Undefined, "assetCode": "USDC", "assetIssuer": "GISSUER" },
        );
        fields
    };
    for fields in [
        doc! { "amount": 0.1 },
        doc! { "amount": 0.2, "asset": "xlm", "lockStatus": "disputed" },
        doc! { "amount": decimal("999999999999999999999999999.9999999"), "status": "expired" },
        doc! { "amount": 5, "lockStatus": "pending" },
        doc! { "amount": 9_007_199_254_740_993_i64, "lockStatus": "released", "releasedAt": day(1) },
        doc! { "amount": 7, "lockStatus": "refunded", "refundedAt": day(2) },
        usdc(
            doc! { "amount": 100, "status": "released", "releasedAt": day(2), "settlement": { "payerAmount": 0, "payeeAmount": 97.5, "feeAmount": 2.5 } },
        ),
        usdc(
            doc! { "amount": 10, "status": "resolved", "resolvedAt": day(2), "settlement": { "payerAmount": 6, "payeeAmount": 4 } },
        ),
        usdc(doc! { "status": "resolved", "resolvedAt": day(1) }),
        usdc(
            doc! { "status": "resolved", "resolvedAt": day(1), "refundTransactionHash": "without-shares" },
        ),
        doc! { "amount": "ten" },
    ] {
        world.escrow_with(fields, doc! {}).await;
    }
    // The escrow without shares is counted as unreadable, and its funding stays held.
    let expected = |released: &str| {
        json!({ "unreadable": 2, "assets": [
        { "asset": "USDC", "assetIssuer": "GISSUER", "held": "2000", "released": "101.5", "refunded": "6", "fees": "2.5" },
        { "asset": "XLM", "held": "1000000000000000000000000000.2999999", "released": released, "refunded": "7", "fees": "0" },
    ] })
    };

    assert_eq!(
        app.get("/api/v1/admin/totals").await.body["data"],
        expected("9007199254740993")
    );
    assert_eq!(
        app.get("/api/v1/admin/totals?from=2026-01-02&to=2026-01-03")
            .await
            .body["data"],
        expected("0")
    );
    for path in ["totals", "escrows.csv", "status"] {
        app.acting_as("machine", "service")
            .get(&format!("/api/v1/admin/{path}"))
            .await
            .fails(403, "forbidden");
    }
}
