//! OpenTelemetry traces, and a collector that is missing or in trouble.

use futures_util::future::join_all;

use crate::support::{
    collector::{Collector, hex},
    stellar::*,
    *,
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

async fn traced_release(app: &App, escrow: &Escrow, flags: &str) -> Reply {
    let body = json!({ "escrowId": escrow.to_string(), "transactionHash": new_hash() });
    let request = app
        .change("release")
        .header("traceparent", format!("00-{TRACE}-{CALLER}-{flags}"));
    Reply::to(request.header("tracestate", "vendor=1").json(&body))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_callers_trace_goes_on_through_the_lock_the_commit_the_log_and_the_webhook() {
    for world in World::both().await {
        let (collector, receiver) = (Collector::start().await, Receiver::start().await);
        let key = [("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20a+b=")];
        let app = world
            .app_with(&[&collector.settings()[..], &receiver.settings(), &key].concat())
            .await;

        traced_release(&app, &world.escrow().await, "01")
            .await
            .is(200);

        let request = collector.span("POST /api/v1/escrow/release").await;
        let [lock, commit, webhook] = [
            collector.span("lock wait").await,
            collector.span("commit").await,
            collector.span("webhook").await,
        ];
        assert_eq!(hex(&request.parent_span_id), CALLER);
        assert_eq!(
            [
                &lock.parent_span_id,
                &commit.parent_span_id,
                &webhook.parent_span_id
            ],
            [&request.span_id, &request.span_id, &commit.span_id]
        );
        assert!(
            collector
                .spans()
                .iter()
                .all(|span| hex(&span.trace_id) == TRACE)
        );
        let sent = &receiver.requests()[0].headers;
        assert_eq!(
            sent["traceparent"],
            format!("00-{TRACE}-{}-01", hex(&webhook.span_id))
        );
        assert_eq!(sent["tracestate"], "vendor=1");

        let line: Value = serde_json::from_str(&app.logged("Escrow released").await).unwrap();
        assert!(
            line["trace_id"] == TRACE
                && line["duration_ms"].is_u64()
                && line["lock_wait_ms"].is_u64(),
            "{line}"
        );
        let (headers, export) = collector.exports.lock().unwrap()[0].clone();
        assert_eq!(headers["authorization"], "Basic a+b=");
        assert!(format!("{:?}", export.resource_spans[0].resource).contains("escrow-release"));
    }
}

#[tokio::test]
async fn every_commit_is_linked_from_the_transaction_that_it_shared() {
    let (world, collector) = (World::new().await, Collector::start().await);
    let (app, escrows) = (
        world.app_with(&collector.settings()).await,
        world.escrows(40).await,
    );

    join_all(
        escrows
            .iter()
            .map(|escrow| app.begin_release(escrow, &new_hash())),
    )
    .await;

    let named = |name: &'static str| {
        collector
            .spans()
            .into_iter()
            .filter(move |span| span.name == name)
    };
    let is_linked = |id: &Vec<u8>| {
        named("transaction").any(|it| it.links.iter().any(|link| link.span_id == *id))
    };
    eventually("all are linked", async || {
        named("commit").filter(|it| is_linked(&it.span_id)).count() == 40
    })
    .await;
    assert!(named("transaction").any(|span| span.links.len() > 1));
}

#[tokio::test]
async fn a_chain_call_has_a_span_and_probes_and_unsampled_requests_have_none() {
    let (world, collector, node) = (
        World::new().await,
        Collector::start().await,
        Node::start().await,
    );
    let mut app = node.app(&world, &collector.settings()).await;
    let on_chain = doc! { "contractId": address("escrowContract"), "onChainId": 1 };
    let escrow = world.escrow_with(on_chain, doc! {}).await;

    for flags in ["00", "01"] {
        traced_release(&app, &escrow, flags)
            .await
            .fails(422, "transaction_not_found");
    }
    app.get("/health").await.is(200);
    app.process.signal(Signal::SIGTERM);
    app.process.exit().await;

    let names: Vec<String> = collector
        .spans()
        .into_iter()
        .map(|span| span.name)
        .collect();
    assert_eq!(names, ["chain call", "POST /api/v1/escrow/release"]);
}

#[tokio::test]
async fn a_dead_or_silent_collector_holds_up_neither_releases_nor_shutdown() {
    let (world, silent) = (
        World::new().await,
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    for (port, is_dead) in [
        (free_port(), true),
        (silent.local_addr().unwrap().port(), false),
    ] {
        let url = format!("http://127.0.0.1:{port}");
        let small_queue = [
            ("OTEL_BSP_MAX_QUEUE_SIZE", "4"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
        ];
        let mut app = world
            .app_with(&[&small_queue[..], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]].concat())
            .await;

        for escrow in world.escrows(10).await {
            app.release(&escrow, &new_hash()).await.is(200);
        }

        if is_dead {
            app.logged("does not take traces").await;
        }
        app.process.signal(Signal::SIGTERM);
        assert!(app.process.exit().await.success());
    }
}

#[tokio::test]
async fn without_a_usable_collector_nothing_is_traced() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let grpc = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
    ];
    let app = world.app_with(&[receiver.settings(), grpc].concat()).await;

    traced_release(&app, &world.escrow().await, "01")
        .await
        .is(200);

    receiver.accepts(1).await;
    app.logged("Tracing is off").await;
    assert!(
        !receiver.requests()[0].headers.contains_key("traceparent")
            && !app.process.output().contains("trace_id")
    );
}

#[tokio::test]
async fn a_server_span_follows_the_conventions_keeps_all_of_tracestate_and_unusable_variables_are_named()
 {
    let (world, collector) = (World::new().await, Collector::start().await);
    let unusable = [
        ("OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", "key.pem"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem"),
        ("OTEL_PROPAGATORS", "b3"),
    ];
    let app = world
        .app_with(&[&collector.settings()[..], &unusable].concat())
        .await;
    let escrow = world.escrow_with(doc! { "amount": "many" }, doc! {}).await;
    let request = app
        .request(
            reqwest::Method::GET,
            &format!("/api/v1/escrow/{escrow}?a=b"),
        )
        .header("traceparent", format!("00-{TRACE}-{CALLER}-01"));
    let long = format!("c={0},d={0},e={0}", "x".repeat(200));

    Reply::to(
        request
            .header("tracestate", "a=1")
            .header("tracestate", format!("b=2, {long}"))
            .header("user-agent", "tests"),
    )
    .await
    .unwrap();

    let span = collector.span("GET /api/v1/escrow/{id}").await;
    assert_eq!(
        Vec::from_iter(span.trace_state.split(',').map(|entry| &entry[..1])),
        ["a", "b", "c", "d"]
    );
    for (name, value) in [
        ("error.type", "500"),
        ("url.query", "a=b"),
        ("server.address", "127.0.0.1"),
        ("network.protocol.version", "1.1"),
        ("user_agent.original", "tests"),
    ] {
        assert!(
            span.attributes
                .iter()
                .any(|it| it.key == name && format!("{:?}", it.value).contains(value)),
            "{name}"
        );
    }
    for (name, _) in unusable {
        app.logged(name).await;
    }
}
