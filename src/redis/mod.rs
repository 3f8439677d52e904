//! Redis: the lock that makes callers take turns, and the cache. No promise about money rests on
//! either.

mod cache;
mod lock;
mod pool;

pub use self::{
    cache::Cache,
    lock::{ActiveLock, ActiveLocks, Lock, LockError, Locks},
    pool::{Redis, RedisState},
};
