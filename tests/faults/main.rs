//! Three service processes take concurrent requests while a seeded schedule breaks things. Then a
//! checker holds every request and reply against the database.
//!
//! `FAULT_SEED`, `FAULT_COUNT`, `FAULT_REQUESTS` and `FAULT_CLIENTS` shape a run; `scripts/faults`
//! does a long one.

#[path = "../support/mod.rs"]
mod support;

mod accountants;
mod bad_histories;
mod checker;
mod history;
mod listeners;
mod nemesis;
mod progress;
mod provider;
mod rig;
mod traps;
mod wallets;
mod watch;
mod workload;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    env,
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use accountants::Accountants;
use history::{Attempt, History, Stored};
use listeners::Listeners;
use progress::Progress;
use provider::Provider;
use rig::{Rig, Storage};
use support::*;
use watch::Watch;
use workload::Workload;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

async fn run(storage: Storage, node: Option<stellar::Node>) {
    // A run is up to ten processes. Several at once would starve each other past their deadlines.
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let seed = setting("FAULT_SEED", 1);
    let has_node = node.is_some();
    let kinds = nemesis::kinds(storage, has_node);
    let least_faults = setting("FAULT_COUNT", kinds.len() as u64) as usize;
    let least_requests = setting("FAULT_REQUESTS", 500) as usize;
    println!(
        "{storage:?}, following the chain: {}, seed {seed}",
        node.is_some()
    );
    let provider = match &node {
        Some(node) => Some(Provider::in_front_of(node).await),
        None => None,
    };
    let receiver = listeners::flaky_receiver().await;
    let contracts = wallets::versions()
        .map(|version| version["addresses"]["escrowContract"].as_str().unwrap())
        .join(",");
    // So low that a crowd is shed. Without a chain, each client races up to three requests.
    let client_count = setting("FAULT_CLIENTS", 12);
    let max_in_flight = (client_count * if node.is_some() { 1 } else { 2 }).to_string();
    let mut settings = Vec::from_iter(
        node.iter()
            .flat_map(stellar::Node::full_proof)
            .chain(receiver.settings())
            .chain([
                ("RECONCILE_INTERVAL_MS", "2000"),
                ("MAX_IN_FLIGHT", &max_in_flight),
            ]),
    );
    if let Some(provider) = &provider {
        settings.push(("STELLAR_RPC_URL", &provider.url));
        settings.push(("STELLAR_CONTRACT_IDS", &contracts));
    }
    let rig = Rig::start(storage, &settings).await;
    rig.world.insert("users", workload::driver()).await;
    let listeners = Listeners::start(receiver, rig.clients.clone());
    let workload = Arc::new(Workload::new(&rig, node, client_count));
    let accountants = Accountants::start(&rig.clients, workload.clone());
    let closes = accountants.closes.clone();
    let rounds = Progress::of_reconciliation(&rig.world, workload.clone());
    let statement_reader = tokio::spawn(accountants::read_open_statements(
        rig.clients.clone(),
        workload.clone(),
    ));
    let clients: Vec<_> = (0..client_count)
        .map(|number| tokio::spawn(workload.clone().run(seed ^ (number << 32))))
        .collect();
    let backend = tokio::spawn(workload.clone().update_deliveries());
    let (lock_watch, transaction_watch) =
        (Watch::locks(&rig).await, Watch::transactions(&rig).await);

    let (began, mut faults) = (Instant::now(), Vec::new());
    let schedule = nemesis::schedule(storage, has_node, seed);
    // The cap ends a run whose requests have dried up.
    for together in schedule.take(least_faults + least_requests / 10) {
        let before = workload.requests();
        let injections = together
            .iter()
            .map(|fault| fault.inject(&rig, &workload, provider.as_deref()));
        futures_util::future::join_all(injections).await;
        rig.mongo.lock().await.primary().await;
        faults.extend(together.iter().map(|fault| fault.kind));
        closes.note_faults(together.len());
        rounds.note_faults(together.len());
        // Lets requests flow again, so that the next fault has something to hit.
        eventually("requests are answered", async || {
            workload.requests() > before + 20
        })
        .await;
        pause(400).await;
        if faults.len() % 25 < together.len() {
            println!(
                "  after {:.0?}: {} requests, {} faults, {} closes, {} rounds",
                began.elapsed(),
                workload.requests(),
                faults.len(),
                closes.finished(),
                rounds.finished(),
            );
        }
        let has_closed = closes.finished() > 0;
        if faults.len() >= least_faults && workload.requests() >= least_requests && has_closed {
            break;
        }
    }
    workload.is_over.store(true, Ordering::Relaxed);
    futures_util::future::try_join_all(clients).await.unwrap();
    assert!(
        backend.await.unwrap() > 0,
        "the second writer updated nothing"
    );

    let open_statements = statement_reader.await.unwrap();
    let resumed = workload.every_instance_serves().await;
    if let Some(node) = &workload.node {
        node.followed(&rig.world).await;
    }
    rig.let_settle().await;
    let (chain_totals, (first_readings, periods)) =
        (workload.chain_totals(), accountants.finish().await);
    let on_chain = std::mem::take(&mut *workload.on_chain.lock().unwrap());
    let backend_refunds = std::mem::take(&mut *workload.backend_refunds.lock().unwrap());
    let stored = Stored::read(
        &rig.world,
        &rig.clients[0].acting_as("accountant", "finance"),
    )
    .await;
    let changes: usize = stored
        .escrows
        .iter()
        .map(|escrow| escrow.transactions.len())
        .sum();
    let entries = stored.audit.iter();
    let preparations = entries.filter(|entry| entry.action == "prepare").count();
    let (feed, webhooks) = listeners
        .finish(changes + preparations - backend_refunds.len())
        .await;
    let history = History {
        feed,
        webhooks,
        attempts: workload.take_attempts(),
        pauses: std::mem::take(&mut *rig.pauses.lock().await),
        longest_lock: lock_watch.finish().await,
        longest_hold: transaction_watch.finish().await,
        locks_left: rig.lock_keys().await,
        resumed,
        on_chain,
        payments: workload.wallets.payments(),
        chain_totals,
        backend_refunds,
        first_readings,
        periods,
        open_statements,
        stored,
    };
    println!(
        "  {:.0?}: {} requests, {} faults",
        began.elapsed(),
        history.attempts.len(),
        faults.len()
    );
    println!(
        "  faults: {:?}",
        tally(faults.iter().map(|kind| format!("{kind:?}")))
    );
    print_shares(&history.attempts);
    println!(
        "  prepared payments: {}, open statements: {}",
        history.payments.len(),
        history.open_statements.len()
    );

    println!("  closes under faults: {closes}");
    if has_node {
        println!("  rounds of reconciliation under faults: {rounds}");
    }
    println!("  longest idle transaction: {:.1?}", history.longest_hold);
    assert!(
        history.longest_lock > std::time::Duration::ZERO,
        "no lock was ever seen"
    );

    println!(
        "  events: {} in the feed, {} as webhooks",
        history.feed.len(),
        history.webhooks.len()
    );
    let violations = checker::check(&history);
    let corrections = history
        .stored
        .audit
        .iter()
        .filter(|it| it.action == "correct")
        .count();
    println!(
        "  escrows: {}, corrections: {corrections}, periods: {}, violations: {}",
        history.stored.escrows.len(),
        history.periods.len(),
        violations.len()
    );
    assert!(
        violations.is_empty(),
        "seed {seed}: {:?}\n{:#?}",
        tally(violations.iter().map(|(broken, _)| format!("{broken:?}"))),
        &violations[..violations.len().min(10)]
    );
    assert!(
        workload.node.is_none() || !history.payments.is_empty(),
        "no customer paid"
    );
    assert!(
        !history.open_statements.is_empty(),
        "no open statement was read"
    );
    if let Some(provider) = &provider
        && faults.contains(&nemesis::Kind::RationNode)
    {
        assert!(provider.refusals() > 0, "the node refused no call");
    }
    assert!(corrections > 0, "nothing was corrected");
    assert!(!closes.has_stalled(), "closes stopped finishing");
    assert!(
        !has_node || !rounds.has_stalled(),
        "reconciliation stopped finishing"
    );
    assert!(
        !history.first_readings.is_empty(),
        "no period was closed under faults"
    );
    assert!(
        history.attempts.len() >= least_requests
            && history.stored.escrows.len() >= least_requests / 50
    );
}

