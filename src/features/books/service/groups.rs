//! A statement by driver or by customer.
//!
//! The first page adds up every group and keeps them in a draft, from which the later pages are
//! read. So the books are read once however many pages there are, and the pages add up to the
//! whole.

use std::{collections::BTreeMap, mem::take, pin::pin};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Bookkeeper, DRAFT_LIFETIME, balances::Balance};
use crate::{
    domain::{Id, Parties, Party, Period, Stamp, Timestamp},
    features::books::{
        rules::{FiguresByAsset, Row, Statement, StatementFilter},
        store::SortedRows,
    },
    service::{Call, Error},
};

/// With more groups than this, their figures so far are written to the draft. So a group may be
/// stored in several parts, which are added up when they are read.
const MAX_GROUPS_IN_MEMORY: usize = 10_000;
const GROUPS_PER_WRITE: usize = 2000;
/// The key of a draft's [`Whole`]. It sorts after every group's key.
const WHOLE_KEY: &str = "whole";

pub struct Grouping {
    pub by: Party,
    pub after: Option<GroupCursor>,
    pub limit: usize,
}

pub struct GroupCursor {
    /// Without one, or once it has expired, the books are read again.
    pub draft: Option<Id>,
    pub last_id: String,
}

pub struct GroupPage {
    /// In order of id. The empty id stands for the rows that name nobody.
    pub groups: Vec<(String, FiguresByAsset)>,
    pub next: Option<GroupCursor>,
}

/// What one write added to one group.
#[derive(Serialize, Deserialize)]
struct Part {
    id: String,
    assets: FiguresByAsset,
}

/// The statement of all groups together. It is written last, so a draft that has it is complete.
#[derive(Serialize, Deserialize)]
struct Whole {
    /// Everything that was asked for, since a cursor may come back with other parameters.
    question: String,
    at: Timestamp,
    statement: Statement,
}

pub struct GroupWriter {
    pub by: Party,
    draft: SortedRows,
    groups: BTreeMap<String, FiguresByAsset>,
    writes: u32,
}

impl GroupWriter {
    pub async fn add(&mut self, rows: &[Row], period: Period) -> Result<(), Error> {
        for Row { at, movement, .. } in rows {
            let id = movement.people.first(self.by).to_owned();
            let figures = self.groups.entry(id).or_default();
            figures.book(
                period,
                *at,
                movement.kind,
                &movement.asset,
                &movement.amount,
            );
        }

        self.flush_if_full().await
    }

    pub async fn add_openings(&mut self, balances: Vec<Balance>) -> Result<(), Error> {
        for balance in balances {
            let figures = self.groups.entry(balance.person).or_default();
            figures.add_opening(&balance.asset, &balance.amount);
        }

        self.flush_if_full().await
    }

    async fn flush_if_full(&mut self) -> Result<(), Error> {
        if self.groups.len() > MAX_GROUPS_IN_MEMORY {
            self.flush().await?;
        }
        Ok(())
    }

    /// Moves the groups from memory to the draft.
    async fn flush(&mut self) -> Result<(), Error> {
        self.writes += 1;

        let mut batch = Vec::new();
        for (id, assets) in take(&mut self.groups) {
            if assets.is_empty() {
                continue;
            }

            let key = format!("{} {}", group_key(&id), self.writes);
            batch.push((key, Part { id, assets }));
            if batch.len() == GROUPS_PER_WRITE {
                self.draft.put(take(&mut batch)).await?;
            }
        }

        if !batch.is_empty() {
            self.draft.put(batch).await?;
        }
        Ok(())
    }
}

/// Text that sorts as the ids do, whatever they hold.
fn group_key(id: &str) -> String {
    hex::encode(id)
}

impl Bookkeeper {
    pub async fn grouped_statement(
        &self,
        call: &Call,
        filter: &StatementFilter,
        points: Vec<Timestamp>,
        Grouping { by, after, limit }: Grouping,
    ) -> Result<(Statement, GroupPage), Error> {
        let question = format!("{filter:?} {by:?} {}", points.len());

        // A later page comes from the draft that the first one left.
        if let Some(draft_id) = after.as_ref().and_then(|cursor| cursor.draft) {
            let draft = self.ledger.draft(draft_id, DRAFT_LIFETIME);
            if let Some(statement) = drafted_statement(&draft, &question).await? {
                let page = read_page(&draft, draft_id, after, limit).await?;
                return Ok((statement, page));
            }
        }

        let Stamp { id: draft_id, at } = Stamp::now();
        let mut writer = GroupWriter {
            by,
            draft: self.ledger.draft(draft_id, DRAFT_LIFETIME),
            groups: BTreeMap::new(),
            writes: 0,
        };
        let empty = Statement::new(filter.period, points);
        let statement = self.add_up(call, filter, empty, Some(&mut writer)).await?;
        writer.groups.retain(|_, assets| !assets.is_empty());

        // Groups that fit on one page need no draft.
        if writer.writes == 0 && after.is_none() && writer.groups.len() <= limit {
            let page = GroupPage {
                groups: Vec::from_iter(writer.groups),
                next: None,
            };
            return Ok((statement, page));
        }

        writer.flush().await?;
        let whole = Whole {
            question,
            at,
            statement: statement.clone(),
        };
        writer.draft.put([(WHOLE_KEY.to_owned(), whole)]).await?;

        let page = read_page(&writer.draft, draft_id, after, limit).await?;
        Ok((statement, page))
    }
}

/// The draft's statement, if it answers the same question and is far from expiring.
async fn drafted_statement(draft: &SortedRows, question: &str) -> Result<Option<Statement>, Error> {
    let mut wholes: Vec<Whole> = draft
        .read(WHOLE_KEY.."~", &Parties::default())
        .try_concat()
        .await?;

    match wholes.pop() {
        Some(whole) if whole.question == question && whole.at.elapsed() < DRAFT_LIFETIME / 2 => {
            Ok(Some(whole.statement))
        }
        _ => Ok(None),
    }
}

async fn read_page(
    draft: &SortedRows,
    draft_id: Id,
    after: Option<GroupCursor>,
    limit: usize,
) -> Result<GroupPage, Error> {
    // `!` sorts just after the space in a part's key, so this skips every part of the last group.
    let start = match after {
        Some(cursor) => format!("{}!", group_key(&cursor.last_id)),
        None => String::new(),
    };
    let mut batches = pin!(draft.read::<Part>(&start..WHOLE_KEY, &Parties::default()));

    // The last group read may have more parts, so it takes two beyond the page to show that there
    // is another.
    let mut groups: BTreeMap<String, FiguresByAsset> = BTreeMap::new();
    while groups.len() < limit + 2
        && let Some(parts) = batches.try_next().await?
    {
        for part in parts {
            groups.entry(part.id).or_default().merge(&part.assets);
        }
        groups.retain(|_, assets| !assets.is_empty());
    }

    let has_more = groups.len() > limit;
    let groups: Vec<_> = groups.into_iter().take(limit).collect();
    let next = match groups.last() {
        Some((last_id, _)) if has_more => Some(GroupCursor {
            draft: Some(draft_id),
            last_id: last_id.clone(),
        }),
        _ => None,
    };

    Ok(GroupPage { groups, next })
}
