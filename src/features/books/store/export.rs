//! Every page of a list, for a file.
//!
//! Each page of one person's list would look their escrows up again. So these are found once, which takes 32 bytes
//! of memory for each, and then read a page at a time by id.

use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::people::{EscrowIds, Pass, escrows_of_people};
use crate::{
    domain::{Deliveries, EscrowFilter, Id, ListCursor, ListPage, Timestamp},
    store::{Escrows, driver::StoreError},
};

const PAGE_SIZE: u16 = 1000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ListExport {
    escrows: Escrows,
    filter: EscrowFilter,
    place: Place,
}

enum Place {
    After(Option<ListCursor>),
    Finding(Pass, Vec<(Option<Timestamp>, Id)>),
    /// Oldest first.
    Found(Vec<(Option<Timestamp>, Id)>, Option<ListCursor>),
}

impl ListExport {
    pub fn start(escrows: Escrows, mut filter: EscrowFilter) -> Self {
        let parties = std::mem::take(&mut filter.parties);
        let place = if parties.is_anyone() {
            Place::After(None)
        } else {
            Place::Finding(escrows_of_people(&escrows.0, &parties), Vec::new())
        };
        Self {
            escrows,
            filter,
            place,
        }
    }

    /// The next escrows, if any, with their deliveries, and the export again unless it is done.
    pub async fn next(self) -> Result<((ListPage, Deliveries), Option<Self>), StoreError> {
        let (
            Self {
                escrows,
                filter,
                place,
            },
            deadline,
        ) = (self, Instant::now() + PAGE_TIMEOUT);
        let (page, place) = match place {
            Place::After(cursor) => {
                let page = escrows
                    .list(filter.clone(), cursor, PAGE_SIZE, deadline)
                    .await?;
                let next = page.next.map(|cursor| Place::After(Some(cursor)));
                (page, next)
            }
            Place::Finding(mut pass, mut found) => match pass.try_next().await? {
                Some(EscrowIds {
                    readable,
                    unreadable,
                }) => {
                    found.extend(readable);
                    (
                        ListPage {
                            unreadable,
                            ..ListPage::default()
                        },
                        Some(Place::Finding(pass, found)),
                    )
                }
                None => {
                    found.sort_unstable();
                    (ListPage::default(), Some(Place::Found(found, None)))
                }
            },
            Place::Found(mut found, cursor) => {
                let older = found.len().saturating_sub(PAGE_SIZE.into());
                let ids = Some(found.iter().skip(older).map(|(_, id)| *id).collect());
                let page = escrows
                    .list(
                        EscrowFilter {
                            ids,
                            ..filter.clone()
                        },
                        cursor,
                        PAGE_SIZE,
                        deadline,
                    )
                    .await?;
                // Large escrows may need several pages.
                if page.next.is_none() {
                    found.truncate(older);
                }
                let next = (!found.is_empty()).then_some(Place::Found(found, page.next));
                (page, next)
            }
        };
        let deliveries = escrows
            .deliveries(
                page.escrows.iter().filter_map(|it| it.delivery).collect(),
                deadline,
            )
            .await?;
        Ok((
            (page, deliveries),
            place.map(|place| Self {
                escrows,
                filter,
                place,
            }),
        ))
    }
}
