//! Sending events to webhook receivers: signatures, retries and replays.

use std::process::Command;

use futures_util::future::join_all;

use crate::support::{
    process::{ROOT, tool},
    receiver::WEBHOOK_SECRET,
    *,
};

/// A few at a time, so that a busy machine still finishes each within its deadline.
async fn release_many(world: &World, app: &App, count: usize) -> Vec<Escrow> {
    let escrows = world.escrows(count).await;
    for few in escrows.chunks(50) {
        join_all(
            few.iter()
                .map(async |escrow| app.release(escrow, &new_hash()).await.is(200).status),
        )
        .await;
    }
    escrows
}

/// Waits until the first receiver's status has this value in this field.
async fn status_with(app: &App, field: &str, value: Value) -> Value {
    let mut status = Value::Null;
    eventually(&format!("{field} is {value}"), async || {
        status = app.get("/api/v1/admin/webhooks").await.body["data"]["receivers"][0].take();
        status[field] == value
    })
    .await;
    status
}

#[tokio::test]
async fn each_receiver_gets_the_feeds_events_signed_with_every_secret_and_no_credential_shows() {
    let (world, receivers) = (
        World::new().await,
        [Receiver::start().await, Receiver::start().await],
    );
    let earlier = world.app().await;
    release_many(&world, &earlier, 1).await;
    let (_, cursor) = earlier.events("", 1).await;
    let dead = format!(
        "http://user:hunter2@127.0.0.1:{}/hook?key=hunter2",
        free_port()
    );
    let urls = format!(
        "{dead}, {}, {}",
        receivers[0].url.replace("//", "//user:hunter2@"),
        receivers[1].url
    );
    let other_secret = "whsec_YW5vdGhlci1zZWNyZXQtZm9yLXRlc3RzLTAxMjM0NTY3ODk=";
    let secrets = format!("{other_secret},{WEBHOOK_SECRET}");
    let app = world
        .app_with(&[
            ("WEBHOOK_URL", &urls),
            ("WEBHOOK_SECRET", &secrets),
            ("LOG_LEVEL", "trace"),
        ])
        .await;

    release_many(&world, &app, 1).await;

    for receiver in &receivers {
        assert_eq!(receiver.accepts(1).await, app.events(&cursor, 1).await.0);
    }
    let request = receivers[0].requests().remove(0);
    standardwebhooks::Webhook::new(other_secret)
        .unwrap()
        .verify(&request.body, &request.headers)
        .unwrap();
    assert_eq!(request.headers["authorization"], "Basic dXNlcjpodW50ZXIy");
    app.logged("A webhook failed").await;
    let status = status_with(&app, "retrying", json!(1)).await;
    assert!(status["oldestUnsentAt"].is_string());
    let age = r#"escrow_webhook_oldest_unsent_seconds{receiver="0"}"#;
    eventually("the age is exported", async || app.metric(age).await > 0.0).await;
    let shown = format!(
        "{status}{}{}",
        app.process.output(),
        app.get("/metrics").await.text
    );
    assert!(
        ["hunter2", &WEBHOOK_SECRET[6..]]
            .iter()
            .all(|secret| !shown.contains(secret))
    );

    let (code, output) = app::run(
        &["check"],
        &[("WEBHOOK_URL", &urls), ("WEBHOOK_SECRET", "hunter2")],
    )
    .await;
    assert!(
        code == 1 && output.starts_with("error: WEBHOOK_SECRET ") && !output.contains("hunter2"),
        "{output}"
    );
}

#[tokio::test]
async fn events_that_are_rejected_or_never_answered_are_retried_and_hold_up_no_other() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let app = world.app_with(&receiver.settings()).await;
    receiver.answer_with(|event, earlier| {
        match (event["data"]["escrow"]["amount"].as_u64().unwrap(), earlier) {
            (1, _) => None,
            (2, _) => Some(400),
            (3, _) => Some(429),
            (4, 0) => Some(302),
            _ => Some(200),
        }
    });
    for amount in 1..=4 {
        app.release(
            world.escrow_with(doc! { "amount": amount }, doc! {}).await,
            &new_hash(),
        )
        .await
        .is(200);
    }

    release_many(&world, &app, 200).await;

    receiver.accepts(201).await;
    let attempts = |amount: u64| {
        Vec::from_iter(
            receiver
                .requests()
                .into_iter()
                .filter(|it| it.event["data"]["escrow"]["amount"] == amount),
        )
    };
    let [first, second] = &attempts(4)[..] else {
        panic!("a redirect is a failure, and is not followed")
    };
    assert!(second.at - first.at >= std::time::Duration::from_secs(3));
    assert!(
        first.body == second.body
            && first.headers["webhook-timestamp"] != second.headers["webhook-timestamp"]
    );
    // The one that is never answered comes again after its time-out, and others went ahead before that.
    let is_before_its_retry = |at| attempts(1).get(1).is_none_or(|retry| at < retry.at);
    assert!(is_before_its_retry(attempts(1000)[0].at) && attempts(3).len() == 1);
    let in_an_hour =
        doc! { "dueAt": { "$gt": bson::DateTime::now().saturating_add_millis(3_500_000) } };
    assert_eq!(
        world.all("escrow_webhook_retries", in_an_hour).await.len(),
        1
    );

    let now = bson::DateTime::now();
    let then = now.saturating_add_millis(-73 * 3_600_000);
    let long_ago = doc! { "$set": { "firstFailedAt": then, "lastOutageAt": then, "dueAt": now } };
    receiver.answer_with(|_, _| Some(400));
    eventually("it gives up", async || {
        world
            .collection("escrow_webhook_retries")
            .update_many(doc! {}, long_ago.clone())
            .await
            .unwrap();
        app.metric(r#"escrow_webhook_attempts_total{receiver="0",result="abandoned"}"#)
            .await
            >= 2.0
    })
    .await;
}

