//! The export of escrows as CSV.

use crate::support::{client::funding, statements::day, *};

#[tokio::test]
async fn the_export_holds_every_row_and_no_formula() {
    let world = World::new().await;
    let app = world.app().await;
    world
        .collection("escrows")
        .insert_many(
            (0..2500).map(|_| doc! { "amount": 1, "lockStatus": "locked", "createdAt": day(1) }),
        )
        .await
        .unwrap();
    let unreadable = world.escrow_with(doc! { "amount": "ten" }, doc! {}).await;
    let hostile = json!({ "fundedBy": "é, \"x\";@SUM(A1)", "transactionHash": "-2+3", "amount": "0.0000001" });
    let id: ObjectId = app.post("fund", &funding(hostile)).await.is(201).escrow()["_id"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    // Only another writer can store such a code.
    world
        .set("escrows", id, doc! { "asset": "=1+1", "assetCode": "=1+1" })
        .await;

    let file = app
        .request(reqwest::Method::GET, "/api/v1/admin/escrows.csv")
        .send()
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();

    assert!(file.starts_with("\u{feff}id,status,".as_bytes()) && file.ends_with(b"\r\n"));
    let rows: Vec<std::collections::HashMap<String, String>> = csv::Reader::from_reader(&*file)
        .deserialize()
        .map(Result::unwrap)
        .collect();
    assert_eq!(rows.len(), 2502);
    assert_eq!(
        ["asset", "fundedBy", "fundingHash", "amount"].map(|name| &rows[0][name]),
        ["'=1+1", "é, \"x\";'@SUM(A1)", "'-2+3", "0.0000001"]
    );
    assert_eq!(
        ["id", "status"].map(|name| rows[2501][name].clone()),
        [unreadable.to_string(), "unreadable".into()]
    );
    assert_eq!(
        app.get("/api/v1/admin/escrows.csv?status=released")
            .await
            .text
            .lines()
            .count(),
        1
    );
}

#[tokio::test]
async fn an_export_that_fails_halfway_says_so_and_does_not_end_normally() {
    let world = World::new().await;
    let (app, proxy) = world.app_behind_proxy(&[]).await;
    world
        .collection("escrows")
        .insert_many(
            (0..1500).map(|_| doc! { "amount": 1, "lockStatus": "locked", "createdAt": day(1) }),
        )
        .await
        .unwrap();
    // The driver repeats a read once.
    let is_later_page = |request: &str| {
        request.contains("createdAt") && !request.contains("$gte") && !request.contains("$type")
    };
    let _losses = [(); 2].map(|()| proxy.trap_when(is_later_page, Effect::LoseReply));

    let (mut reply, mut file) = (
        app.request(reqwest::Method::GET, "/api/v1/admin/escrows.csv")
            .send()
            .await
            .unwrap(),
        Vec::new(),
    );
    while let Ok(chunk) = reply.chunk().await {
        file.extend(chunk.expect("it ended as if it were whole"));
    }

    assert!(
        String::from_utf8(file)
            .unwrap()
            .lines()
            .last()
            .unwrap()
            .starts_with("INCOMPLETE")
    );
}
