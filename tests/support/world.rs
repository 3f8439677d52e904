//! One test's database and Redis, and the documents that the Node backend would have put there.

use std::{fmt, sync::Arc};

use futures_util::{TryStreamExt, future::join_all};
use mongodb::{Collection, Database, options::ReadConcern};

use super::{
    App, Bson, Client, Document, Mongo, ObjectId, Proxy, RedisServer, SECRET, app::Settings, doc,
    eventually, new_hash,
};

pub struct World {
    pub db: Database,
    pub uri: String,
    pub redis: RedisServer,
    pub mongo_port: u16,
    /// It ends with the last test that uses it.
    _shared_server: Option<Arc<Mongo>>,
}

/// Prints as its id.
pub struct Escrow {
    pub id: ObjectId,
    pub delivery: ObjectId,
    pub contract: String,
    pub funding_hash: String,
}

impl Escrow {
    pub fn lock_key(&self) -> String {
        format!("escrow:release:{}", self.id)
    }
}

impl fmt::Display for Escrow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

/// `changes` replace fields, and `Bson::Undefined` removes one.
fn changed(mut document: Document, changes: Document) -> Document {
    document.extend(changes);
    document
        .into_iter()
        .filter(|(_, value)| *value != Bson::Undefined)
        .collect()
}

impl World {
    /// On a replica set.
    pub async fn new() -> Self {
        Self::sharing(Mongo::shared_replica_set().await).await
    }

    pub async fn standalone() -> Self {
        Self::sharing(Mongo::shared_standalone().await).await
    }

    /// One for each write path.
    pub async fn both() -> [Self; 2] {
        tokio::join!(Self::new(), Self::standalone()).into()
    }

    async fn sharing(mongo: Arc<Mongo>) -> Self {
        Self {
            _shared_server: Some(Arc::clone(&mongo)),
            ..Self::on(&mongo).await
        }
    }

    pub async fn on(mongo: &Mongo) -> Self {
        let uri = mongo.uri(&format!("test_{}", ObjectId::new()));
        let db = mongodb::Client::with_uri_str(&uri)
            .await
            .unwrap()
            .default_database()
            .unwrap();
        Self {
            db,
            uri,
            redis: RedisServer::start().await,
            mongo_port: mongo.ports[0],
            _shared_server: None,
        }
    }

    pub async fn app(&self) -> App {
        self.app_with(&[]).await
    }

    /// In production, with tokens, unless `settings` say otherwise.
    pub async fn app_with(&self, settings: Settings<'_>) -> App {
        let redis_url = self.redis.url();
        let usual = [
            ("APP_ENV", "production"),
            // The tests in rollouts.rs have the real delay.
            ("SHUTDOWN_DELAY_MS", "0"),
            ("JWT_SECRET", SECRET),
            ("MONGODB_URI", &self.uri),
            ("REDIS_URL", &redis_url),
        ];
        App::start(&[&usual, settings].concat()).await
    }

    /// An instance whose link to MongoDB runs through the proxy.
    pub async fn app_behind_proxy(&self, settings: Settings<'_>) -> (App, Proxy) {
        let proxy = Proxy::to(self.mongo_port).await;
        let uri = self.uri_through(&proxy);
        (
            self.app_with(&[&[("MONGODB_URI", uri.as_str())], settings].concat())
                .await,
            proxy,
        )
    }

    pub fn uri_through(&self, proxy: &Proxy) -> String {
        self.uri.replace(
            &format!(":{}/", self.mongo_port),
            &format!(":{}/", proxy.port),
        )
    }

    /// Runs a subcommand against this world's servers.
    pub async fn run(&self, arguments: &[&str]) -> (i32, String) {
        self.run_with(arguments, &[]).await
    }

    pub async fn run_with(&self, arguments: &[&str], settings: Settings<'_>) -> (i32, String) {
        let servers = [
            ("MONGODB_URI", self.uri.as_str()),
            ("REDIS_URL", &self.redis.url()),
        ];
        super::app::run(arguments, &[&servers, settings].concat()).await
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.db.collection(name)
    }

