//! Acknowledging a discrepancy, and reading it afterwards.

use super::proving;
use crate::support::{
    admin::{data, fields},
    stellar::*,
    *,
};

#[tokio::test]
async fn an_admin_who_hangs_up_on_an_acknowledgement_is_audited() {
    let (world, node) = (World::new().await, Node::start().await);
    let (app, proxy) = world.app_behind_proxy(&node.full_proof()).await;
    node.publish(&recorded("fund-1"));
    app.discrepancies_become(&["unrecorded_funding 1"]).await;
    let open = app.get("/api/v1/admin/discrepancies").await.body["data"]["entries"][0].take();
    let path = format!("discrepancies/{}/acknowledge", open["id"].as_str().unwrap());
    let (write, note) = (
        proxy.trap("Hung up", Effect::HoldReply),
        json!({ "note": "Hung up" }),
    );
    tokio::select! {
        reply = app.admin_post(&path, &note) => panic!("the write was not held: {}", reply.text),
        () = write.sprung() => {}
    }

    app.notices_a_hang_up().await;
    drop(write);

    let entries = async || {
        world
            .all("escrow_audit", doc! { "action": "acknowledge_discrepancy" })
            .await
    };
    eventually("it is audited", async || entries().await.len() == 1).await;
}

#[tokio::test]
async fn an_acknowledged_discrepancy_is_closed_audited_and_not_raised_again() {
    let (world, node, app) = proving(&[]).await;
    ["fund-1", "fund-2"]
        .into_iter()
        .for_each(|name| node.publish(&recorded(name)));
    node.followed(&world).await;
    let first = app.get("/api/v1/admin/discrepancies?limit=1").await.body["data"].take();
    let second = app
        .get(&format!(
            "/api/v1/admin/discrepancies?cursor={}",
            first["nextCursor"].as_str().unwrap()
        ))
        .await
        .body["data"]
        .take();
    assert!(
        second["entries"][0]["id"] != first["entries"][0]["id"] && second["nextCursor"].is_null()
    );
    app.get("/api/v1/admin/discrepancies?kind=x")
        .await
        .fails(400, "invalid_request")
        .mentions("kind");
    let (path, note) = (
        format!(
            "discrepancies/{}/acknowledge",
            first["entries"][0]["id"].as_str().unwrap()
        ),
        json!({ "note": "A test" }),
    );
    app.admin_post(&path, &json!({}))
        .await
        .fails(400, "invalid_request")
        .mentions("note");
    app.acting_as("machine", "service")
        .admin_post(&path, &note)
        .await
        .fails(403, "forbidden");
    app.admin_post(
        &format!("discrepancies/{}/acknowledge", ObjectId::new()),
        &note,
    )
    .await
    .fails(404, "discrepancy_not_found");

    app.admin_post(&path, &note).await.is(200);
    app.admin_post(&path, &note).await.is(200);

    world
        .collection("escrow_state")
        .delete_many(doc! { "cursor": { "$exists": true } })
        .await
        .unwrap();
    node.followed(&world).await;
    assert_eq!(
        app.discrepancies().await,
        [format!(
            "unrecorded_funding {}",
            second["entries"][0]["onChainId"]
        )]
    );
    assert_eq!(
        world
            .all(
                "escrow_audit",
                doc! { "action": "acknowledge_discrepancy", "detail": { "$regex": "A test" } }
            )
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn an_acknowledgement_that_was_not_confirmed_is_audited_as_unknown() {
    let (world, node) = (World::new().await, stellar::Node::start().await);
    let (app, proxy) = world.app_behind_proxy(&node.full_proof()).await;
    node.publish(&stellar::recorded("fund-1"));
    app.discrepancies_become(&["unrecorded_funding 1"]).await;
    let listed = app.get("/api/v1/admin/discrepancies").await;
    let id = listed.body["data"]["entries"][0]["id"].as_str().unwrap();
    let _loss = proxy.trap("Paid back by hand", Effect::LoseReply);

    let note = json!({ "note": "Paid back by hand" });
    app.admin_post(&format!("discrepancies/{id}/acknowledge"), &note)
        .await
        .fails(500, "outcome_unknown");

    let entry = world
        .audit_entry(doc! { "action": "acknowledge_discrepancy", "code": "outcome_unknown" })
        .await;
    assert_eq!(
        entry.get_str("detail").unwrap(),
        format!("{id}: Paid back by hand")
    );
}

#[tokio::test]
async fn acknowledged_discrepancies_are_paged_newest_first_and_say_whether_their_cause_still_holds()
{
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    for name in ["fund-1", "fund-2", "fund-3"] {
        node.publish(&recorded(name));
        node.followed(&world).await;
    }
    let open = data(&app, "discrepancies").await["entries"].clone();
    assert_eq!(
        fields(&open, &["onChainId", "isOutstanding"]),
        json!([[3, true], [2, true], [1, true]])
    );
    assert_eq!(
        data(&app, "discrepancies?state=acknowledged").await["entries"],
        json!([])
    );

    for entry in [&open[1], &open[2]] {
        let path = format!(
            "discrepancies/{}/acknowledge",
            entry["id"].as_str().unwrap()
        );
        app.admin_post(&path, &json!({ "note": "A test" }))
            .await
            .is(200);
    }

    assert_eq!(
        data(&app, "discrepancies?state=open").await["entries"],
        json!([open[0]])
    );
    let first = data(&app, "discrepancies?state=acknowledged&limit=1").await;
    let cursor = first["nextCursor"].as_str().unwrap();
    let last = data(
        &app,
        &format!("discrepancies?state=acknowledged&limit=1&cursor={cursor}"),
    )
    .await;
    assert_eq!(
        fields(&first["entries"], &["onChainId", "isOutstanding"]),
        json!([[2, true]])
    );
    assert_eq!(
        fields(&last["entries"], &["onChainId", "isOutstanding"]),
        json!([[1, true]])
    );
    assert_eq!(last["nextCursor"], Value::Null);
    let acknowledged = &last["entries"][0]["acknowledged"];
    assert_eq!(
        json!([acknowledged["by"], acknowledged["note"]]),
        json!(["operator", "A test"])
    );
    bson::DateTime::parse_rfc3339_str(acknowledged["at"].as_str().unwrap()).unwrap();

    node.fund(&app, 1).await;
    node.fund(&app, 3).await;

    // The third closes by itself, so it is in neither list.
    app.discrepancies_become(&[]).await;
    eventually("only the second is outstanding", async || {
        let page = data(&app, "discrepancies?state=acknowledged").await;
        fields(&page["entries"], &["onChainId", "isOutstanding"]) == json!([[2, true], [1, null]])
    })
    .await;
}

#[tokio::test]
async fn an_acknowledged_second_payment_still_names_its_delivery() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (_, delivery) = node.fund(&app, 1).await;
    let second = recorded("fund-1").for_number(21);
    node.publish(&second);
    app.discrepancies_become(&["unrecorded_funding 21"]).await;
    app.post("fund", &funding_of(&second, 21, "100", delivery))
        .await
        .fails(409, "invalid_state");
    let open = data(&app, "discrepancies").await;

    let path = format!(
        "discrepancies/{}/acknowledge",
        open["entries"][0]["id"].as_str().unwrap()
    );
    app.admin_post(&path, &json!({ "note": "Paid twice" }))
        .await
        .is(200);

    let page = data(&app, "discrepancies?state=acknowledged").await;
    assert_eq!(
        fields(&page["entries"], &["deliveryId", "isOutstanding"]),
        json!([[delivery.to_hex(), true]])
    );
}
