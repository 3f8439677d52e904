//! The feed when an election falls between two of its reads, and the new primary shows older data.

use reqwest::Method;

use crate::support::{mongo::*, *};

/// Three members, with the service's link to each running through a proxy.
struct Set {
    mongo: Mongo,
    links: Vec<Proxy>,
    primary: usize,
    world: World,
    app: App,
}

impl Set {
    async fn start() -> Self {
        let (mongo, links) = Mongo::behind_proxies().await;
        let world = World::on(&mongo).await;
        let app = world.app_with(&[("REQUEST_TIMEOUT_MS", "20000")]).await;
        Self {
            primary: mongo.primary().await,
            mongo,
            links,
            world,
            app,
        }
    }

    fn successor(&self) -> &Member {
        &self.mongo.members[(self.primary + 1) % 3]
    }

    fn hold(&self, matches: fn(&str) -> bool) -> proxy::Trap {
        let is_wanted = move |request: &str| {
            request.contains("escrow_events\0") && !request.contains("oplog") && matches(request)
        };
        self.links[self.primary].trap_when(is_wanted, Effect::HoldRequest)
    }

    /// While frozen, the successor still replicates, but its majority reads see nothing new.
    async fn set_frozen(&self, mode: &str) {
        let freeze = doc! { "configureFailPoint": "disableSnapshotting", "mode": mode };
        self.successor()
            .admin()
            .await
            .run_command(freeze)
            .await
            .unwrap();
    }

    async fn freeze_successor_at(&self, batches: usize) {
        let db = self
            .successor()
            .admin()
            .await
            .client()
            .database(self.world.db.name());
        let events = db.collection::<Document>("escrow_events");
        eventually("the successor has the batches", async || {
            let majority = ::mongodb::options::ReadConcern::majority();
            events
                .count_documents(doc! {})
                .read_concern(majority)
                .await
                .is_ok_and(|count| count == batches as u64)
        })
        .await;
        self.set_frozen("alwaysOn").await;
    }

    /// The old primary then refuses the held read, and the driver repeats it on the new one.
    async fn fail_over_during(&self, read: proxy::Trap) {
        read.sprung().await;
        let admin = self.successor().admin().await;
        eventually("the successor is elected", async || {
            admin.run_command(doc! { "replSetStepUp": 1 }).await.is_ok()
                && self.successor().is_primary().await
        })
        .await;
        drop(read);
        pause(2000).await;
        self.set_frozen("off").await;
    }
}

#[tokio::test]
async fn numbering_leaves_no_gap() {
    let set = Set::start().await;
    let escrows = set.world.escrows(2).await;
    let first_numbering = set.hold(|request| request.contains("$unset\0"));
    set.app.release(&escrows[0], "first").await.is(200);
    first_numbering.sprung().await;
    set.app.release(&escrows[1], "second").await.is(200);
    // To the successor, both batches go on looking unnumbered.
    set.freeze_successor_at(2).await;
    // A round's first read of the queue has the latest possible time as its bound, which is eight 0xFF bytes.
    let second_read = set.hold(|request| {
        request.contains("find\0")
            && request.contains("queuedAt\0")
            && !request.contains(&"\u{FFFD}".repeat(8))
    });
    drop(first_numbering);

    set.fail_over_during(second_read).await;

    assert_eq!(set.app.events("", 2).await.0.len(), 2);
    let mut batches = set.world.all("escrow_events", doc! {}).await;
    // A secondary applies inserts in parallel, so the new primary may store them in another order.
    batches.sort_by_key(|batch| batch.get_object_id("_id").unwrap());
    assert_eq!(
        Vec::from_iter(batches.iter().map(|batch| batch.get_i64("number").unwrap())),
        [1, 2]
    );
}

#[tokio::test]
async fn a_reader_is_not_told_that_its_cursor_expired() {
    let set = Set::start().await;
    let escrows = set.world.escrows(2).await;
    set.app.release(&escrows[0], "first").await.is(200);
    let (_, cursor) = set.app.events("", 1).await;
    set.freeze_successor_at(1).await;
    set.app.release(&escrows[1], "second").await.is(200);
    let (second, _) = set.app.events(&cursor, 1).await;
    let listing = set.hold(|request| request.contains("$gte\0"));
    let page = Reply::to(
        set.app
            .request(Method::GET, &format!("/api/v1/events?cursor={cursor}")),
    );

    let (page, ()) = tokio::join!(page, set.fail_over_during(listing));

    assert_eq!(page.unwrap().is(200).body["data"]["events"], json!(second));
}
