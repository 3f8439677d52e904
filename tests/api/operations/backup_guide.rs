//! The commands of docs/backup.md, run as they are written.

use std::{env, path::Path, process::Command};

use tempfile::TempDir;

use crate::support::{mongo::mongod, process::tool, *};

/// Runs the guide's one block that holds `words`, with its archive in `archives`.
async fn run(words: &str, uri: &str, archives: &Path) -> Result<(), String> {
    let blocks = include_str!("../../../docs/backup.md")
        .split("```")
        .filter_map(|it| it.strip_prefix("sh\n"));
    let [block] = blocks.filter(|it| it.contains(words)).collect::<Vec<_>>()[..] else {
        panic!("the guide needs exactly one block with {words}")
    };
    let tools = tool("mongo-tools", "mongodump");
    let path = format!(
        "{}:{}",
        tools.parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let mut process = Process::start(|_| {
        let mut shell = Command::new("sh");
        shell
            .args(["-euc", &format!("cd \"$0\"\n{block}")])
            .arg(archives);
        shell.env("PATH", path).env("MONGODB_URI", uri);
        shell
    });
    process
        .exit()
        .await
        .success()
        .then_some(())
        .ok_or_else(|| process.output())
}

/// Changes a document, adds one, and makes a collection. Returns the escrow that it adds.
async fn move_on(world: &World, locked: &Escrow) -> Escrow {
    world.app().await.release(locked, "lost").await.is(200);
    world.insert("newer", doc! {}).await;
    world.escrow().await
}

async fn assert_is_as_backed_up(restored: &World, [released, locked, newer]: [&Escrow; 3]) {
    assert!(
        !restored
            .db
            .list_collection_names()
            .await
            .unwrap()
            .contains(&"newer".to_owned())
    );
    restored.assert_untouched(locked).await;
    let (code, report) = restored
        .run_with(&["check"], &[("JWT_SECRET", SECRET)])
        .await;
    assert_eq!(code, 0, "{report}");

    let app = restored.app().await;
    app.read(newer).await.fails(404, "escrow_not_found");
    app.release(released, "kept").await.replays();
    assert!(!app.release(locked, "lost").await.is(200).is_replay());
    restored.assert_released_once(locked).await;
}

async fn point_at(world: &mut World, uri: String) {
    world.db = mongodb::Client::with_uri_str(&uri)
        .await
        .unwrap()
        .default_database()
        .unwrap();
    world.uri = uri;
}

#[tokio::test]
async fn a_dump_taken_under_traffic_comes_back_on_a_new_server_as_of_one_moment() {
    let (program, archives) = (mongod(), TempDir::new().unwrap());
    let (old, new) = tokio::join!(Mongo::replica_set(&program), Mongo::replica_set(&program));
    let mut world = World::on(&old).await;
    let (app, released, locked) = (
        world.app().await,
        world.escrow().await,
        world.escrow().await,
    );
    app.release(&released, "kept").await.is(200);

    let mut traffic = Vec::new();
    let releases = async {
        loop {
            traffic.push(world.escrow().await);
            app.release(traffic.last().unwrap(), &new_hash())
                .await
                .is(200);
        }
    };
    tokio::select! {
        dumped = run("--oplog ", &world.uri, archives.path()) => dumped.unwrap(),
        () = releases => {}
    }
    drop(app);
    let newer = move_on(&world, &locked).await;

    let uri = new.uri(world.db.name());
    run("--oplogReplay", &uri, archives.path()).await.unwrap();
    point_at(&mut world, uri).await;

    for escrow in &traffic {
        if let Some(stored) = world.all("escrows", doc! { "_id": escrow.id }).await.pop() {
            match stored.get_str("lockStatus").unwrap() {
                "released" => world.assert_released_once(escrow).await,
                _ => world.assert_untouched(escrow).await,
            }
        }
    }
    assert_is_as_backed_up(&world, [&released, &locked, &newer]).await;
    let again = run("--oplogReplay", &world.uri, archives.path()).await;
    assert!(again.unwrap_err().contains("duplicate key"));
}

#[tokio::test]
async fn a_dump_of_the_stopped_database_comes_back_beside_it_with_nothing_newer() {
    let (mongo, archives) = (Mongo::standalone(&mongod()).await, TempDir::new().unwrap());
    let mut world = World::on(&mongo).await;
    let (mut app, released, locked) = (
        world.app().await,
        world.escrow().await,
        world.escrow().await,
    );
    app.release(&released, "kept").await.is(200);
    app.process.stop();

    run(
        r#"mongodump --uri "$MONGODB_URI""#,
        &world.uri,
        archives.path(),
    )
    .await
    .unwrap();
    let newer = move_on(&world, &locked).await;
    run("--nsTo", &world.uri, archives.path()).await.unwrap();

    world.assert_released_once(&locked).await;
    point_at(&mut world, mongo.uri("restored")).await;
    assert_is_as_backed_up(&world, [&released, &locked, &newer]).await;
    let again = run("--nsTo", &world.uri, archives.path()).await;
    assert!(again.unwrap_err().contains("duplicate key"));
}
