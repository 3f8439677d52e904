//! The parts of the guide one by one: the proxy, the receiver, the guards and the way back.

use super::*;

#[tokio::test]
async fn the_proxy_moves_or_blocks_every_spelling_that_express_takes_and_leaves_the_rest() {
    let mut site = Site::start(World::new().await, "newest").await;
    site.prepare().await;
    let _service = site.start_service().await;
    let ((_moved, front), (_back, back)) =
        (site.move_routes().await, site.move_routes_back().await);
    let spellings = |mount: &str, route: &str| {
        let usual = format!("/api/v1/{mount}/{route}");
        [
            format!("{usual}/"),
            format!("{usual}?dryRun=false"),
            format!("/api//v1/{mount}//{route}"),
            usual.to_uppercase(),
            usual,
        ]
    };

    for (route, missing) in [
        ("prepare", "deliveryId"),
        ("fund", "deliveryId"),
        ("release", "escrowId"),
        ("refund", "escrowId"),
    ] {
        for path in spellings("escrow", route) {
            let reply = send(&front, Method::POST, &path, json!({})).await;
            assert!(
                reply
                    .is(400)
                    .mentions(missing)
                    .header("x-request-id")
                    .is_some(),
                "{path}"
            );
        }
    }
    // A query that was lost on the way would turn a question into a change.
    send(
        &front,
        Method::POST,
        "/API/v1/escrow/Release/?dryRun=perhaps",
        json!({}),
    )
    .await
    .mentions("dryRun");

    for (method, mount, route, is_blocked) in [
        (Method::PATCH, "admin/escrows", "1/resolve", true),
        (Method::POST, "escrow", "sync", true),
        (Method::POST, "indexer", "escrows/sync/released", true),
        (Method::POST, "indexer", "escrows/sync/refunded", true),
        (Method::POST, "admin/escrows", "1/expired/retry", false),
        (Method::PATCH, "disputes", "1/resolve", false),
        (Method::GET, "indexer", "escrows/1", false),
    ] {
        for path in spellings(mount, route) {
            let ask = async |client| send(client, method.clone(), &path, json!({})).await;
            ask(&site.backend).await.is(200);
            assert_eq!(
                ask(&front).await.status,
                if is_blocked { 403 } else { 200 },
                "{path}"
            );
            assert_eq!(ask(&back).await.is(200).body["data"]["from"], "127.0.0.1");
        }
    }
}

#[tokio::test]
async fn the_receiver_closes_only_the_disputes_that_a_settlement_ended() {
    let mut site = Site::start(World::standalone().await, "older").await;
    let escrow = old_escrow(&site, 5, address("escrowContract")).await;
    let delivery = escrow["delivery"].as_str().unwrap();
    let open = async |delivery: &str, status: &str| {
        site.save(
            "Dispute",
            json!({ "deliveryId": delivery, "status": status }),
        )
        .await
    };
    let ended = open(&delivery.to_uppercase(), "under_review").await;
    let mut others = vec![
        open(delivery, "rejected").await,
        open(&ObjectId::new().to_hex(), "open").await,
    ];
    site.prepare().await;
    let _service = site.start_service().await;
    let accepted = async |count: f64| {
        let series = r#"escrow_webhook_attempts_total{receiver="0",result="sent"}"#;
        eventually("the events are accepted", async || {
            site.service.metric(series).await >= count
        })
        .await;
    };
    let now = async |dispute: &Value| site.save("Dispute", json!({ "_id": id(dispute) })).await;

    site.node.publish(&recorded("dispute-5"));
    accepted(1.0).await;
    assert_eq!(now(&ended).await, ended);

    let split = recorded("resolve-5-split-6000-bps");
    site.node.publish(&split);
    dispute_becomes(&site, &ended, "status", "resolved").await;
    site.service
        .resolve(
            id(&escrow),
            &split.hash,
            json!({ "payerAmount": 60, "reason": "Damaged" }),
        )
        .await;
    accepted(3.0).await;

    others.push(
        site.save("Dispute", json!({ "deliveryId": delivery }))
            .await,
    );
    site.service
        .admin_post("webhooks/replay", &json!({ "since": "2020-01-01" }))
        .await
        .is(202);
    accepted(6.0).await;
    let closed = now(&ended).await;
    assert_eq!(
        [&closed["resolution"], &closed["resolutionNotes"]],
        ["The escrow was resolved", "Damaged"]
    );
    for other in others {
        assert_eq!(now(&other).await, other);
    }
    let unsigned = site.service.events("", 3).await.0.remove(2);
    send(&site.backend, Method::POST, "/webhooks/escrow", unsigned)
        .await
        .is(401);
}

