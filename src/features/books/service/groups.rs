//! A statement by driver or by customer.
//!
//! The first page adds up every group and keeps them in a draft, from which the later pages are read.
//! So the books are read once however many pages there are, and the pages add up to the whole.

use std::{collections::BTreeMap, mem::take, pin::pin};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{Bookkeeper, DRAFT_LIFETIME};
use crate::{
    domain::{Id, Parties, Party, Period, Stamp, Timestamp},
    features::books::{
        rules::{FiguresByAsset, Row, Statement, StatementFilter},
        store::SortedRows,
    },
    service::{Call, Error},
};

/// More groups than this are put aside as they stand, and their parts are added up when they are read.
const MAX_GROUPS_IN_MEMORY: usize = 10_000;
const GROUPS_PER_WRITE: usize = 2000;
/// It sorts after every group's key.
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

#[derive(Serialize, Deserialize)]
struct Part {
    id: String,
    assets: FiguresByAsset,
}

#[derive(Serialize, Deserialize)]
struct Whole {
    /// Everything that was asked for, since a cursor may come back with other parameters.
    question: String,
    at: Timestamp,
    statement: Statement,
}

pub struct GroupWriter {
    by: Party,
    shelf: SortedRows,
    groups: BTreeMap<String, FiguresByAsset>,
    writes: u32,
}

impl GroupWriter {
    pub async fn add(&mut self, rows: &[Row], period: Period) -> Result<(), Error> {
        for Row { at, movement, .. } in rows {
            let figures = self
                .groups
                .entry(movement.people.first(self.by).to_owned())
                .or_default();
            figures.book(
                period,
                *at,
                movement.kind,
                &movement.asset,
                &movement.amount,
            );
        }
        if self.groups.len() > MAX_GROUPS_IN_MEMORY {
            self.put_aside().await
        } else {
            Ok(())
        }
    }

    async fn put_aside(&mut self) -> Result<(), Error> {
        self.writes += 1;
        let groups = take(&mut self.groups)
            .into_iter()
            .filter(|(_, assets)| !assets.is_empty());
        let mut parts = groups
            .map(|(id, assets)| {
                (
                    format!("{} {}", group_key(&id), self.writes),
                    Part { id, assets },
                )
            })
            .peekable();
        while parts.peek().is_some() {
            self.shelf
                .put(Vec::from_iter(parts.by_ref().take(GROUPS_PER_WRITE)))
                .await?;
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
        if let Some(GroupCursor {
            draft: Some(draft), ..
        }) = after
        {
            let shelf = self.ledger.draft(draft, DRAFT_LIFETIME);
            let mut wholes: Vec<Whole> = shelf
                .read(WHOLE_KEY.."~", &Parties::default())
                .try_concat()
                .await?;
            if let Some(whole) = wholes
                .pop()
                .filter(|it| it.question == question && it.at.elapsed() < DRAFT_LIFETIME / 2)
            {
                return Ok((
                    whole.statement,
                    read_page(&shelf, draft, after, limit).await?,
                ));
            }
        }
        let Stamp { id: draft, at } = Stamp::now();
        let mut writer = GroupWriter {
            by,
            shelf: self.ledger.draft(draft, DRAFT_LIFETIME),
            groups: BTreeMap::new(),
            writes: 0,
        };
        let statement = self
            .add_up(
                call,
                filter,
                Statement::new(filter.period, points),
                Some(&mut writer),
            )
            .await?;
        writer.groups.retain(|_, assets| !assets.is_empty());
        if writer.writes == 0 && after.is_none() && writer.groups.len() <= limit {
            return Ok((
                statement,
                GroupPage {
                    groups: Vec::from_iter(writer.groups),
                    next: None,
                },
            ));
        }
        writer.put_aside().await?;
        writer
            .shelf
            .put([(
                WHOLE_KEY.to_owned(),
                Whole {
                    question,
                    at,
                    statement: statement.clone(),
                },
            )])
            .await?;
        Ok((
            statement,
            read_page(&writer.shelf, draft, after, limit).await?,
        ))
    }
}

async fn read_page(
    shelf: &SortedRows,
    draft: Id,
    after: Option<GroupCursor>,
    limit: usize,
) -> Result<GroupPage, Error> {
    let start = after
        .map(|it| format!("{}!", group_key(&it.last_id)))
        .unwrap_or_default();
    let mut batches = pin!(shelf.read::<Part>(&start..WHOLE_KEY, &Parties::default()));
    let mut groups: BTreeMap<String, FiguresByAsset> = BTreeMap::new();
    // The last group may have more parts, so two beyond the page show that there is another.
    while groups.len() < limit + 2
        && let Some(parts) = batches.try_next().await?
    {
        parts
            .into_iter()
            .for_each(|part| groups.entry(part.id).or_default().merge(&part.assets));
        groups.retain(|_, assets| !assets.is_empty());
    }
    let has_more = groups.len() > limit;
    let groups: Vec<_> = groups.into_iter().take(limit).collect();
    let next = groups
        .last()
        .filter(|_| has_more)
        .map(|(id, _)| GroupCursor {
            draft: Some(draft),
            last_id: id.clone(),
        });
    Ok(GroupPage { groups, next })
}