    pub async fn insert(&self, collection: &str, document: Document) {
        self.collection(collection)
            .insert_one(document)
            .await
            .unwrap();
    }

    /// Stores a fixture's `collections`, which are in extended JSON.
    pub async fn load(&self, fixture: &str) {
        let fixture: super::Value = serde_json::from_str(fixture).unwrap();
        for (name, documents) in fixture["collections"].as_object().unwrap() {
            for document in documents.as_array().unwrap() {
                self.insert(
                    name,
                    Bson::try_from(document.clone())
                        .unwrap()
                        .as_document()
                        .unwrap()
                        .clone(),
                )
                .await;
            }
        }
    }

    pub async fn set(&self, collection: &str, id: impl Into<Bson>, fields: Document) {
        self.collection(collection)
            .update_one(doc! { "_id": id.into() }, doc! { "$set": fields })
            .await
            .unwrap();
    }

    pub async fn all(&self, collection: &str, filter: Document) -> Vec<Document> {
        self.collection(collection)
            .find(filter)
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap()
    }

    /// Has MongoDB list in `system.profile` each operation on this collection from now on.
    pub async fn profile(&self, collection: &str) {
        let filter = doc! { "ns": format!("{}.{collection}", self.db.name()) };
        self.db
            .run_command(doc! { "profile": 1, "filter": filter })
            .await
            .unwrap();
    }

    pub async fn stored(&self, collection: &str, id: ObjectId) -> Document {
        self.all(collection, doc! { "_id": id })
            .await
            .pop()
            .expect("the document exists")
    }

    /// A locked escrow in the first layout, for a delivery in progress.
    pub async fn escrow(&self) -> Escrow {
        self.escrow_with(doc! {}, doc! {}).await
    }

    pub async fn escrows(&self, count: usize) -> Vec<Escrow> {
        join_all((0..count).map(|_| self.escrow())).await
    }

    pub async fn escrow_with(
        &self,
        escrow_changes: Document,
        delivery_changes: Document,
    ) -> Escrow {
        let (id, delivery, funding_hash) = (ObjectId::new(), ObjectId::new(), new_hash());
        let contract = format!("C-{id}");
        let then = bson::DateTime::parse_rfc3339_str("2024-01-15T10:30:00Z").unwrap();
        let escrow = doc! {
            "_id": id, "delivery": delivery, "contractId": &contract, "amount": 1000, "asset": "XLM", "lockStatus": "locked",
            "transactions": [{ "hash": &funding_hash, "type": "fund", "recordedAt": then }],
            "lockedAt": then, "createdAt": then, "updatedAt": then,
        };
        let delivery_fields = doc! { "_id": delivery, "status": "in_progress", "updatedAt": then };
        self.insert("deliveries", changed(delivery_fields, delivery_changes))
            .await;
        self.insert("escrows", changed(escrow, escrow_changes))
            .await;
        Escrow {
            id,
            delivery,
            contract,
            funding_hash,
        }
    }

    /// The escrow's state, its delivery's, its settling transactions, and their audit entries.
    pub async fn outcome(&self, escrow: &Escrow) -> (String, String, usize, usize) {
        let stored = self.stored("escrows", escrow.id).await;
        let delivery = self.stored("deliveries", escrow.delivery).await;
        let is_settling =
            |entry: &&Bson| entry.as_document().unwrap().get_str("type").unwrap() != "fund";
        let settled = doc! { "escrowId": escrow.id, "outcome": "success", "action": { "$in": ["release", "refund"] } };
        (
            stored.get_str("lockStatus").unwrap().to_owned(),
            delivery.get_str("status").unwrap().to_owned(),
            stored
                .get_array("transactions")
                .unwrap()
                .iter()
                .filter(is_settling)
                .count(),
            self.all("escrow_audit", settled).await.len(),
        )
    }

