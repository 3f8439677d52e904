//! Which escrows list a hash. This finds the main backend's hashes; ours are also held by a unique key.
//!
//! Three of a hash's five spellings start with `0x`, and Stellar writes none so. It is therefore cheaper to
//! ask for every such hash in the collection, until an answer shows that there are many.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
};

use bson::{Bson, Regex, raw::cstr};

use super::records::latest;
use crate::{
    domain::{Id, TxHash},
    store::{
        document::{id_of, layout},
        driver::{Database, DbError, ESCROWS, HASH_PATHS},
    },
};

/// How many escrows the short question may find, beyond one for each hash.
const MAX_BYSTANDERS: usize = 16;

/// Only a matter of cost: either question finds every holder.
static HAS_MANY_PREFIXED: AtomicBool = AtomicBool::new(false);

/// For each hash key, up to two escrows that hold it: enough to find one that is not ours.
pub type Holders = HashMap<String, Vec<Option<Id>>>;

pub async fn holders(db: &Database, hashes: &[&TxHash]) -> Result<Holders, DbError> {
    if !HAS_MANY_PREFIXED.load(Ordering::Relaxed) {
        let prefixed = [cstr!("^0x"), cstr!("^0X")]
            .map(|start| Bson::from(Regex { pattern: start.into(), options: cstr!("").into() }));
        let wanted = hashes.iter().flat_map(|hash| hash.bare_spellings()).map(Bson::String).chain(prefixed);
        let limit = hashes.len() + MAX_BYSTANDERS;
        let (holders, found) = find(db, hashes, wanted.collect(), Some(limit)).await?;
        if found < limit {
            return Ok(holders);
        }
        HAS_MANY_PREFIXED.store(true, Ordering::Relaxed);
    }
    let wanted = hashes.iter().flat_map(|hash| hash.spellings()).map(Bson::String);
    Ok(find(db, hashes, wanted.collect(), None).await?.0)
}

/// Also returns how many escrows matched.
async fn find(
    db: &Database,
    hashes: &[&TxHash],
    wanted: Vec<Bson>,
    limit: Option<usize>,
) -> Result<(Holders, usize), DbError> {
    let (mut holders, mut found) = (Holders::new(), 0);
    let mut options = latest(HASH_PATHS.into_iter().map(|path| (path.to_owned(), 1.into())).collect());
    options.limit = limit.map(|limit| limit as i64);
    db.for_each(None, ESCROWS, layout::listing_any(&wanted), options, |document| {
        found += 1;
        let (holder, keys) = (id_of(document), layout::hashes(document).map(TxHash::key_of));
        for key in keys.filter(|key| hashes.iter().any(|hash| hash.key() == key)) {
            let known = holders.entry(key).or_default();
            known.extend((known.len() < 2 && !known.contains(&holder)).then_some(holder));
        }
    })
    .await?;
    Ok((holders, found))
}
