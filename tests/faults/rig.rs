//! The system under test: three instances, whose every link runs through a proxy.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    history::{LOCK_TTL, Pause, REQUEST_TIMEOUT},
    support::{mongo::mongod, *},
};

pub const INSTANCES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    ReplicaSet,
    Standalone,
}

pub struct Rig {
    pub apps: Vec<App>,
    pub world: World,
    pub mongo: Mongo,
    /// One for each member. The members reach each other through them too.
    pub mongo_links: Vec<Proxy>,
    /// One for each instance.
    pub redis_links: Vec<Proxy>,
    pub pauses: Vec<Pause>,
}

impl Rig {
    pub async fn start(storage: Storage) -> Self {
        let (mongo, mongo_links) = match storage {
            Storage::ReplicaSet => {
                let own_ports = [(); 3].map(|()| free_port());
                let links = join_all(own_ports.map(Proxy::to)).await;
                let ports: Vec<_> = own_ports.into_iter().zip(links.iter().map(|link| link.port)).collect();
                (Mongo::members(&ports).await, links)
            }
            Storage::Standalone => {
                let mut mongo = Mongo::standalone(&mongod()).await;
                let link = Proxy::to(mongo.ports[0]).await;
                mongo.ports = vec![link.port];
                (mongo, vec![link])
            }
        };
        let world = World::on(&mongo).await;
        let redis_links = join_all([world.redis.port; INSTANCES].map(Proxy::to)).await;
        let [ttl, timeout] = [LOCK_TTL, REQUEST_TIMEOUT].map(|time| time.as_millis().to_string());
        let mut apps = Vec::new();
        for link in &redis_links {
            let url = format!("redis://127.0.0.1:{}", link.port);
            let settings = [
                ("REDIS_URL", url.as_str()),
                ("REDIS_LOCK_TTL_MS", &ttl),
                ("REDIS_LOCK_RETRY_DELAY_MS", "20"),
                ("REQUEST_TIMEOUT_MS", &timeout),
                ("LOG_LEVEL", "error"),
            ];
            apps.push(world.app_with(&settings).await);
        }
        Self { apps, world, mongo, mongo_links, redis_links, pauses: Vec::new() }
    }

    /// Gives the last locks their TTL, and the sweep up to five rounds.
    pub async fn let_settle(&self) {
        tokio::time::sleep(LOCK_TTL * 2).await;
        for _ in 0..20 {
            if self.world.all("escrows", doc! { "owedWrites": { "$exists": true } }).await.is_empty() {
                break;
            }
            pause(500).await;
        }
    }

    /// Samples the time that each lock has left.
    pub fn watch_locks(&self) -> LockWatch {
        const LONGEST: &str = "local longest = 0
            for _, key in ipairs(redis.call('KEYS', 'escrow:release:*')) do
                local ttl = redis.call('PTTL', key)
                longest = math.max(longest, ttl == -1 and 1e12 or ttl)
            end
            return longest";
        let (client, stop) =
            (::redis::Client::open(self.world.redis.url()).unwrap(), CancellationToken::new());
        let is_over = stop.clone();
        let task = tokio::spawn(async move {
            let mut longest = 0;
            while !is_over.is_cancelled() {
                if let Ok(mut redis) = client.get_multiplexed_async_connection().await {
                    longest = longest.max(
                        ::redis::cmd("EVAL").arg(LONGEST).arg(0).query_async(&mut redis).await.unwrap_or(0),
                    );
                }
                pause(100).await;
            }
            assert!(longest > 0, "no lock was ever seen");
            Duration::from_millis(longest)
        });
        LockWatch { stop, task }
    }
}

pub struct LockWatch {
    stop: CancellationToken,
    task: JoinHandle<Duration>,
}

impl LockWatch {
    pub async fn finish(self) -> Duration {
        self.stop.cancel();
        self.task.await.unwrap()
    }
}