#[tokio::test]
async fn a_dispute_stays_open_when_the_payer_takes_the_money_back() {
    let mut site = Site::start(World::new().await, "newest").await;
    let escrow = old_escrow(&site, 2, address("escrowContract")).await;
    // The backend's `keep_locked` leaves these behind, and they decide no later dispute.
    let extended =
        json!({ "_id": id(&escrow), "resolvedAt": "2020-01-01", "resolutionNotes": "Extended" });
    site.save("Escrow", extended).await;
    let dispute = json!({ "deliveryId": escrow["delivery"] });
    let dispute = site.save("Dispute", dispute).await;
    site.prepare().await;
    site.drop_index().await;
    let _service = site.start_service().await;

    site.node.publish(&recorded("refund-2"));
    site.node.followed(&site.world).await;
    let (events, _) = site.service.events("", 1).await;
    assert_eq!(events.last().unwrap()["type"], "escrow.refunded");
    let sent = r#"escrow_webhook_attempts_total{receiver="0",result="sent"}"#;
    eventually("the events are accepted", async || {
        site.service.metric(sent).await >= events.len() as f64
    })
    .await;

    let stored = site.save("Dispute", json!({ "_id": id(&dispute) })).await;
    assert_eq!(stored["status"], "open");
}

/// A new order with this driver, and the reply to its `prepare`.
async fn prepared_order(site: &Site, customer: &Client, driver: &Value) -> (Value, Reply) {
    let delivery = order(customer, 1).await;
    assign(site, &delivery, driver).await.is(200);
    let prepared = prepare(customer, &delivery).await;
    prepared.is(201);
    (delivery, prepared)
}

async fn pay(site: &Site, prepared: &Reply) {
    let funding = recorded("fund-1").for_number(number_of(prepared));
    site.node.publish(&funding);
    site.node.followed(&site.world).await;
}

#[tokio::test]
async fn an_escrow_lasts_thirty_days_and_an_extension_revives_its_delivery() {
    let mut site = Site::start(World::new().await, "newest").await;
    site.prepare().await;
    site.drop_index().await;
    let _service = site.start_service().await;
    let (_nginx, front) = site.move_routes().await;
    let customer = front.acting_as(id(&site.save("User", json!({})).await), "user");
    let driver = new_driver(&site).await;
    let (delivery, prepared) = prepared_order(&site, &customer, &driver).await;
    pay(&site, &prepared).await;

    let escrow = id(prepared.escrow());
    let stored = site.world.all("escrows", doc! {}).await.remove(0);
    let millis = |field| stored.get_datetime(field).unwrap().timestamp_millis();
    assert_eq!(millis("expiresAt") - millis("updatedAt"), 30 * 86_400_000);

    // What the backend's expiry job writes.
    let now = bson::DateTime::now().try_to_rfc3339_string().unwrap();
    let expired = json!({
        "_id": escrow, "status": "expired", "expiresAt": now, "expiredAt": now, "flaggedAt": now,
    });
    site.save("Escrow", expired).await;
    let cancelled = json!({ "_id": delivery, "status": "cancelled" });
    site.save("Delivery", cancelled).await;

    let (_, example) = guide("http")[0].split_once("\n\n").unwrap();
    let mut extension: Value = serde_json::from_str(example).unwrap();
    extension["escrowId"] = json!(escrow);
    let tomorrow = bson::DateTime::from_millis(millis("updatedAt") / 1000 * 1000 + 86_400_001);
    extension["expiresAt"] = json!(tomorrow.try_to_rfc3339_string().unwrap());
    extension["updatedAt"] =
        site.save("Escrow", json!({ "_id": escrow })).await["updatedAt"].take();
    site.service.post("correct", &extension).await.is(200);

    let extended = site.save("Escrow", json!({ "_id": escrow })).await;
    assert_eq!(extended["status"], "locked");
    assert_eq!(extended["expiresAt"], extension["expiresAt"]);
    let revived = site.save("Delivery", json!({ "_id": delivery })).await;
    assert_eq!(revived["status"], "assigned");
}