#[tokio::test]
async fn an_outage_leaves_the_backlog_in_the_feed_and_it_drains_afterwards() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let app = world.app_with(&receiver.settings()).await;
    receiver.answer_with(|_, _| Some(503));

    release_many(&world, &app, 400).await;

    let status = status_with(&app, "backlog", json!(400)).await;
    assert!(status["retrying"].as_u64().unwrap() < 200, "{status}");
    status_with(
        &app,
        "lastError",
        json!("it answered 503 Service Unavailable"),
    )
    .await;
    receiver.answer_with(|_, _| Some(200));
    status_with(&app, "backlog", json!(0)).await;
    assert_eq!(receiver.accepted().len(), 400);
}

#[tokio::test]
async fn an_event_outlasts_an_outage_of_four_days_and_is_given_up_after_twenty_nine() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let app = world.app_with(&receiver.settings()).await;
    let retries = world.collection("escrow_webhook_retries");
    let attempts = async |result: &str| {
        let labels = format!(r#"receiver="0",result="{result}""#);
        app.metric(&format!("escrow_webhook_attempts_total{{{labels}}}"))
            .await
    };
    receiver.answer_with(|_, _| Some(503));
    release_many(&world, &app, 1).await;

    // A receiver that comes back may refuse at first.
    for (hours, status, result, count) in [
        (4 * 24, 503, "failed", 3.0),
        (4 * 24, 500, "failed", 8.0),
        (29 * 24 + 1, 503, "abandoned", 1.0),
    ] {
        assert_eq!(attempts("abandoned").await, 0.0);
        receiver.answer_with(move |_, _| Some(status));
        let now = bson::DateTime::now();
        let began = now.saturating_add_millis(-hours * 3_600_000);
        let due = doc! { "$set": { "firstFailedAt": began, "dueAt": now } };

        eventually("the event is tried again", async || {
            retries.update_many(doc! {}, due.clone()).await.unwrap();
            attempts(result).await >= count
        })
        .await;
    }
}

#[tokio::test]
async fn a_410_stops_a_receiver_and_a_replay_sends_from_a_time_and_starts_it_again() {
    let (world, receiver, bystander) = (
        World::new().await,
        Receiver::start().await,
        Receiver::start().await,
    );
    let urls = format!("{},{}", receiver.url, bystander.url);
    let app = world
        .app_with(&[("WEBHOOK_URL", &urls), ("WEBHOOK_SECRET", WEBHOOK_SECRET)])
        .await;
    for count in 1..=2 {
        release_many(&world, &app, 1).await;
        receiver.accepts(count).await;
    }
    receiver.answer_with(|_, _| Some(410));
    release_many(&world, &app, 1).await;
    assert!(
        status_with(&app, "lastError", json!("it answered 410 Gone")).await["stoppedAt"]
            .is_string()
    );
    release_many(&world, &app, 1).await;
    let events = bystander.accepts(4).await;
    status_with(&app, "backlog", json!(2)).await;
    assert_eq!(receiver.requests().len(), 3);
    receiver.answer_with(|_, _| Some(200));
    let replay = async |body: Value| app.admin_post("webhooks/replay", &body).await;
    replay(json!({ "since": "yesterday" }))
        .await
        .fails(400, "invalid_request")
        .mentions("since");
    replay(json!({ "since": "2026-01-01", "url": "http://127.0.0.1:1/" }))
        .await
        .fails(404, "receiver_not_found");

    replay(json!({ "since": events[1]["timestamp"], "url": receiver.url }))
        .await
        .is(202);

    status_with(&app, "backlog", json!(0)).await;
    let again = receiver.accepted().split_off(2);
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| again.contains(event))),
        [false, true, true, true]
    );
    assert_eq!(bystander.accepted().len(), 4);
    world
        .audit_entry(doc! { "action": "replay_webhooks" })
        .await;
}

