//! Passes over many escrows, a bounded page at a time.

use bson::doc;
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
        let options = FindOptions::builder().sort(order).limit(i64::from(limit)).build();
        self.0
            .run(deadline, |db| async move {
                let (mut page, mut count) = (ListPage::default(), 0);
                db.for_each(None, ESCROWS, filter, options, |document| {
                    let time = document.get_datetime("updatedAt").ok().map(Timestamp);
                    (page.next, count) =
                        (id_of(document).map(|id| ListCursor { time, id }).or(page.next), count + 1);
                    page.escrows.extend(escrow::parse(document));
                })
                .await?;
                Ok(ListPage { next: page.next.filter(|_| count == limit), ..page })
            })
            .await
    }
}
