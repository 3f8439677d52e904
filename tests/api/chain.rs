use stellar_xdr::{ContractEvent, ContractEventBody, ContractEventType, ScVal};

use crate::support::{client::funding, stellar::*, *};

const OURS: u8 = 1;
const RELEASED: &str = "escrow_released";

async fn verifying(settings: app::Settings<'_>) -> (World, Node, App) {
    let (world, node) = (World::new().await, Node::start().await);
    let app = world.app_with(&[&[("STELLAR_RPC_URL", node.url.as_str())], settings].concat()).await;
    (world, node, app)
}

async fn escrow_number(world: &World, id: impl Into<Bson>) -> Escrow {
    world
        .escrow_with(doc! { "contractId": contract(OURS).to_string(), "onChainId": id.into() }, doc! {})
        .await
}

fn paying(name: &str, id: u64) -> Value {
    success(&v4(vec![event(OURS, name, id, 0)], vec![]))
}

#[tokio::test]
async fn a_matching_event_is_accepted_in_either_meta_version_and_a_replay_asks_nothing() {
    let (world, node, app) = verifying(&[]).await;
    for (id, meta) in [(3, v3 as fn(_, _) -> _), (4, v4)] {
        let escrow = escrow_number(&world, id).await;
        let events = vec![
            event(2, "transfer", 0, 0),
            event(OURS, RELEASED, 77, 0),
            event(OURS, RELEASED, id as u64, 0),
        ];
        let hash = format!("0x{}", node.add(success(&meta(events, vec![]))).to_uppercase());

        let reply = app.release(&escrow, &hash).await;

        let recorded = &reply.is(200).escrow()["transactions"][1];
        assert_eq!((&recorded["hash"], &recorded["ledger"]), (&json!(hash), &json!(LEDGER)));
        world.audit_entry(doc! { "escrowId": escrow.id, "outcome": "success", "verified": true }).await;
        app.release(&escrow, &hash).await.replays();
        app.release(&escrow, &new_hash()).await.fails(409, "already_released");
    }
    app.acting_as("stranger", "user")
        .release(escrow_number(&world, 5).await, &new_hash())
        .await
        .fails(403, "forbidden");
    assert_eq!(node.lookups(), 2);
}

#[tokio::test]
async fn a_transaction_that_proves_something_else_is_refused_and_told_why() {
    let (world, node, app) = verifying(&[]).await;
    let escrow = escrow_number(&world, 7).await;
    let right = || event(OURS, RELEASED, 7, 0);
    let mismatches = [
        (v4(vec![event(2, RELEASED, 7, 0)], vec![]), "no event from contract"),
        (v3(vec![], vec![right()]), "no event from contract"),
        (v4(vec![], vec![right()]), "no event from contract"),
        (
            v4(vec![ContractEvent { type_: ContractEventType::Diagnostic, ..right() }], vec![]),
            "no event from contract",
        ),
        (
            v4(vec![event(OURS, "escrow_refunded", 7, 0), event(2, RELEASED, 7, 0)], vec![]),
            "no escrow_released event",
        ),
        (
            v4(vec![event(OURS, RELEASED, 8, 0), event(OURS, "escrow_funded", 7, 0)], vec![]),
            "not for onChainId 7",
        ),
    ];
    for (meta, why) in mismatches {
        app.release(&escrow, &node.add(success(&meta)))
            .await
            .fails(422, "transaction_mismatch")
            .mentions(why);
    }
    app.release(&escrow, &node.add(json!({ "status": "FAILED" }))).await.fails(422, "transaction_failed");
    assert_eq!(
        app.release(&escrow, &new_hash()).await.fails(422, "transaction_not_found").header("retry-after"),
        Some("5")
    );
    app.release(&escrow, "tx_hash_1").await.fails(400, "invalid_request").mentions("64 hex digits");
    let mut body = json!({ "escrowId": escrow.to_string(), "transactionHash": node.add(paying(RELEASED, 7)), "ledger": 5 });
    app.post("release", &body).await.fails(422, "transaction_mismatch").mentions("in ledger 1922, not 5");
    world.assert_untouched(&escrow).await;

    body["ledger"] = json!(LEDGER);
    app.post("release", &body).await.is(200);
}

#[tokio::test]
async fn an_escrow_without_an_on_chain_id_passes_only_alone_in_its_contract() {
    let (world, node, app) = verifying(&[]).await;
    let alone = escrow_number(&world, Bson::Null).await;
    app.release(&alone, &node.add(paying(RELEASED, 1))).await.is(200);

    let second = escrow_number(&world, Bson::Null).await;
    app.release(&second, &node.add(paying(RELEASED, 2)))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("shares its contract");
    let nameless = world.escrow_with(doc! { "contractId": Bson::Null }, doc! {}).await;
    app.release(&nameless, &node.add(paying(RELEASED, 3)))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("no contractId");
}

