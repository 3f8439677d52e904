//! An escrow has one state, whatever mix of fields it is stored with.

use std::collections::BTreeSet;

use crate::support::*;

const STATES: [&str; 7] = [
    "pending", "locked", "disputed", "expired", "released", "refunded", "resolved",
];

/// Every pair of state fields, with each thing that can overrule them.
fn documents() -> Vec<Document> {
    let listing = |kind: &str| doc! { "transactions": [{ "hash": kind, "type": kind }] };
    let mut split = listing("refund");
    split.insert(
        "settlement",
        doc! { "payerAmount": 0.5, "payeeAmount": 0.5 },
    );
    let extras = [
        doc! {},
        doc! { "expiredAt": bson::DateTime::MIN },
        listing("release"),
        listing("refund"),
        doc! { "releaseTransactionHash": "release" },
        doc! { "refundTransactionHash": "refund" },
        split,
    ];
    let or_absent = || STATES.map(Some).into_iter().chain([None]);
    let mut documents = Vec::new();
    for (first, second) in
        or_absent().flat_map(|first| or_absent().map(move |second| (first, second)))
    {
        for (synced, extra) in
            or_absent().flat_map(|synced| extras.iter().map(move |extra| (synced, extra)))
        {
            let past = bson::DateTime::from_millis(0);
            let mut document = doc! {
                "amount": 1, "asset": "XLM", "lockStatus": first, "status": second, "syncedStatus": synced,
                "expiresAt": second.map(|_| past), "lockedAt": past, "createdAt": past, "updatedAt": past,
            };
            document.extend(extra.clone());
            documents.extend(first.or(second).map(|_| document));
        }
    }
    documents
}

#[tokio::test]
async fn lists_and_totals_agree_with_the_state_that_each_escrow_shows() {
    let world = World::new().await;
    let (app, documents) = (world.app().await, documents());
    world
        .collection("escrows")
        .insert_many(&documents)
        .await
        .unwrap();
    let file = app.get("/api/v1/admin/escrows.csv").await.text;
    let rows: Vec<Vec<&str>> = file
        .lines()
        .skip(1)
        .map(|row| row.split(',').collect())
        .collect();
    assert_eq!(rows.len(), documents.len());
    let showing = |fits: &dyn Fn(&[&str]) -> bool| -> BTreeSet<String> {
        rows.iter()
            .filter(|row| fits(row))
            .map(|row| row[0].to_owned())
            .collect()
    };
    let is_held = |row: &[&str]| {
        ["locked", "disputed", "expired"].contains(&row[1])
            || (row[1] == "resolved" && row[14].is_empty())
    };

    let by_state = STATES.map(|state| (format!("status={state}"), showing(&|row| row[1] == state)));
    let overdue = showing(&|row| is_held(row) && !row[17].is_empty());
    for (filter, expected) in by_state
        .into_iter()
        .chain([("overdue=true".into(), overdue)])
    {
        let listed = BTreeSet::from_iter(app.listed(&filter).await);
        if let Some(id) = listed.symmetric_difference(&expected).next() {
            panic!(
                "{filter}: {}",
                world.stored("escrows", id.parse().unwrap()).await
            );
        }
    }
    // A funding stays in the books until its record says who got what, and the escrow is counted as unreadable.
    // A listed release says that, but a listed refund may have been a split.
    let unexplained =
        showing(&|row| row[1] == "resolved" && row[14] == "refund" && row[10].is_empty()).len();
    let totals = app.totals().await;
    assert_eq!(
        totals["assets"][0]["held"],
        (showing(&is_held).len() + unexplained).to_string()
    );
    assert_eq!(totals["unreadable"], unexplained);
    assert!(
        rows.iter().all(|row| row[14].is_empty() || ["released", "refunded", "resolved"].contains(&row[1]))
    );
}