    pub async fn assert_released_once(&self, escrow: &Escrow) {
        assert_eq!(
            self.outcome(escrow).await,
            ("released".into(), "completed".into(), 1, 1)
        );
    }

    pub async fn assert_untouched(&self, escrow: &Escrow) {
        assert_eq!(
            self.outcome(escrow).await,
            ("locked".into(), "in_progress".into(), 0, 0)
        );
    }

    /// Waits for the entry, since refusals are stored behind their replies.
    pub async fn audit_entry(&self, filter: Document) -> Document {
        let audit = self.collection("escrow_audit");
        eventually("the audit entry is stored", async || {
            // As the service reads it.
            audit
                .find_one(filter.clone())
                .read_concern(ReadConcern::majority())
                .await
                .unwrap()
                .is_some()
        })
        .await;
        self.all("escrow_audit", filter).await.remove(0)
    }

    /// One instance dies between writing and committing, and another loses its commit on the way.
    /// Meanwhile the backend has a long transaction of its own, under the same application name.
    pub async fn assert_orphaned_transactions_are_aborted(&mut self) {
        self.uri += if self.uri.contains('?') {
            "&appName=shared"
        } else {
            "?appName=shared"
        };
        let (escrows, backend) = (
            self.escrows(3).await,
            mongodb::Client::with_uri_str(&self.uri).await.unwrap(),
        );
        let deliveries = backend
            .default_database()
            .unwrap()
            .collection::<Document>("deliveries");
        let touch = |escrow: &Escrow| {
            deliveries.update_one(
                doc! { "_id": escrow.delivery },
                doc! { "$inc": { "__v": 1 } },
            )
        };
        let settings = [("REDIS_LOCK_TTL_MS", "500")];
        let ((mut killed, first_link), (survivor, second_link)) = (
            self.app_behind_proxy(&settings).await,
            self.app_behind_proxy(&settings).await,
        );
        let mut theirs = backend.start_session().await.unwrap();
        theirs.start_transaction().await.unwrap();
        touch(&escrows[2]).session(&mut theirs).await.unwrap();

        let commits = [&first_link, &second_link]
            .map(|link| link.trap("commitTransaction", super::Effect::HoldRequest));
        let releases = [
            killed.begin_release(&escrows[0], "first"),
            survivor.begin_release(&escrows[1], "second"),
        ];
        join_all(commits.iter().map(|commit| commit.sprung())).await;
        killed.process.kill();

        // MongoDB's own limit is a minute.
        let blocked_writes = join_all(
            escrows[..2]
                .iter()
                .map(|escrow| touch(escrow).into_future()),
        );
        let writes = tokio::time::timeout(super::PATIENCE / 2, blocked_writes)
            .await
            .expect("the deliveries stayed held");
        assert!(writes.iter().all(Result::is_ok));
        theirs.commit_transaction().await.unwrap();
        drop(commits);
        join_all(releases).await;
        for (escrow, hash) in escrows.iter().zip(["first", "second"]) {
            assert_eq!(survivor.release_patiently(escrow, hash).await.status, 200);
            self.assert_released_once(escrow).await;
        }
    }

    /// 100 releases of one escrow at once, under each of its names and with distinct hashes.
    pub async fn assert_storm_has_one_winner(&self, instances: &[&Client]) {
        let escrow = self.escrow().await;
        let names = [
            escrow.id.to_hex(),
            escrow.id.to_hex().to_uppercase(),
            escrow.contract.clone(),
        ];
        let storm = (0..100)
            .map(|i| instances[i % instances.len()].begin_release(&names[i % 3], &new_hash()));
        let replies: Vec<_> = join_all(storm)
            .await
            .into_iter()
            .map(|reply| reply.unwrap().unwrap())
            .collect();

        let (won, lost): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
        assert_eq!(won.len(), 1);
        for reply in lost {
            reply.fails(409, "already_released");
        }
        self.assert_released_once(&escrow).await;
    }
}
