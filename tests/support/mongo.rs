//! MongoDB deployments of real processes.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use mongodb::{Client, Database};
use tokio::sync::Mutex;

use super::{
    Document, Process, Proxy, doc, eventually, free_port,
    process::{ROOT, tool},
};

const JOURNAL_PAUSE: &str = "pauseJournalFlusherBeforeFlush";

/// Each test's database takes some fifty files, so a shared server is replaced after this many.
const DATABASES_PER_SERVER: usize = 30;

/// The server that new tests share, and how many it has been given.
type Shared = Mutex<Option<(Arc<Mongo>, usize)>>;

pub struct Member {
    pub process: Process,
    pub port: u16,
}

pub struct Mongo {
    pub members: Vec<Member>,
    /// Where clients connect.
    pub ports: Vec<u16>,
    options: &'static str,
}

pub fn mongod() -> PathBuf {
    tool("mongodb", "mongod")
}

pub fn mongod_7() -> PathBuf {
    let path = env::var_os("MONGOD_7").map_or_else(
        || Path::new(ROOT).join(".tools/mongodb-7/bin/mongod"),
        PathBuf::from,
    );
    assert!(
        path.is_file(),
        "MongoDB 7.0 is missing: run scripts/test once to install it, or set MONGOD_7"
    );
    path
}

impl Member {
    pub async fn start(program: &Path, port: u16, arguments: &[&str]) -> Self {
        let mut process = Process::start(|folder| {
            let mut command = Command::new(program);
            command.args([
                "--bind_ip",
                "127.0.0.1",
                "--port",
                &port.to_string(),
                "--nounixsocket",
                "--quiet",
            ]);
            command
                .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
                .args(arguments);
            if program.ends_with("mongod") {
                // Frequent checkpoints, or a killed member has minutes of writes to replay before it listens.
                command.args(["--syncdelay", "10"]);
                command.args(["--setParameter", "enableTestCommands=1"]);
                command
                    .args(["--wiredTigerCacheSizeGB", "0.5", "--dbpath"])
                    .arg(folder);
            }
            command
        });
        process.listens_on(port).await;
        Self { process, port }
    }

    pub async fn admin(&self) -> Database {
        let uri = format!(
            "mongodb://127.0.0.1:{}/?directConnection=true&serverSelectionTimeoutMS=1000",
            self.port
        );
        Client::with_uri_str(uri).await.unwrap().database("admin")
    }

    /// Writes still succeed, and none reaches the disk.
    pub async fn pause_journal(&self) {
        let admin = self.admin().await;
        let pause = doc! { "configureFailPoint": JOURNAL_PAUSE, "mode": "alwaysOn" };
        let pauses = admin
            .run_command(pause)
            .await
            .unwrap()
            .get_i32("count")
            .unwrap();
        let paused = doc! { "waitForFailPoint": JOURNAL_PAUSE, "timesEntered": pauses + 1, "maxTimeMS": 10_000 };
        admin.run_command(paused).await.unwrap();
    }

    pub async fn resume_journal(&self) {
        let resume = doc! { "configureFailPoint": JOURNAL_PAUSE, "mode": "off" };
        self.admin().await.run_command(resume).await.unwrap();
    }

    /// Fails these commands, or stalls them, until it is called with none.
    pub async fn fail_commands(&self, commands: &[&str], mut how: Document) {
        how.insert("failCommands", commands);
        let mode = if commands.is_empty() {
            "off"
        } else {
            "alwaysOn"
        };
        self.admin()
            .await
            .run_command(doc! { "configureFailPoint": "failCommand", "mode": mode, "data": how })
            .await
            .unwrap();
    }

    pub async fn is_primary(&self) -> bool {
        let hello = self.admin().await.run_command(doc! { "hello": 1 }).await;
        hello.is_ok_and(|hello| hello.get_bool("isWritablePrimary").is_ok_and(|is| is))
    }
}

impl Mongo {
    pub async fn standalone(program: &Path) -> Self {
        let member = Member::start(program, free_port(), &[]).await;
        Self {
            ports: vec![member.port],
            members: vec![member],
            options: "directConnection=true",
        }
    }

    /// One member, which clients reach directly, so that a proxy can stand in between.
    pub async fn replica_set(program: &Path) -> Self {
        let port = free_port();
        Self {
            options: "directConnection=true",
            ..Self::named_set(program, "rs0", &[(port, port)], &[]).await
        }
    }

    /// A replica set that enforces logins, once its first user exists.
    pub async fn guarded(key_file: &Path) -> Self {
        let port = free_port();
        Self::named_set(
            &mongod(),
            "rs0",
            &[(port, port)],
            &["--keyFile", key_file.to_str().unwrap()],
        )
        .await
    }

    /// Each member has its own port and the one that the set advertises, which may be a proxy's.
    pub async fn members(ports: &[(u16, u16)]) -> Self {
        Self::named_set(&mongod(), "rs0", ports, &[]).await
    }

