//! The faults, and their seeded order. Each one heals before the next begins.

use std::{sync::atomic::Ordering, time::Instant};

use strum::{EnumIter, IntoEnumIterator};

use crate::{
    history::{LOCK_TTL, Pause},
    rig::{INSTANCES, Rig, Storage},
    support::*,
    workload::Workload,
};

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
    HangUps,
}

pub fn kinds(storage: Storage) -> Vec<Kind> {
    Kind::iter().filter(|kind| *kind != Kind::StepDown || storage == Storage::ReplicaSet).collect()
}

pub struct Fault {
    pub kind: Kind,
    instance: usize,
    length_ms: u64,
}

/// Rounds in which every kind comes once.
pub fn schedule(storage: Storage, seed: u64) -> impl Iterator<Item = Fault> {
    let mut random = fastrand::Rng::with_seed(seed);
    let round = move || {
        let mut round = kinds(storage);
        random.shuffle(&mut round);
        let fault =
            |kind| Fault { kind, instance: random.usize(..INSTANCES), length_ms: random.u64(200..1500) };
        round.into_iter().map(fault).collect::<Vec<_>>()
    };
    std::iter::repeat_with(round).flatten()
}

impl Fault {
    pub async fn inject(&self, rig: &mut Rig, workload: &Workload) {
        let (app, lasting) = (&mut rig.apps[self.instance], pause(self.length_ms));
        match self.kind {
            Kind::KillInstance => {
                app.process.kill();
                lasting.await;
                app.restart().await;
            }
            Kind::StopInstancePastTtl => {
                let from = Instant::now();
                app.process.signal(Signal::SIGSTOP);
                tokio::time::sleep(LOCK_TTL).await;
                lasting.await;
                app.process.signal(Signal::SIGCONT);
                rig.pauses.push(Pause { instance: self.instance, from, until: Instant::now() });
            }
            Kind::RestartRedis => {
                rig.world.redis.process.kill();
                lasting.await;
                rig.world.redis.restart().await;
            }
            Kind::FlushAll => keep_running(&rig.world.redis, &["FLUSHALL"], lasting).await,
            Kind::FlushScripts => keep_running(&rig.world.redis, &["SCRIPT", "FLUSH"], lasting).await,
            Kind::LoseSetReply => {
                lose_replies(&rig.redis_links, |request| request.contains("\r\nNX\r\n")).await
            }
            Kind::LoseUnlockReply => {
                lose_replies(&rig.redis_links, |request| request.contains("'DEL'")).await
            }
            Kind::LoseCommitReply => {
                // On a standalone server, the commit is the write that carries the note.
                let is_commit =
                    |request: &str| request.contains("commitTransaction\0") || request.contains("hashKey\0");
                lose_replies(&rig.mongo_links, is_commit).await;
            }
            Kind::CutRedisLink => cut(&rig.redis_links[self.instance], lasting).await,
            Kind::CutMongoLink => cut(&rig.mongo_links[rig.mongo.primary().await], lasting).await,
            Kind::StepDown => {
                let step_down = doc! { "replSetStepDown": 2, "secondaryCatchUpPeriodSecs": 1, "force": true };
                eventually("the primary steps down", async || {
                    let primary = &rig.mongo.members[rig.mongo.primary().await];
                    primary.admin().await.run_command(step_down.clone()).await.is_ok()
                })
                .await;
            }
            Kind::KillMongo => {
                let primary = rig.mongo.primary().await;
                let member = &mut rig.mongo.members[primary];
                member.process.kill();
                lasting.await;
                member.process.restart();
                member.process.listens_on(member.port).await;
            }
            Kind::HangUps => {
                workload.is_hanging_up.store(true, Ordering::Relaxed);
                lasting.await;
                workload.is_hanging_up.store(false, Ordering::Relaxed);
            }
        }
        rig.mongo.primary().await;
    }
}

async fn keep_running(redis: &RedisServer, command: &[&str], lasting: impl Future<Output = ()>) {
    let again_and_again = async {
        loop {
            redis.run::<()>(command).await;
            pause(2).await;
        }
    };
    tokio::select! { () = lasting => {}, () = again_and_again => {} }
}

/// Five in a row, on whichever link carries them. Fails if there is none to lose.
async fn lose_replies(links: &[Proxy], matches: fn(&str) -> bool) {
    for _ in 0..5 {
        let traps: Vec<_> = links.iter().map(|link| link.trap_when(matches, Effect::LoseReply)).collect();
        futures_util::future::select_all(traps.iter().map(|trap| Box::pin(trap.sprung()))).await;
    }
}

async fn cut(link: &Proxy, lasting: impl Future<Output = ()>) {
    link.cut();
    lasting.await;
    link.restore();
}