#[tokio::test]
async fn a_funding_must_match_to_the_last_unit_and_a_refund_needs_its_own_event() {
    let (_world, node, app) = verifying(&[("STELLAR_REFUND_EVENT", "Returned")]).await;
    let hash =
        node.add(success(&v4(vec![event(OURS, "escrow_funded", 7, 9_223_372_036_854_775_807)], vec![])));
    let body = |amount| {
        funding(
            json!({ "contractId": contract(OURS).to_string(), "onChainId": 7, "transactionHash": hash, "amount": amount }),
        )
    };

    app.post("fund", &body("922337203685.4775806"))
        .await
        .fails(422, "transaction_mismatch")
        .mentions("amount");
    let funded = app.post("fund", &body("922337203685.4775807")).await;

    let id = funded.is(201).escrow()["_id"].as_str().unwrap();
    app.refund(id, &node.add(paying(RELEASED, 7))).await.fails(422, "transaction_mismatch");
    app.refund(id, &node.add(paying("Returned", 7))).await.is(200);
}

#[tokio::test]
async fn the_two_hashes_of_a_fee_bumped_transaction_are_one_use() {
    let (world, node, app) = verifying(&[]).await;
    for (id, is_outer_first) in [(10, true), (20, false)] {
        let inner = new_hash();
        let transaction = fee_bumped(
            &v4(vec![event(OURS, RELEASED, id, 0), event(OURS, RELEASED, id + 1, 0)], vec![]),
            &inner,
        );
        node.ledger.lock().unwrap().transactions.insert(inner.clone(), transaction.clone());
        let outer = node.add(transaction);
        let (first, second) = if is_outer_first { (outer, inner) } else { (inner, outer) };

        app.release(escrow_number(&world, id as i64).await, &first).await.is(200);
        app.release(escrow_number(&world, id as i64 + 1).await, &second).await.fails(409, "hash_reused");
    }
}

#[tokio::test]
async fn a_node_in_trouble_changes_nothing_and_is_asked_without_a_lock() {
    let (world, node, app) = verifying(&[("REQUEST_TIMEOUT_MS", "3000")]).await;
    let (escrow, hash) = (escrow_number(&world, 7).await, node.add(paying(RELEASED, 7)));
    assert_eq!(app.get("/health").await.is(200).body["stellar"], "connected");
    let result = |result: Value| {
        Trouble::Answers(200, json!({ "jsonrpc": "2.0", "id": 1, "result": result }).to_string())
    };
    let with = |field: &str, value: Value| {
        let mut transaction = paying(RELEASED, 7);
        transaction[field] = value;
        result(transaction)
    };
    let mut too_deep = event(OURS, RELEASED, 7, 0);
    let ContractEventBody::V0(body) = &mut too_deep.body;
    body.data = (0..70).fold(ScVal::Void, |inner, _| tuple(vec![inner]));
    let troubles = [
        Trouble::Answers(429, "Slow down".into()),
        Trouble::Answers(302, String::new()),
        Trouble::Answers(200, "<html>".into()),
        Trouble::Answers(200, json!({ "error": { "code": -32603, "message": "oops" } }).to_string()),
        result(json!({ "status": "SUCCESS" })),
        with("status", json!("PENDING")),
        with("resultMetaXdr", json!("AAAABP////8=")),
        with("padding", json!("x".repeat(5 << 20))),
        result(success(&v4(vec![too_deep], vec![]))),
    ];
    for trouble in troubles {
        node.suffer(Some(trouble));
        assert_eq!(
            app.release(&escrow, &hash).await.fails(503, "chain_unavailable").header("retry-after"),
            Some("5")
        );
    }

    node.suffer(Some(Trouble::Silent));
    let (before, release) = (node.lookups(), app.begin_release(&escrow, &hash));
    eventually("the node is asked", async || node.lookups() > before).await;
    assert_eq!(world.redis.lock_keys().await, [""; 0]);
    release.await.unwrap().unwrap().fails(503, "chain_unavailable");
    app.health_becomes("stellar", "disconnected").await.fails(503, "chain_unavailable");
    assert!(app.get("/metrics").await.text.contains("escrow_dependency_up{dependency=\"stellar\"} 0"));
    world.assert_untouched(&escrow).await;
    assert_eq!(app.metric("escrow_batch_size_count").await, 0.0);

    node.suffer(None);
    app.release(&escrow, &hash).await.is(200);
}

#[tokio::test]
async fn a_resolution_needs_the_contracts_own_event() {
    let (world, node, app) = verifying(&[]).await;
    let (escrow, terms) = (escrow_number(&world, 7).await, json!({ "payerAmount": 1 }));

    app.resolve(&escrow, &node.add(paying(RELEASED, 7)), terms.clone())
        .await
        .fails(422, "transaction_mismatch");
    app.resolve(&escrow, &node.add(paying("dispute_resolved", 7)), terms).await.is(200);
}