#[tokio::test]
async fn sending_moves_to_another_instance_with_the_event_that_was_on_its_way() {
    let (world, receiver) = (World::standalone().await, Receiver::start().await);
    let mut first = world.app_with(&receiver.settings()).await;
    receiver.answer_with(|_, earlier| (earlier > 0).then_some(200));
    release_many(&world, &first, 1).await;
    eventually("it is on its way", async || receiver.requests().len() == 1).await;
    let _second = world.app_with(&receiver.settings()).await;

    first.process.kill();

    assert_eq!(
        receiver.accepts(1).await,
        [receiver.requests()[0].event.clone()]
    );
}

#[tokio::test]
async fn the_documented_receiver_verifies_signatures_and_ignores_duplicates() {
    let (world, port) = (World::new().await, free_port());
    let example = include_str!("../../../docs/events.md")
        .split("```js\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let mut backend = Process::start(|folder| {
        std::fs::write(folder.join("receiver.cjs"), example).unwrap();
        let mut command = Command::new(tool("nodejs", "node"));
        command
            .arg("receiver.cjs")
            .env("NODE_PATH", format!("{ROOT}/tests/backend/node_modules"));
        command.envs([
            ("PORT", port.to_string().as_str()),
            ("WEBHOOK_SECRET", WEBHOOK_SECRET),
            ("MONGODB_URI", &world.uri),
        ]);
        command
    });
    backend.listens_on(port).await;
    let url = format!("http://127.0.0.1:{port}/webhooks/escrow");
    let app = world
        .app_with(&[("WEBHOOK_URL", &url), ("WEBHOOK_SECRET", WEBHOOK_SECRET)])
        .await;
    let sent = async |count: f64| {
        let series = r#"escrow_webhook_attempts_total{receiver="0",result="sent"}"#;
        eventually("it is accepted", async || app.metric(series).await >= count).await;
    };

    let escrows = release_many(&world, &app, 1).await;
    sent(1.0).await;
    app.admin_post("webhooks/replay", &json!({ "since": "2020-01-01" }))
        .await
        .is(202);
    sent(2.0).await;

    assert_eq!(
        backend.output(),
        format!("escrow.released {}\n", escrows[0])
    );
    let forged = Client::new(port)
        .request(reqwest::Method::POST, "/webhooks/escrow")
        .json(&app.events("", 1).await.0[0]);
    assert_eq!(Reply::to(forged).await.unwrap().status, 401);
}

#[tokio::test]
async fn a_changed_urls_unsent_events_stay_in_sight_until_they_are_replayed_and_dismissed() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let with_key = async |key: &str| {
        world
            .app_with(&[
                ("WEBHOOK_URL", &format!("{}?key={key}", receiver.url)),
                ("WEBHOOK_SECRET", WEBHOOK_SECRET),
            ])
            .await
    };
    receiver.answer_with(|_, _| Some(401));
    let old = with_key("old").await;
    release_many(&world, &old, 3).await;
    status_with(&old, "retrying", json!(3)).await;
    status_with(&old, "backlog", json!(3)).await;
    drop(old);
    receiver.answer_with(|_, _| Some(200));

    let app = with_key("new").await;

    app.logged("has unsent events").await;
    let removed = async || app.get("/api/v1/admin/webhooks").await.body["data"]["removed"].clone();
    let former = removed().await[0].clone();
    assert_eq!(
        (
            &former["backlog"],
            app.metric(r#"escrow_webhook_backlog{receiver="removed"}"#)
                .await
        ),
        (&json!(3), 3.0)
    );
    app.admin_post(
        "webhooks/replay",
        &json!({ "since": former["oldestUnsentAt"] }),
    )
    .await
    .is(202);
    receiver.accepts(3).await;
    app.delete(&format!(
        "/api/v1/admin/webhooks/removed/{}",
        former["id"].as_str().unwrap()
    ))
    .await
    .is(200);
    assert_eq!(removed().await, json!([]));
}