#[tokio::test]
async fn a_front_end_reads_escrows_lists_and_statements_through_the_proxy() {
    let mut site = Site::start(World::new().await, "newest").await;
    site.prepare().await;
    site.drop_index().await;
    let _service = site.start_service().await;
    let (_nginx, front) = site.move_routes().await;
    let customer = front.acting_as(id(&site.save("User", json!({})).await), "user");
    let driver = new_driver(&site).await;
    let (delivery, prepared) = prepared_order(&site, &customer, &driver).await;
    pay(&site, &prepared).await;

    let escrow = id(prepared.escrow());
    for (client, route) in [
        (&customer, format!("Escrow/{escrow}")),
        (
            &customer,
            format!("Escrow/Delivery/{}", delivery.as_str().unwrap()),
        ),
        (
            &front,
            format!("Escrow/Contract/{}", address("escrowContract")),
        ),
        (&front, "Escrows".to_owned()),
    ] {
        let usual = route.replace("Escrow", "escrow");
        let usual = usual.replace("Delivery", "delivery");
        let usual = usual.replace("Contract", "contract");
        for path in [format!("/api/v1/{usual}"), format!("/API/v1/{route}/")] {
            let body = client.get(&path).await.is(200).body.to_string();
            assert!(body.contains(escrow), "{path}: {body}");
            assert!(body.contains(r#""lockStatus":"locked""#), "{path}: {body}");
        }
    }

    let statement = "/api/v1/statement?from=2026-01-01&to=2026-02-01";
    let driver = front.acting_as(id(&driver), "driver");
    driver.get(statement).await.is(200);
}

#[test]
fn prometheus_scrapes_the_port_on_which_the_guide_starts_the_service() {
    let command = guide("sh")[1].strip_prefix("PORT=").unwrap();
    let (port, _) = command.split_once(' ').unwrap();

    let targets = format!(r#"targets: ["127.0.0.1:{port}"]"#);
    assert!(include_str!("../../../../ops/prometheus.yml").contains(&targets));
}

#[tokio::test]
async fn only_an_admin_changes_archives_or_restores_a_delivery_in_the_changed_backend() {
    let mut site = Site::start(World::new().await, "newest").await;
    let delivery = order(&site.backend, 1).await;
    let statuses = async |client: Client| {
        let mut statuses = Vec::new();
        for route in ["", "/archive", "/restore"] {
            let path = format!("/api/v1/deliveries/{}{route}", delivery.as_str().unwrap());
            let request = client.request(Method::PATCH, &path).json(&json!({}));
            let reply = request.header("Connection", "close").send().await.unwrap();
            statuses.push(reply.status().as_u16());
        }
        statuses
    };
    assert_eq!(statuses(site.backend.with_token(None)).await, [200; 3]);

    site.prepare().await;
    let caller = |role| site.backend.acting_as(ObjectId::new(), role);
    assert_eq!(statuses(site.backend.with_token(None)).await, [401; 3]);
    assert_eq!(statuses(caller("user")).await, [403; 3]);
    assert_eq!(statuses(caller("admin")).await, [200; 3]);
}

#[tokio::test]
async fn going_back_loses_no_prepared_payment() {
    let mut lines = guide("diff")[1].lines();
    let changed = lines.find_map(|line| line.strip_prefix('+')).unwrap();
    assert!(include_str!("../../../backend/server.ts").contains(changed));

    let mut site = Site::start(World::new().await, "newest").await;
    site.prepare().await;
    site.drop_index().await;
    let mut service = site.start_service().await;
    let (_nginx, front) = site.move_routes().await;
    let customer = front.acting_as(id(&site.save("User", json!({})).await), "user");
    let driver = new_driver(&site).await;
    let (_, prompt) = prepared_order(&site, &customer, &driver).await;
    let (delivery, late) = prepared_order(&site, &customer, &driver).await;

    // The checkout is closed, and the service still records what lands.
    pay(&site, &prompt).await;
    let list = guide("http")[1].trim().strip_prefix("GET ").unwrap();
    let unpaid = site.service.get(list).await.is(200).body.to_string();
    assert!(unpaid.contains(id(late.escrow())), "{unpaid}");
    assert!(!unpaid.contains(id(prompt.escrow())), "{unpaid}");

    let (_nginx, front) = site.move_routes_back().await;
    service.signal(Signal::SIGTERM);
    assert!(service.exit().await.success());

    let funding = recorded("fund-1").for_number(number_of(&late));
    site.node.publish(&funding);
    let funded = front.post("fund", &report(&delivery, 1, &funding)).await;
    assert_eq!(id(&funded.is(201).body["data"]), id(late.escrow()));
    let locked = doc! { "status": "locked", "onChainId": { "$exists": true } };
    assert_eq!(site.world.all("escrows", locked).await.len(), 2);
}
