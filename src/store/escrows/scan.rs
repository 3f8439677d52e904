//! Passes over many escrows, a bounded page at a time.

use bson::{RawDocumentBuf, doc};
use mongodb::options::FindOptions;
use tokio::time::Instant;

use super::lookup::Escrows;
use crate::{
    domain::{ListCursor, ListPage, Timestamp},
    store::{
        document::{escrow, id_of},
        driver::{ESCROWS, StoreError},
    },
};

impl Escrows {
    /// The next escrows in order of id or, with `changed_since`, those changed since then in order of change.
    /// It passes over unreadable ones.
    pub async fn scan(
        &self,
        changed_since: Option<Timestamp>,
        after: Option<ListCursor>,
        limit: u16,
        deadline: Instant,
    ) -> Result<ListPage, StoreError> {
        let after_id = doc! { "$gt": after.map_or([0; 12].into(), |it| it.id.0) };
        let resume_at = changed_since.map(|since| after.and_then(|it| it.time).unwrap_or(since).0);
        let (filter, order) = match resume_at {
            None => (doc! { "_id": after_id }, doc! { "_id": 1 }),
            Some(time) => (
                doc! { "$or": [{ "updatedAt": time, "_id": after_id }, { "updatedAt": { "$gt": time } }] },
                doc! { "updatedAt": 1, "_id": 1 },
            ),
        };
        let options = FindOptions::builder().sort(order).build();
        self.0
            .run(deadline, |db| async move {
                let (documents, is_full) = db.find_page(ESCROWS, filter, options, limit.into()).await?;
                let cursor = |it: &RawDocumentBuf| {
                    Some(ListCursor {
                        time: it.get_datetime("updatedAt").ok().map(Timestamp),
                        id: id_of(it)?,
                    })
                };
                Ok(ListPage {
                    escrows: documents.iter().flat_map(|it| escrow::parse(it)).collect(),
                    next: documents.iter().rev().find_map(cursor).filter(|_| is_full),
                    ..ListPage::default()
                })
            })
            .await
    }
}
