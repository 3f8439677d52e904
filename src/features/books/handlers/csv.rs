//! Escrows and movements as CSV files that a spreadsheet opens safely.

use std::{io, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use csv::{Terminator, WriterBuilder};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::sleep;
use tracing::error;

use crate::{
    domain::{Amount, Deliveries, Escrow, ListPage, Party, Timestamp, TransactionKind},
    features::books::{rules::Row, service::RowPage},
    service::Error,
};

/// Without it, Excel does not read the file as UTF-8.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const INCOMPLETE: &str = "INCOMPLETE: the export failed here and rows are missing";
/// On a failure the server drops what it has not yet sent, so the last rows get this long to leave.
const FLUSH_TIME: Duration = Duration::from_secs(1);

type Column = (&'static str, fn(&Escrow) -> Option<String>);

const ESCROW_COLUMNS: [Column; 21] = [
    ("id", |it| Some(it.id.to_string())),
    ("status", |it| Some(text(&it.state.to_string()))),
    ("delivery", |it| Some(it.delivery?.to_string())),
    ("contractId", |it| it.contract_id.as_deref().map(text)),
    ("onChainId", |it| Some(it.on_chain_id?.to_string())),
    ("amount", |it| Some(it.amount.to_string())),
    ("asset", |it| it.asset.as_deref().map(text)),
    ("assetIssuer", |it| it.asset_issuer.as_deref().map(text)),
    ("fundedBy", |it| it.funded_by.as_deref().map(text)),
    ("payeeAddress", |it| it.payee_address.as_deref().map(text)),
    ("payerAmount", |it| {
        Some(it.settlement.as_ref()?.payer_amount.to_string())
    }),
    ("payeeAmount", |it| {
        Some(it.settlement.as_ref()?.payee_amount.to_string())
    }),
    ("feeAmount", |it| {
        it.settlement
            .as_ref()?
            .fee_amount
            .as_ref()
            .map(Amount::to_string)
    }),
    ("fundingHash", |it| {
        Some(text(&it.latest(TransactionKind::Fund)?.hash))
    }),
    ("settlementHash", |it| {
        Some(text(&it.settling_transaction()?.hash))
    }),
    ("createdAt", |it| it.created_at.map(Timestamp::to_rfc3339)),
    ("lockedAt", |it| it.locked_at.map(Timestamp::to_rfc3339)),
    ("expiresAt", |it| it.expires_at.map(Timestamp::to_rfc3339)),
    ("releasedAt", |it| it.released_at.map(Timestamp::to_rfc3339)),
    ("refundedAt", |it| it.refunded_at.map(Timestamp::to_rfc3339)),
    ("resolvedAt", |it| it.resolved_at.map(Timestamp::to_rfc3339)),
];

const PARTY_COLUMNS: [&str; 2] = ["customer", "driver"];
type RowColumn = (&'static str, fn(&Row) -> Option<String>);

/// A closed period's checksum covers these, so neither they nor their spelling may ever change.
const ROW_COLUMNS: [RowColumn; 15] = [
    ("at", |it| Some(it.at.to_rfc3339())),
    ("type", |it| Some(<&str>::from(it.movement.kind).to_owned())),
    ("amount", |it| Some(it.movement.amount.to_string())),
    ("asset", |it| Some(text(&it.movement.asset.code))),
    ("assetIssuer", |it| {
        it.movement.asset.issuer.as_deref().map(text)
    }),
    ("escrow", |it| Some(it.escrow.to_string())),
    ("delivery", |it| Some(it.delivery?.to_string())),
    ("customer", |it| {
        Some(text(it.movement.people.first(Party::Customer)))
    }),
    ("driver", |it| {
        Some(text(it.movement.people.first(Party::Driver)))
    }),
    ("transactionHash", |it| {
        it.movement.hash.as_deref().map(text)
    }),
    ("id", |it| Some(it.id())),
    ("signedAmount", |it| {
        Some(it.movement.kind.effect(&it.movement.amount).to_string())
    }),
    ("movedAt", |it| Some(it.movement.at.to_rfc3339())),
    ("trackingNumber", |it| {
        it.tracking_number.as_deref().map(text)
    }),
    ("payeeAddress", |it| {
        it.movement.payee_address.as_deref().map(text)
    }),
];
const UNREADABLE: &str = "unreadable";
/// With their full-width forms, which spreadsheets in East Asian locales take for the same.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r', '\n'];

pub fn escrows(
    pages: impl Stream<Item = Result<(ListPage, Deliveries), Error>> + Send + 'static,
) -> Response {
    let columns = ESCROW_COLUMNS
        .iter()
        .map(|(name, _)| *name)
        .chain(PARTY_COLUMNS)
        .collect();
    file(
        "escrows.csv",
        columns,
        pages.map_ok(|(page, deliveries)| {
            let row = |escrow| {
                ESCROW_COLUMNS
                    .iter()
                    .map(|(_, cell)| cell(escrow).unwrap_or_default())
                    .chain(parties(escrow, &deliveries))
                    .collect()
            };
            page.escrows
                .iter()
                .map(row)
                .chain(
                    page.unreadable
                        .iter()
                        .map(|id| vec![text(id), UNREADABLE.to_owned()]),
                )
                .collect()
        }),
    )
}

pub fn movements(
    name: &str,
    pages: impl Stream<Item = Result<RowPage, Error>> + Send + 'static,
) -> Response {
    let rows = pages.map_ok(|page| {
        let unplaced = page
            .unplaced
            .iter()
            .map(|id| ["", UNREADABLE, "", "", "", id].map(text).to_vec());
        page.rows.iter().map(cells).chain(unplaced).collect()
    });
    file(name, ROW_COLUMNS.map(|(name, _)| name).to_vec(), rows)
}

/// The bytes that [`movements`] gives for these rows, or for its header.
pub fn render_rows(rows: Option<&[Row]>) -> io::Result<Vec<u8>> {
    match rows {
        Some(rows) => encode(b"", ROW_COLUMNS.len(), rows.iter().map(cells)),
        None => header_row(&ROW_COLUMNS.map(|(name, _)| name)),
    }
}

fn cells(row: &Row) -> Vec<String> {
    ROW_COLUMNS
        .iter()
        .map(|(_, cell)| cell(row).unwrap_or_default())
        .collect()
}

fn header_row(columns: &[&str]) -> io::Result<Vec<u8>> {
    encode(
        BYTE_ORDER_MARK,
        columns.len(),
        [columns.iter().map(|name| (*name).to_owned()).collect()],
    )
}

fn parties(escrow: &Escrow, deliveries: &Deliveries) -> [String; 2] {
    let delivery = escrow.delivery.and_then(|id| deliveries.get(&id));
    [Party::Customer, Party::Driver]
        .map(|party| text(delivery.map_or("", |it| it.people.first(party))))
}

/// A leading apostrophe keeps a spreadsheet from running stored text as a formula. Where the
/// locale's separator is `;`, text after one starts a cell too.
fn text(stored: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '\u{3000}', '"'])
            .starts_with(FORMULA_STARTS);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    stored.split(';').map(guard).collect::<Vec<_>>().join(";")
}

/// Short rows are padded, so that every row has every column.
fn encode(
    start: &[u8],
    width: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<Vec<u8>> {
    let mut writer = WriterBuilder::new()
        .terminator(Terminator::CRLF)
        .from_writer(start.to_vec());
    for mut row in rows {
        row.resize(width, String::new());
        writer.write_record(row)?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// After a failure the connection is cut, which HTTP clients report. A row says so too, for a file
/// that was saved all the same.
fn file(
    name: &str,
    columns: Vec<&str>,
    pages: impl Stream<Item = Result<Vec<Vec<String>>, Error>> + Send + 'static,
) -> Response {
    let width = columns.len();
    let first = header_row(&columns);
    let chunks = pages.flat_map(move |rows| {
        stream::iter(match rows {
            Ok(rows) => vec![encode(b"", width, rows)],
            Err(failure) => {
                error!(cause = failure.cause(), "An export failed halfway");
                vec![
                    encode(b"", width, [vec![INCOMPLETE.to_owned()]]),
                    Err(io::Error::other(failure)),
                ]
            }
        })
    });
    let body = Body::from_stream(stream::iter([first]).chain(chunks).then(|chunk| async {
        if chunk.is_err() {
            sleep(FLUSH_TIME).await;
        }
        chunk
    }));
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!(r#"attachment; filename="{name}""#),
        ),
    ];
    (headers, body).into_response()
}