/// Each outcome's share of all requests, the largest first, and the actions that had it.
fn print_shares(attempts: &[Attempt]) {
    let outcome = |attempt: &Attempt| format!("{:?}", attempt.answer).replace('"', "");
    let mut counts = Vec::from_iter(tally(attempts.iter().map(outcome)));
    counts.sort_by_key(|(_, count)| Reverse(*count));

    println!("  outcomes:");
    for (name, count) in counts {
        let share = 100.0 * count as f64 / attempts.len() as f64;
        let alike = attempts.iter().filter(|attempt| outcome(attempt) == name);
        let actions = tally(alike.map(|attempt| attempt.action.to_owned()));
        println!("    {share:5.1}% {name} {actions:?}");
    }
}

fn tally(names: impl Iterator<Item = String>) -> BTreeMap<String, usize> {
    names.fold(BTreeMap::new(), |mut counts, name| {
        *counts.entry(name).or_default() += 1;
        counts
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_under_faults_on_a_replica_set() {
    run(Storage::ReplicaSet, None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_under_faults_on_a_standalone_server() {
    run(Storage::Standalone, None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_books_follow_the_chain_under_faults_on_a_replica_set() {
    run(Storage::ReplicaSet, Some(stellar::Node::start().await)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_books_follow_the_chain_under_faults_on_a_standalone_server() {
    run(Storage::Standalone, Some(stellar::Node::start().await)).await;
}
