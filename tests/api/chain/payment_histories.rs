//! Prepares, changed terms, payments, squatters and restarts in a random order.
//!
//! A payment that was made as its latest call said ends on its own delivery, and no delivery is
//! paid twice.

use std::collections::HashSet;

use fastrand::Rng;

use crate::support::{orders::*, signing::*, stellar::*, *};

const HISTORIES: u64 = 4;
const STEPS: usize = 150;
const DELIVERIES: usize = 12;
/// After a crash the follower waits for its old lease to end.
const MAX_RESTARTS: usize = 3;

/// One delivery, and all that its customer's wallet has seen and done.
struct Story {
    order: Order,
    /// The latest is last.
    calls: Vec<Value>,
    payments: Vec<Payment>,
}

struct Payment {
    hash: String,
    number: u64,
    was_latest_call: bool,
}

struct History {
    world: World,
    node: Node,
    app: App,
    random: Rng,
    stories: Vec<Story>,
    /// The contract takes each number once.
    used_numbers: HashSet<u64>,
    /// In the contract's storage, and not yet among the events that the follower reads.
    unlisted: Vec<ChainTransaction>,
    restarts: usize,
}

impl History {
    async fn begin(seed: u64) -> Self {
        let world = if seed.is_multiple_of(2) {
            World::new().await
        } else {
            World::standalone().await
        };
        let (node, app) = following_with(&world, &[("REDIS_LOCK_TTL_MS", "1000")]).await;

        let mut stories = Vec::new();
        for _ in 0..DELIVERIES {
            stories.push(Story {
                order: Order::new(&world, &app, "ann").await,
                calls: Vec::new(),
                payments: Vec::new(),
            });
        }

        Self {
            world,
            node,
            app,
            random: Rng::with_seed(seed),
            stories,
            used_numbers: HashSet::new(),
            unlisted: Vec::new(),
            restarts: 0,
        }
    }

    /// Each step is printed, so a failure shows how it came about.
    async fn step(&mut self) {
        let story = self.random.usize(..DELIVERIES);
        match self.random.u8(..20) {
            0..8 => self.prepare(story).await,
            8..11 => self.change_terms(story).await,
            11..15 => self.pay(story),
            15..17 => self.squat(story),
            17..19 => self.list_events(),
            _ => self.restart().await,
        }
    }

    async fn prepare(&mut self, index: usize) {
        let story = &mut self.stories[index];
        let payer = ["sender", "sender", "anotherContract"][self.random.usize(..3)];
        let body = with(story.order.body(), json!({ "payer": address(payer) }));

        let reply = prepare_patiently(&story.order.customer, &body).await;

        println!(
            "{index}: {payer} prepares: {} {}",
            reply.status,
            reply.code()
        );
        if reply.status < 300 {
            story.calls.push(reply.call().clone());
        } else {
            assert!(
                ["invalid_state", "number_in_use"].contains(&reply.code()),
                "{reply:?}"
            );
            assert!(
                !story.payments.is_empty(),
                "an unpaid delivery got {reply:?}"
            );
        }
    }

    async fn change_terms(&mut self, index: usize) {
        let amount = [40, 70, 100][self.random.usize(..3)];
        println!("{index}: the amount becomes {amount}");

        let change = doc! { "escrowAmount": amount };
        self.stories[index].order.change(&self.world, change).await;
    }

    /// With the latest call, or with one that an old tab still has.
    fn pay(&mut self, index: usize) {
        let calls = &self.stories[index].calls;
        let Some(latest) = calls.last().cloned() else {
            return;
        };
        let call = if self.random.bool() {
            latest.clone()
        } else {
            calls[self.random.usize(..calls.len())].clone()
        };

        if let Some(hash) = self.submit(&call) {
            println!("{index}: pays {}", call["arguments"]);
            self.stories[index].payments.push(Payment {
                hash,
                number: number_in(&call),
                was_latest_call: call == latest,
            });
        }
    }

    /// A stranger takes the number, with dust or with the very amount.
    fn squat(&mut self, index: usize) {
        let Some(latest) = self.stories[index].calls.last() else {
            return;
        };
        let mut call = altered(latest, "sender", address("admin"));
        if self.random.bool() {
            call = altered(&call, "amount", "1");
        }

        if self.submit(&call).is_some() {
            println!("{index}: a squatter pays {}", call["arguments"]);
        }
    }

    /// Returns the hash, unless the contract refuses the number.
    fn submit(&mut self, call: &Value) -> Option<String> {
        if !self.used_numbers.insert(number_in(call)) {
            return None;
        }

        let transaction = signed(call);
        let hash = transaction.hash.clone();
        self.node.execute(&transaction);
        self.unlisted.push(transaction);
        Some(hash)
    }

    fn list_events(&mut self) {
        println!("the node lists its events");
        for transaction in self.unlisted.drain(..) {
            self.node.publish(&transaction);
        }
    }

    async fn restart(&mut self) {
        if self.restarts < MAX_RESTARTS {
            println!("the service crashes");
            self.restarts += 1;
            self.app.process.kill();
            self.app.restart().await;
        }
    }

    /// Returns how many payments had to be recorded.
    async fn check(mut self) -> usize {
        self.list_events();
        self.node.followed(&self.world).await;

        let mut recorded = 0;
        for (index, story) in self.stories.iter().enumerate() {
            assert!(story.payments.len() <= 1, "{index} was paid twice");
            let payment = story.payments.first();
            if payment.is_some_and(|payment| payment.was_latest_call) {
                recorded += 1;
                eventually(&format!("{index} is paid"), async || {
                    story.order.escrow().await["lockStatus"] == "locked"
                })
                .await;
            }
            if story.calls.is_empty() {
                continue;
            }

            let escrow = story.order.escrow().await;
            if escrow["lockStatus"] == "pending" {
                continue;
            }
            let payment = payment.unwrap_or_else(|| panic!("{index} took a stranger's payment"));
            assert_eq!(escrow["onChainId"], payment.number, "{index}");
            let hashes = admin::fields(&escrow["transactions"], &["hash"]);
            assert_eq!(hashes, json!([[payment.hash]]), "{index}");
        }
        recorded
    }
}

#[tokio::test]
async fn a_payment_made_as_told_ends_on_its_own_delivery_and_none_is_paid_twice() {
    for seed in 0..HISTORIES {
        println!("seed {seed}");
        let mut history = History::begin(seed).await;

        for _ in 0..STEPS {
            history.step().await;
        }

        assert!(history.check().await > 0, "nobody paid as they were told");
    }
}
