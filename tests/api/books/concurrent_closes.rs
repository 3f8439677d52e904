//! A close beside live releases, rival closes and closes that died.

use futures_util::future::join_all;

use super::periods;
use crate::support::{statements::*, *};

/// Holds the insert of a period, which follows those of its rows.
fn hold_commit(proxy: &Proxy) -> proxy::Trap {
    proxy.trap_when(
        |request| request.contains("insert\0") && request.contains("escrow_periods\0"),
        Effect::HoldRequest,
    )
}

#[tokio::test]
async fn closes_beside_live_releases_count_each_of_them_once() {
    for world in World::both().await {
        let (app, escrows) = (world.app().await, world.escrows(40).await);
        let mut closed = Vec::new();

        for batch in escrows.chunks(10) {
            app.release(&batch[0], &new_hash()).await.is(200);
            let releases = Vec::from_iter(
                batch[1..]
                    .iter()
                    .map(|it| app.begin_release(it, &new_hash())),
            );
            tokio::task::yield_now().await;
            closed.push(close(&app, &now()).await);
            for reply in join_all(releases).await {
                reply.unwrap().unwrap().is(200);
            }
        }

        let end = now();
        eventually("the clock has moved on", async || now() != end).await;
        closed.push(close(&app, &now()).await);
        let (mut balance, mut released) = (json!("0"), Vec::new());
        for period in &closed {
            assert_eq!(period["assets"][0]["opening"], balance);
            balance = period["assets"][0]["closing"].clone();
            let rows = columns(&period_file(&app, period).await, "type amount escrow");
            released.extend(rows.into_iter().filter(|row| !row.starts_with("funded")));
        }
        let mut expected = Vec::from_iter(escrows.iter().map(|it| format!("released 1000 {it}")));
        released.sort();
        expected.sort();
        assert_eq!((balance, released), (json!("0"), expected));
    }
}

#[tokio::test]
async fn a_close_that_another_instance_overtakes_replays_follows_or_is_refused() {
    for world in World::both().await {
        let ((slow, proxy), fast) = (world.app_behind_proxy(&[]).await, world.app().await);
        paid(&world, 100, "ann", doc! {}).await;
        let race = async |loser: &str, winner: &str| {
            let commit = hold_commit(&proxy);
            let overtake = async {
                commit.sprung().await;
                let period = close(&fast, winner).await;
                drop(commit);
                period
            };
            tokio::join!(ask_to_close(&slow, loser), overtake)
        };

        let (same, first) = race("2025-09-10", "2025-09-10").await;
        let (later, second) = race("2025-10-10", "2025-10-01").await;
        let (earlier, fourth) = race("2025-11-01", "2025-12-01").await;

        assert_eq!(same.replays().body["data"]["period"], first);
        let third = &later.is(201).body["data"]["period"];
        assert_eq!(
            (&third["from"], line(third).as_str()),
            (&second["to"], "opening 100, released 100")
        );
        earlier.fails(409, "period_closed");
        assert_eq!(
            periods(&slow, "").await["periods"],
            json!([fourth, third, second, first])
        );
        assert_eq!(
            columns(&period_file(&slow, &first).await, "type amount"),
            ["funded 100"]
        );
        assert_eq!(
            columns(&period_file(&fast, third).await, "type amount"),
            ["released 100"]
        );
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
        assert_eq!(
            world
                .all("escrow_audit", doc! { "action": "close_period" })
                .await
                .len(),
            4
        );
    }
}

#[tokio::test]
async fn a_close_that_is_overtaken_while_it_writes_its_rows_replays_the_winner() {
    for world in World::both().await {
        let ((slow, proxy), fast) = (world.app_behind_proxy(&[]).await, world.app().await);
        paid(&world, 100, "ann", doc! {}).await;
        // The winner removes the rows that are stored by then, and misses those that come later.
        for (to, effect, row) in [
            ("2025-10-01", Effect::HoldReply, "funded 100"),
            ("2025-11-01", Effect::HoldRequest, "released 100"),
        ] {
            let rows = proxy.trap_when(
                |request| request.contains("insert\0") && request.contains("escrow_period_rows\0"),
                effect,
            );
            let overtake = async {
                rows.sprung().await;
                let period = close(&fast, to).await;
                drop(rows);
                period
            };

            let (loser, winner) = tokio::join!(ask_to_close(&slow, to), overtake);

            assert_eq!(loser.replays().body["data"]["period"], winner);
            assert_eq!(
                columns(&period_file(&slow, &winner).await, "type amount"),
                [row]
            );
        }
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
    }
}

#[tokio::test]
async fn the_rows_of_a_close_that_died_never_count_and_the_next_close_removes_them() {
    for world in World::both().await {
        let ((mut killed, proxy), app) = (world.app_behind_proxy(&[]).await, world.app().await);
        let escrow = paid(&world, 100, "ann", doc! {}).await;
        let commit = hold_commit(&proxy);
        let request = killed.request(reqwest::Method::POST, "/api/v1/admin/periods");
        let closing = tokio::spawn(Reply::to(request.json(&json!({ "to": "2025-11-01" }))));
        commit.sprung().await;
        killed.process.kill();
        proxy.cut();
        closing.await.unwrap().unwrap_err();
        let left_behind = world.all("escrow_period_rows", doc! {}).await;
        assert_eq!(left_behind.len(), 2);

        world.set("escrows", escrow.id, doc! { "amount": 60 }).await;

        assert_eq!(periods(&app, "").await["periods"], json!([]));
        assert_eq!(figures(&app, OCTOBER).await, "opening 60, released 60");
        let period = close(&app, "2025-11-01").await;
        assert_eq!(
            columns(&period_file(&app, &period).await, "type amount"),
            ["funded 60", "released 60"]
        );
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
        assert_eq!(figures(&app, "").await, "funded 60, released 60");

        // A rival's rows may also arrive after the winner has cleared up.
        let rows = world.collection("escrow_period_rows");
        rows.insert_many(&left_behind).await.unwrap();
        close(&app, "2025-12-01").await;
        assert_eq!(world.all("escrow_period_rows", doc! {}).await.len(), 2);
        assert_eq!(
            columns(&period_file(&app, &period).await, "type amount"),
            ["funded 60", "released 60"]
        );
    }
}
