//! The faults, and their seeded order. Every other round, they come two at a time.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use futures_util::future::{join_all, select_all};

use strum::{EnumIter, IntoEnumIterator};

use crate::{
    history::{LOCK_TTL, Pause},
    provider::Provider,
    rig::{INSTANCES, Rig, Storage},
    support::*,
    workload::Workload,
};

/// A killed `mongod` replays its journal and its oplog before it listens. Under load that can take over a minute.
const CRASH_RECOVERY: Duration = Duration::from_secs(300);
/// The instances need a few seconds to learn the node's limit.
const LEAST_RATIONING_MS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, EnumIter)]
pub enum Kind {
    KillInstance,
    StopInstancePastTtl,
    RestartRedis,
    FlushAll,
    FlushScripts,
    LoseSetReply,
    LoseUnlockReply,
    LoseCommitReply,
    CutRedisLink,
    CutMongoLink,
    StepDown,
    KillMongo,
    SilenceMongoConnections,
    HangUps,
    Overload,
    RationNode,
}

pub fn kinds(storage: Storage, has_node: bool) -> Vec<Kind> {
    Kind::iter()
        .filter(|kind| *kind != Kind::StepDown || storage == Storage::ReplicaSet)
        .filter(|kind| *kind != Kind::RationNode || has_node)
        .collect()
}

impl Kind {
    /// Two faults overlap only if they hit different things.
    fn target(self) -> &'static str {
        use Kind::*;
        match self {
            KillInstance | StopInstancePastTtl | HangUps => "instances",
            RestartRedis | FlushAll | FlushScripts | LoseSetReply | LoseUnlockReply
            | CutRedisLink => "redis",
            LoseCommitReply
            | CutMongoLink
            | StepDown
            | KillMongo
            | SilenceMongoConnections
            | Overload => "mongodb",
            RationNode => "stellar",
        }
    }
}

pub struct Fault {
    pub kind: Kind,
    instance: usize,
    length_ms: u64,
}

/// Rounds in which every kind comes once. The faults in one item happen together.
pub fn schedule(storage: Storage, has_node: bool, seed: u64) -> impl Iterator<Item = Vec<Fault>> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..).flat_map(move |round| {
        let mut kinds = kinds(storage, has_node);
        random.shuffle(&mut kinds);
        let mut groups: Vec<Vec<Fault>> = Vec::new();
        for kind in kinds {
            let fault = Fault {
                kind,
                instance: random.usize(..INSTANCES),
                length_ms: random.u64(200..1500),
            };
            let fits = |group: &&mut Vec<Fault>| {
                round % 2 == 0 && group.len() == 1 && group[0].kind.target() != kind.target()
            };
            match groups.iter_mut().find(fits) {
                Some(group) => group.push(fault),
                None => groups.push(vec![fault]),
            }
        }
        groups
    })
}

