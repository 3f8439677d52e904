use std::process::Command;

use futures_util::future::join_all;

use crate::{
    support::{
        process::{ROOT, tool},
        *,
    },
    urls,
};

async fn node_tries_to_lock(urls: &str, key: &str) -> Process {
    let node = Process::start(|_| {
        let mut command = Command::new(tool("nodejs", "node"));
        command
            .arg(format!("{ROOT}/tests/topologies/node_redlock.cjs"))
            .args([urls, key]);
        command.env(
            "NODE_PATH",
            format!("{ROOT}/load-tests/baseline/node_modules"),
        );
        command
    });
    eventually("node answers", async || !node.output().is_empty()).await;
    node
}

#[tokio::test]
async fn node_redlock_and_this_service_exclude_each_other() {
    for count in [1, 3] {
        let (world, servers) = (
            World::new().await,
            join_all((0..count).map(|_| RedisServer::start())).await,
        );
        let urls = urls(&servers);
        let ((app, proxy), escrow) = (
            world.app_behind_proxy(&[("REDIS_URL", &urls)]).await,
            world.escrow().await,
        );

        let mut node = node_tries_to_lock(&urls, &escrow.lock_key()).await;
        assert_eq!(
            node.output(),
            "locked\n",
            "scripts/test installs the Node modules"
        );
        app.release(&escrow, "hash")
            .await
            .fails(500, "lock_unavailable");
        node.signal(Signal::SIGTERM);
        assert!(node.exit().await.success());

        let write = proxy.trap("releasedAt", Effect::HoldRequest);
        let release = app.begin_release(&escrow, "hash");
        write.sprung().await;
        assert_eq!(
            node_tries_to_lock(&urls, &escrow.lock_key()).await.output(),
            "refused: ExecutionError\n"
        );
        drop(write);

        release.await.unwrap().unwrap().is(200);
        assert_eq!(
            node_tries_to_lock(&urls, &escrow.lock_key()).await.output(),
            "locked\n"
        );
    }
}
