//! Every page of a list, for a file.
//!
//! Each page of one person's list would look their escrows up again. So these are found once, which
//! takes 32 bytes of memory for each, and then read a page at a time by id.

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

/// Escrows by the time of their creation and their id.
type Found = Vec<(Option<Timestamp>, Id)>;

/// How far the export has come.
enum Place {
    /// Listing everyone's escrows, from this cursor on.
    Everyone(Option<ListCursor>),
    /// Still finding the escrows of some people.
    Finding(Pass, Found),
    /// Listing those that were found. They are sorted oldest first, and taken from the end.
    Listing(Found, Option<ListCursor>),
}

/// A page, and the place after it unless it is the last.
type Step = (ListPage, Option<Place>);

impl ListExport {
    pub fn start(escrows: Escrows, mut filter: EscrowFilter) -> Self {
        let parties = std::mem::take(&mut filter.parties);
        let place = if parties.is_anyone() {
            Place::Everyone(None)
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
        let Self {
            escrows,
            filter,
            place,
        } = self;
        let deadline = Instant::now() + PAGE_TIMEOUT;

        let (page, next_place) = match place {
            Place::Everyone(cursor) => list_everyone(&escrows, &filter, cursor, deadline).await?,
            Place::Finding(pass, found) => find_more(pass, found).await?,
            Place::Listing(found, cursor) => {
                list_found(&escrows, &filter, found, cursor, deadline).await?
            }
        };

        let delivery_ids = page
            .escrows
            .iter()
            .filter_map(|escrow| escrow.delivery)
            .collect();
        let deliveries = escrows.deliveries(delivery_ids, deadline).await?;

        let rest = next_place.map(|place| Self {
            escrows,
            filter,
            place,
        });
        Ok(((page, deliveries), rest))
    }
}

async fn list_everyone(
    escrows: &Escrows,
    filter: &EscrowFilter,
    cursor: Option<ListCursor>,
    deadline: Instant,
) -> Result<Step, StoreError> {
    let page = escrows
        .list(filter.clone(), cursor, PAGE_SIZE, deadline)
        .await?;

    let next = page.next.map(|cursor| Place::Everyone(Some(cursor)));
    Ok((page, next))
}

/// Its page holds only the escrows that cannot be read.
async fn find_more(mut pass: Pass, mut found: Found) -> Result<Step, StoreError> {
    let Some(EscrowIds {
        readable,
        unreadable,
    }) = pass.try_next().await?
    else {
        found.sort_unstable();
        return Ok((ListPage::default(), Some(Place::Listing(found, None))));
    };

    found.extend(readable);
    let page = ListPage {
        unreadable,
        ..ListPage::default()
    };
    Ok((page, Some(Place::Finding(pass, found))))
}

async fn list_found(
    escrows: &Escrows,
    filter: &EscrowFilter,
    mut found: Found,
    cursor: Option<ListCursor>,
    deadline: Instant,
) -> Result<Step, StoreError> {
    let older_count = found.len().saturating_sub(PAGE_SIZE.into());
    let newest_ids = found.iter().skip(older_count).map(|(_, id)| *id).collect();
    let filter = EscrowFilter {
        ids: Some(newest_ids),
        ..filter.clone()
    };
    let page = escrows.list(filter, cursor, PAGE_SIZE, deadline).await?;

    // Large escrows may need several pages, so keep their ids until the last one.
    if page.next.is_none() {
        found.truncate(older_count);
    }

    let next = if found.is_empty() {
        None
    } else {
        Some(Place::Listing(found, page.next))
    };
    Ok((page, next))
}
