//! What a node may answer about a reported transaction, and a node in trouble.

use stellar_xdr::{ContractEvent, ContractEventType, OperationMeta, ScVal, TransactionMeta};

use crate::support::{stellar::*, *};

async fn escrow_number(world: &World, number: i64) -> Escrow {
    let stored = doc! { "contractId": address("escrowContract"), "onChainId": number, "amount": 100, "asset": "USDC" };
    world.escrow_with(stored, doc! {}).await
}

/// The recorded release for another escrow, and the node's reply about it.
fn paying(number: u64) -> (ChainTransaction, Value) {
    let release = recorded("release-1").for_number(number);
    let reply = reply_with(&release, release.meta());
    (release, reply)
}

fn reply_with(transaction: &ChainTransaction, meta: TransactionMeta) -> Value {
    let mut reply = success(&meta);
    reply["createdAt"] = json!(transaction.close_time.to_string());
    reply
}

/// The transaction's changes to storage, in a meta that has other events or another version.
fn recast(transaction: &ChainTransaction, mut meta: TransactionMeta) -> Value {
    let TransactionMeta::V4(own) = transaction.meta() else {
        unreachable!()
    };
    let changes = own.operations[0].changes.clone();
    match &mut meta {
        TransactionMeta::V3(meta) => {
            meta.operations = vec![OperationMeta { changes }].try_into().unwrap()
        }
        TransactionMeta::V4(meta) => meta.operations.iter_mut().next().unwrap().changes = changes,
        _ => unreachable!(),
    }
    reply_with(transaction, meta)
}

#[tokio::test]
async fn a_payment_is_proved_in_either_meta_version_and_a_replay_or_a_stranger_asks_nothing() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    for (number, meta) in [(3, v3 as fn(_, _) -> _), (4, v4)] {
        let (escrow, (release, _)) = (escrow_number(&world, number).await, paying(number as u64));
        let hash = node.add(recast(&release, meta(release.events.clone(), vec![])));
        let hash = format!("0x{}", hash.to_uppercase());

        let reply = app.release(&escrow, &hash).await;

        let recorded = &reply.is(200).escrow()["transactions"][1];
        assert_eq!(recorded["hash"], hash);
        assert_eq!(recorded["ledger"], LEDGER);
        world
            .audit_entry(doc! { "escrowId": escrow.id, "outcome": "success", "verified": true })
            .await;
        let lookups = node.lookups();
        app.release(&escrow, &hash).await.replays();
        app.acting_as("stranger", "user")
            .release(&escrow, &new_hash())
            .await
            .fails(403, "forbidden");
        assert_eq!(node.lookups(), lookups);
        app.release(&escrow, &new_hash())
            .await
            .fails(409, "already_released");
    }
}

#[tokio::test]
async fn diagnostic_events_and_a_failed_unknown_or_misplaced_transaction_prove_nothing() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[]).await;
    let (escrow, (release, proof)) = (escrow_number(&world, 7).await, paying(7));
    let events = || release.events.clone();
    let retyped = events().into_iter().map(|it| ContractEvent {
        type_: ContractEventType::Diagnostic,
        ..it
    });
    for meta in [
        v3(vec![], events()),
        v4(vec![], events()),
        v4(retyped.collect(), vec![]),
    ] {
        app.release(&escrow, &node.add(recast(&release, meta)))
            .await
            .fails(422, "transaction_mismatch");
    }
    app.release(&escrow, &node.add(json!({ "status": "FAILED" })))
        .await
        .fails(422, "transaction_failed");
    assert_eq!(
        app.release(&escrow, &new_hash())
            .await
            .fails(422, "transaction_not_found")
            .header("retry-after"),
        Some("5")
    );
    app.release(&escrow, "tx_hash_1")
        .await
        .fails(400, "invalid_request")
        .mentions("64 hex digits");
    let mut body =
        json!({ "escrowId": escrow.to_string(), "transactionHash": node.add(proof), "ledger": 5 });
    app.post("release", &body)
        .await
        .fails(422, "transaction_mismatch")
        .mentions("in ledger 1922, not 5");
    world.assert_untouched(&escrow).await;

    body["ledger"] = json!(LEDGER);
    app.post("release", &body).await.is(200);
}

#[tokio::test]
async fn a_node_in_trouble_changes_nothing_and_is_asked_without_a_lock() {
    let (world, node) = (World::new().await, Node::start().await);
    let app = node.app(&world, &[("REQUEST_TIMEOUT_MS", "3000")]).await;
    let (escrow, (mut too_deep, proof)) = (escrow_number(&world, 7).await, paying(7));
    let hash = node.add(proof.clone());
    assert_eq!(
        app.get("/health").await.is(200).body["stellar"],
        "connected"
    );
    // The network is then known, so each trouble meets the look-up of the transaction.
    app.release(&escrow, &new_hash())
        .await
        .fails(422, "transaction_not_found");
    let result = |result: Value| {
        Trouble::Answers(
            200,
            json!({ "jsonrpc": "2.0", "id": 1, "result": result }).to_string(),
        )
    };
    let with = |field: &str, value: Value| {
        let mut transaction = proof.clone();
        transaction[field] = value;
        result(transaction)
    };
    too_deep.edit(0, |event| {
        event.data = (0..200).fold(ScVal::Void, |inner, _| tuple(vec![inner]))
    });
    let troubles = [
        Trouble::Answers(429, "Slow down".into()),
        Trouble::Answers(302, String::new()),
        Trouble::Answers(200, "<html>".into()),
        Trouble::Answers(
            200,
            json!({ "error": { "code": -32603, "message": "oops" } }).to_string(),
        ),
        result(json!({ "status": "SUCCESS" })),
        with("status", json!("PENDING")),
        with("createdAt", Value::Null),
        with("resultMetaXdr", json!("AAAABP////8=")),
        with("padding", json!("x".repeat(5 << 20))),
        result(reply_with(&too_deep, too_deep.meta())),
    ];
    for trouble in troubles {
        node.suffer(Some(trouble));
        assert_eq!(
            app.release(&escrow, &hash)
                .await
                .fails(503, "chain_unavailable")
                .header("retry-after"),
            Some("5")
        );
    }

    node.suffer(Some(Trouble::Silent));
    let (before, release) = (node.lookups(), app.begin_release(&escrow, &hash));
    eventually("the node is asked", async || node.lookups() > before).await;
    assert_eq!(world.redis.lock_keys().await, [""; 0]);
    release
        .await
        .unwrap()
        .unwrap()
        .fails(503, "chain_unavailable");
    app.health_becomes("stellar", "disconnected")
        .await
        .fails(503, "chain_unavailable");
    assert!(
        app.get("/metrics")
            .await
            .text
            .contains("escrow_dependency_up{dependency=\"stellar\"} 0")
    );
    world.assert_untouched(&escrow).await;
    assert_eq!(app.metric("escrow_batch_size_count").await, 0.0);

    node.suffer(None);
    app.release(&escrow, &hash).await.is(200);
}
