//! The system under test: three instances, whose every link runs through a proxy.

use futures_util::future::join_all;
use tokio::sync::Mutex;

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

/// The mutexes let two faults act at once.
pub struct Rig {
    pub apps: Vec<Mutex<App>>,
    pub clients: Vec<Client>,
    pub world: World,
    pub mongo: Mutex<Mongo>,
    /// One for each member. The members reach each other through them too.
    pub mongo_links: Vec<Proxy>,
    /// Three under Redlock beside a replica set, and one beside a standalone server.
    pub redis: Vec<Mutex<RedisServer>>,
    /// For each instance, one to each node.
    pub redis_links: Vec<Vec<Proxy>>,
    pub pauses: Mutex<Vec<Pause>>,
}

impl Rig {
    pub async fn start(storage: Storage, more_settings: app::Settings<'_>) -> Self {
        let (mongo, mongo_links) = match storage {
            Storage::ReplicaSet => Mongo::behind_proxies().await,
            Storage::Standalone => {
                let mut mongo = Mongo::standalone(&mongod()).await;
                let link = Proxy::to(mongo.ports[0]).await;
                mongo.ports = vec![link.port];
                (mongo, vec![link])
            }
        };
        let world = World::on(&mongo).await;
        let redis = join_all(
            (0..if storage == Storage::ReplicaSet { 3 } else { 1 }).map(|_| RedisServer::start()),
        )
        .await;
        let redis_links = join_all(
            (0..INSTANCES).map(|_| join_all(redis.iter().map(|node| Proxy::to(node.port)))),
        )
        .await;
        let [ttl, timeout] = [LOCK_TTL, REQUEST_TIMEOUT].map(|time| time.as_millis().to_string());
        let mut apps = Vec::new();
        for links in &redis_links {
            let url = links
                .iter()
                .map(|link| format!("redis://127.0.0.1:{},", link.port))
                .collect::<String>();
            let settings = [
                ("REDIS_URL", url.as_str()),
                ("REDIS_LOCK_TTL_MS", &ttl),
                ("REDIS_LOCK_RETRY_DELAY_MS", "20"),
                ("REQUEST_TIMEOUT_MS", &timeout),
                ("LOG_LEVEL", "error"),
            ];
            apps.push(world.app_with(&[&settings, more_settings].concat()).await);
        }
        Self {
            clients: apps
                .iter()
                .map(|app| app.acting_as("workload", "service"))
                .collect(),
            apps: apps.into_iter().map(Mutex::new).collect(),
            redis: redis.into_iter().map(Mutex::new).collect(),
            mongo: Mutex::new(mongo),
            world,
            mongo_links,
            redis_links,
            pauses: Mutex::default(),
        }
    }

    /// Gives the last locks their TTL, and the sweep up to five rounds.
    pub async fn let_settle(&self) {
        tokio::time::sleep(LOCK_TTL * 2).await;
        for _ in 0..20 {
            if self
                .world
                .all("escrows", doc! { "owedWrites": { "$exists": true } })
                .await
                .is_empty()
            {
                break;
            }
            pause(500).await;
        }
    }

    pub async fn lock_keys(&self) -> Vec<String> {
        join_all(
            self.redis
                .iter()
                .map(async |node| node.lock().await.lock_keys().await),
        )
        .await
        .concat()
    }
}