impl Fault {
    pub async fn inject(&self, rig: &Rig, workload: &Workload, provider: Option<&Provider>) {
        let lasting = pause(self.length_ms);
        match self.kind {
            Kind::KillInstance => {
                let mut app = rig.apps[self.instance].lock().await;
                app.process.kill();
                lasting.await;
                app.restart_until_it_listens().await;
            }
            Kind::StopInstancePastTtl => {
                let (app, from) = (rig.apps[self.instance].lock().await, Instant::now());
                app.process.signal(Signal::SIGSTOP);
                tokio::time::sleep(LOCK_TTL).await;
                lasting.await;
                app.process.signal(Signal::SIGCONT);
                rig.pauses.lock().await.push(Pause {
                    instance: self.instance,
                    from,
                    until: Instant::now(),
                });
            }
            // Under Redlock, one node comes back at once, without the locks that it had granted.
            Kind::RestartRedis => {
                let mut node = rig.redis[self.instance % rig.redis.len()].lock().await;
                node.process.kill();
                if rig.redis.len() == 1 {
                    lasting.await;
                }
                node.restart().await;
            }
            Kind::FlushAll => keep_running(rig, &["FLUSHALL"], lasting).await,
            Kind::FlushScripts => keep_running(rig, &["SCRIPT", "FLUSH"], lasting).await,
            Kind::LoseSetReply => {
                lose_replies(rig.redis_links.iter().flatten(), |request| {
                    request.contains("escrow:release:") && request.contains("\r\nNX\r\n")
                })
                .await
            }
            Kind::LoseUnlockReply => {
                lose_replies(rig.redis_links.iter().flatten(), |request| {
                    request.contains("'DEL'")
                })
                .await
            }
            Kind::LoseCommitReply => {
                // On a standalone server, the commit is the write that carries the pending writes.
                let is_commit = |request: &str| {
                    request.contains("commitTransaction\0") || request.contains("hashKey\0")
                };
                lose_replies(rig.mongo_links.iter(), is_commit).await;
            }
            Kind::CutRedisLink => cut(&rig.redis_links[self.instance], lasting).await,
            Kind::CutMongoLink => {
                let primary = rig.mongo.lock().await.primary().await;
                cut(&rig.mongo_links[primary..=primary], lasting).await;
            }
            Kind::SilenceMongoConnections => {
                rig.mongo_links.iter().for_each(Proxy::silence);
                lasting.await;
            }
            Kind::StepDown => {
                let mongo = rig.mongo.lock().await;
                let step_down =
                    doc! { "replSetStepDown": 2, "secondaryCatchUpPeriodSecs": 1, "force": true };
                eventually("the primary steps down", async || {
                    mongo.members[mongo.primary().await]
                        .admin()
                        .await
                        .run_command(step_down.clone())
                        .await
                        .is_ok()
                })
                .await;
            }
            Kind::KillMongo => {
                let mut mongo = rig.mongo.lock().await;
                let primary = mongo.primary().await;
                let member = &mut mongo.members[primary];
                member.process.kill();
                lasting.await;
                member.process.restart();
                member
                    .process
                    .listens_within(CRASH_RECOVERY, member.port)
                    .await;
            }
            Kind::Overload => {
                let starve_the_primary = async {
                    let mongo = rig.mongo.lock().await;
                    let primary = &mongo.members[mongo.primary().await].process;
                    for _ in 0..self.length_ms / 100 {
                        primary.signal(Signal::SIGSTOP);
                        pause(180).await;
                        primary.signal(Signal::SIGCONT);
                        pause(20).await;
                    }
                };
                tokio::join!(starve_the_primary, workload.crowd(self.length_ms));
            }
            Kind::RationNode => {
                let provider = provider.unwrap();
                provider.ration();
                pause(LEAST_RATIONING_MS + self.length_ms).await;
                provider.restore();
            }
            Kind::HangUps => {
                workload.is_hanging_up.store(true, Ordering::Relaxed);
                lasting.await;
                workload.is_hanging_up.store(false, Ordering::Relaxed);
            }
        }
    }
}

async fn keep_running(rig: &Rig, command: &[&str], lasting: impl Future<Output = ()>) {
    let again_and_again = async {
        loop {
            join_all(
                rig.redis
                    .iter()
                    .map(async |node| node.lock().await.run::<()>(command).await),
            )
            .await;
            pause(2).await;
        }
    };
    tokio::select! { () = lasting => {}, () = again_and_again => {} }
}

/// Five in a row, on whichever link carries them. Fails if there is none to lose.
async fn lose_replies(links: impl Iterator<Item = &Proxy> + Clone, matches: fn(&str) -> bool) {
    for _ in 0..5 {
        let traps: Vec<_> = links
            .clone()
            .map(|link| link.trap_when(matches, Effect::LoseReply))
            .collect();
        select_all(traps.iter().map(|trap| Box::pin(trap.sprung()))).await;
    }
}

async fn cut(links: &[Proxy], lasting: impl Future<Output = ()>) {
    links.iter().for_each(Proxy::cut);
    lasting.await;
    links.iter().for_each(Proxy::restore);
}