#[tokio::test]
async fn a_replay_or_dismissal_that_is_not_confirmed_has_an_unknown_outcome() {
    let (world, former, receiver) = (
        World::new().await,
        Receiver::start().await,
        Receiver::start().await,
    );
    former.answer_with(|_, _| Some(401));
    let old = world.app_with(&former.settings()).await;
    release_many(&world, &old, 1).await;
    status_with(&old, "retrying", json!(1)).await;
    drop(old);
    let (app, proxy) = world.app_behind_proxy(&receiver.settings()).await;
    let removed = app.get("/api/v1/admin/webhooks").await.body["data"]["removed"][0].take();
    let id = removed["id"].as_str().unwrap().to_owned();
    let path = format!("/api/v1/admin/webhooks/removed/{id}");
    let _held = [
        proxy.trap("stoppedAt", Effect::HoldReply),
        proxy.trap_when(
            move |request| request.contains("deletes") && request.contains(&id),
            Effect::HoldReply,
        ),
    ];

    let since = json!({ "since": removed["oldestUnsentAt"] });
    let (replay, dismissal) =
        tokio::join!(app.admin_post("webhooks/replay", &since), app.delete(&path));

    replay.fails(500, "outcome_unknown");
    dismissal.fails(500, "outcome_unknown");
    let unknown = async || {
        world
            .all("escrow_audit", doc! { "code": "outcome_unknown" })
            .await
            .len()
    };
    eventually("both are audited", async || unknown().await == 2).await;
}

#[tokio::test]
async fn an_admin_who_hangs_up_on_a_replay_is_audited() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let (app, proxy) = world.app_behind_proxy(&receiver.settings()).await;
    let (write, since) = (
        proxy.trap("stoppedAt", Effect::HoldReply),
        json!({ "since": "2026-01-01" }),
    );
    tokio::select! {
        reply = app.admin_post("webhooks/replay", &since) => panic!("the write was not held: {}", reply.text),
        () = write.sprung() => {}
    }

    app.notices_a_hang_up().await;
    drop(write);

    let entries = async || {
        world
            .all("escrow_audit", doc! { "action": "replay_webhooks" })
            .await
            .len()
    };
    eventually("it is audited", async || entries().await == 1).await;
}

#[tokio::test]
async fn each_receiver_can_have_its_own_secret_and_urls_that_run_together_are_refused() {
    let (world, receivers) = (
        World::new().await,
        [Receiver::start().await, Receiver::start().await],
    );
    let own = "whsec_YW5vdGhlci1zZWNyZXQtZm9yLXRlc3RzLTAxMjM0NTY3ODk=";
    let secrets = [WEBHOOK_SECRET.to_owned(), format!("{own},{WEBHOOK_SECRET}")];
    let urls = |between: &str| format!("{}{between}{}", receivers[0].url, receivers[1].url);
    let app = world
        .app_with(&[
            ("WEBHOOK_URL", &urls(", ")),
            ("WEBHOOK_SECRET", &secrets.join("; ")),
        ])
        .await;

    release_many(&world, &app, 1).await;

    for (receiver, has_own) in receivers.iter().zip([false, true]) {
        receiver.accepts(1).await;
        let sent = &receiver.requests()[0];
        assert_eq!(
            standardwebhooks::Webhook::new(own)
                .unwrap()
                .verify(&sent.body, &sent.headers)
                .is_ok(),
            has_own
        );
    }
    for (url, secret, cause) in [
        (urls(" "), secrets[0].clone(), "use commas"),
        (receivers[0].url.clone(), secrets.join(";"), "2 parts"),
    ] {
        let (status, output) =
            app::run(&[], &[("WEBHOOK_URL", &url), ("WEBHOOK_SECRET", &secret)]).await;
        assert!(status == 1 && output.contains(cause), "{output}");
    }
}

#[tokio::test]
async fn the_first_sign_of_overload_slows_all_sending() {
    let with = async |status| {
        let (world, receiver) = (World::new().await, Receiver::start().await);
        let app = world.app_with(&receiver.settings()).await;
        receiver.answer_with(move |_, _| Some(status));
        release_many(&world, &app, 1).await;
        status_with(&app, "retrying", json!(1)).await;

        release_many(&world, &app, 20).await;

        eventually("more are tried", async || receiver.requests().len() >= 4).await;
        // A first attempt and a retry may go together.
        let times: Vec<_> = receiver.requests().iter().map(|it| it.at).collect();
        assert!(
            times
                .windows(3)
                .all(|three| (three[2] - three[0]).as_millis() >= 1000)
        );
        receiver.answer_with(|_, _| Some(200));
        receiver.accepts(12).await;
    };
    join_all([429, 502, 504].map(with)).await;
}

#[tokio::test]
async fn an_instance_that_cannot_reach_a_receiver_lets_another_send() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let dead_proxy = format!("http://127.0.0.1:{}", free_port());
    let sick = world
        .app_with(&[&receiver.settings()[..], &[("HTTP_PROXY", &dead_proxy)]].concat())
        .await;
    release_many(&world, &sick, 1).await;
    status_with(&sick, "retrying", json!(1)).await;

    let _healthy = world.app_with(&receiver.settings()).await;

    receiver.accepts(1).await;
}