    /// Three members, which clients and each other reach through one proxy for each.
    pub async fn behind_proxies() -> (Self, Vec<Proxy>) {
        let own_ports = [(); 3].map(|()| free_port());
        let links = futures_util::future::join_all(own_ports.map(Proxy::to)).await;
        let ports: Vec<_> = own_ports
            .into_iter()
            .zip(links.iter().map(|link| link.port))
            .collect();
        (Self::members(&ports).await, links)
    }

    async fn named_set(program: &Path, name: &str, ports: &[(u16, u16)], role: &[&str]) -> Self {
        let arguments = [&["--replSet", name, "--oplogSize", "256"], role].concat();
        let starts = ports
            .iter()
            .map(|(own, _)| Member::start(program, *own, &arguments));
        let members = futures_util::future::join_all(starts).await;
        let ports: Vec<u16> = ports.iter().map(|(_, advertised)| *advertised).collect();
        let hosts: Vec<Document> = (0..)
            .zip(&ports)
            .map(|(id, port)| doc! { "_id": id, "host": format!("127.0.0.1:{port}") })
            .collect();
        let settings = doc! { "electionTimeoutMillis": 1500, "heartbeatIntervalMillis": 300 };
        let initiate =
            doc! { "replSetInitiate": { "_id": name, "members": hosts, "settings": settings } };
        members[0]
            .admin()
            .await
            .run_command(initiate)
            .await
            .unwrap();
        let set = Self {
            members,
            ports,
            options: "replicaSet=rs0",
        };
        set.primary().await;
        set
    }

    /// Two shards behind one `mongos`.
    pub async fn sharded() -> Self {
        let set = async |name, role| {
            let port = free_port();
            Self::named_set(&mongod(), name, &[(port, port)], &[role]).await
        };
        let (config, a, b) = tokio::join!(
            set("config", "--configsvr"),
            set("a", "--shardsvr"),
            set("b", "--shardsvr")
        );
        let config_address = format!("config/127.0.0.1:{}", config.ports[0]);
        let router = Member::start(
            &tool("mongodb", "mongos"),
            free_port(),
            &["--configdb", &config_address],
        )
        .await;
        for (name, shard) in [("a", &a), ("b", &b)] {
            let add = doc! { "addShard": format!("{name}/127.0.0.1:{}", shard.ports[0]) };
            router.admin().await.run_command(add).await.unwrap();
        }
        let ports = vec![router.port];
        let members = [router]
            .into_iter()
            .chain(a.members)
            .chain(b.members)
            .chain(config.members)
            .collect();
        Self {
            members,
            ports,
            options: "",
        }
    }

    pub async fn shared_replica_set() -> Arc<Self> {
        static SHARED: Shared = Mutex::const_new(None);
        Self::share(&SHARED, Self::replica_set(&mongod())).await
    }

    pub async fn shared_standalone() -> Arc<Self> {
        static SHARED: Shared = Mutex::const_new(None);
        Self::share(&SHARED, Self::standalone(&mongod())).await
    }

    /// A checkpoint of many tests' files holds up every write, on a busy machine for longer than a request may take.
    /// Only a restart needs checkpoints, and a shared server has none. Its journal works as usual.
    async fn share(shared: &Shared, start: impl Future<Output = Self>) -> Arc<Self> {
        let mut shared = shared.lock().await;
        let (mongo, databases) = match shared
            .take()
            .filter(|(_, count)| *count < DATABASES_PER_SERVER)
        {
            Some(current) => current,
            None => {
                let mut mongo = start.await;
                mongo.members[0].process.end_with_the_test_binary();
                let no_checkpoints = doc! { "setParameter": 1, "syncdelay": 0 };
                mongo.members[0]
                    .admin()
                    .await
                    .run_command(no_checkpoints)
                    .await
                    .unwrap();
                (Arc::new(mongo), 0)
            }
        };
        *shared = Some((Arc::clone(&mongo), databases + 1));
        mongo
    }

    pub async fn aborted_transactions(&self) -> i64 {
        let status = self.members[0]
            .admin()
            .await
            .run_command(doc! { "serverStatus": 1 })
            .await
            .unwrap();
        status
            .get_document("transactions")
            .unwrap()
            .get_i64("totalAborted")
            .unwrap()
    }

    /// Waits for a primary, and gives its place among the members.
    pub async fn primary(&self) -> usize {
        let mut found = None;
        eventually("there is a primary", async || {
            let answers =
                futures_util::future::join_all(self.members.iter().map(Member::is_primary)).await;
            found = answers.into_iter().position(|is_primary| is_primary);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    pub fn uri(&self, database: &str) -> String {
        let hosts: Vec<String> = self
            .ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        format!("mongodb://{}/{database}?{}", hosts.join(","), self.options)
            .trim_end_matches('?')
            .to_owned()
    }
}
