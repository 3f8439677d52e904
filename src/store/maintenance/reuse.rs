//! Finds the hashes that were used more than once.
//!
//! MongoDB's exact comparison is slow, so it gets only the escrows whose hashes look alike.
//! That takes 16 bytes of memory for each hash, up to a limit past which it gets them all.

use std::hash::{DefaultHasher, Hasher};

use bson::{Document, RawBsonRef, RawDocument, doc};
use futures_util::TryStreamExt;

use super::findings::{SAMPLE_SIZE, Sample};
use crate::{
    domain::{Id, TransactionKind, TxHash},
    store::{
        document::{Fields, id_of, layout},
        driver::{Database, DbError, ESCROWS},
        escrows::records,
    },
};

/// These take 128 MB.
const MAX_USES: usize = 8_000_000;
/// Their ids must fit in one command.
const MAX_SUSPECTS: usize = 200_000;

#[derive(Default)]
pub struct HashUses {
    /// A hash's fingerprint and its escrow, once for each kind of transaction that it served there.
    uses: Vec<(u32, Id)>,
    /// Whether some could not be noted. MongoDB then compares every escrow.
    is_incomplete: bool,
}

impl HashUses {
    /// Notes every hash in the document, however unreadable the rest of it is.
    pub fn add(&mut self, escrow: &RawDocument) {
        let Some(id) = id_of(escrow) else {
            self.is_incomplete = true;
            return;
        };

        let mut uses = uses_in(escrow);
        uses.sort_by_key(|(fingerprint, _)| *fingerprint);
        uses.dedup();

        if self.uses.len() + uses.len() > MAX_USES {
            self.is_incomplete = true;
            return;
        }
        for (fingerprint, _) in uses {
            self.uses.push((fingerprint, id));
        }
    }

    /// Counts hashes. The ids are those of escrows that share one.
    pub async fn reused(self, db: &Database) -> Result<Sample, DbError> {
        let mut groups = db
            .collection(ESCROWS)
            .aggregate(reused_among(self.suspects()))
            .allow_disk_use(true)
            .await?;

        let mut reused = Sample::default();
        while let Some(group) = groups.try_next().await? {
            reused.count += 1;

            let ids = ["first", "last"]
                .into_iter()
                .filter_map(|end| group.get_object_id(end).ok());
            for id in ids.map(|id| id.to_hex()) {
                if reused.ids.len() < SAMPLE_SIZE && !reused.ids.contains(&id) {
                    reused.ids.push(id);
                }
            }
        }
        Ok(reused)
    }

    /// A filter that matches at least every escrow with a reused hash.
    fn suspects(mut self) -> Document {
        if self.is_incomplete {
            return doc! {};
        }

        self.uses
            .sort_unstable_by_key(|(fingerprint, _)| *fingerprint);
        let suspects: Vec<Id> = self
            .uses
            .chunk_by(|one, other| one.0 == other.0)
            .filter(|alike| alike.len() > 1)
            .flatten()
            .map(|(_, id)| *id)
            .take(MAX_SUSPECTS + 1)
            .collect();

        if suspects.len() > MAX_SUSPECTS {
            return doc! {};
        }
        records::by_id(suspects)
    }
}

/// The fingerprint of each hash, with its transaction's kind as it is stored.
fn uses_in(escrow: &RawDocument) -> Vec<(u32, Option<RawBsonRef<'_>>)> {
    let fields = Fields::of("escrow", escrow);
    let list = fields.get("transactions").and_then(RawBsonRef::as_array);

    let mut uses = Vec::new();
    for entry in list.into_iter().flatten().flatten() {
        if let Some(entry) = entry.as_document()
            && let Ok(hash) = entry.get_str("hash")
            && !hash.is_empty()
        {
            uses.push((fingerprint(hash), entry.get("type").ok().flatten()));
        }
    }
    for kind in TransactionKind::ALL {
        if let Some(RawBsonRef::String(hash)) = fields.get(layout::hash_field(kind).as_str())
            && !hash.is_empty()
        {
            uses.push((fingerprint(hash), Some(RawBsonRef::String(kind.name()))));
        }
    }
    uses
}

/// It is the same for any two hashes that [`reused_among`] takes for one. The pattern there allows
/// a final line break.
fn fingerprint(hash: &str) -> u32 {
    let mut hasher = DefaultHasher::new();
    hasher.write(TxHash::key_of(hash.trim_end()).as_bytes());
    hasher.finish() as u32
}

/// Hash keys that more than one pair of escrow and kind has used.
fn reused_among(escrows: Document) -> Vec<Document> {
    let named = TransactionKind::ALL.map(|kind| {
        doc! { "type": kind.name(), "hash": format!("${}", layout::hash_field(kind)) }
    });
    let listed = doc! { "$cond": [{ "$isArray": "$transactions" }, "$transactions", []] };
    let hex =
        doc! { "$regexFind": { "input": "$use.hash", "regex": "^(?:0[xX])?([0-9a-fA-F]{64})$" } };
    let key = doc! { "$let": {
        "vars": { "hex": hex },
        "in": { "$cond": ["$$hex", { "$toLower": { "$first": "$$hex.captures" } }, "$use.hash"] },
    } };

    vec![
        doc! { "$match": escrows },
        doc! { "$project": {
            "use": { "$concatArrays": [listed, named.to_vec()] },
            "shared": { "$ifNull": ["$sharedTransactions.hash", []] },
        } },
        doc! { "$unwind": "$use" },
        doc! { "$match": { "use.hash": { "$type": "string", "$ne": "" } } },
        // The chain proved that these served several escrows.
        doc! { "$match": { "$expr": { "$not": { "$in": ["$use.hash", "$shared"] } } } },
        doc! { "$group": {
            "_id": key,
            "one": { "$min": { "escrow": "$_id", "type": "$use.type" } },
            "other": { "$max": { "escrow": "$_id", "type": "$use.type" } },
        } },
        doc! { "$match": { "$expr": { "$ne": ["$one", "$other"] } } },
        doc! { "$project": { "first": "$one.escrow", "last": "$other.escrow" } },
    ]
}
