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
    features::books::{
        rules::Row,
        service::{FileFormat, RowPage},
    },
    service::Error,
};

/// Without it, Excel does not read the file as UTF-8.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const INCOMPLETE: &str = "INCOMPLETE: the export failed here and rows are missing";
/// On a failure the server drops what it has not sent yet, so wait this long for the last rows.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// A column's name, and how to fill its cell. None leaves the cell empty.
type Column<T> = (&'static str, fn(&T) -> Option<String>);

const ESCROW_COLUMNS: [Column<Escrow>; 21] = [
    ("id", |escrow| Some(escrow.id.to_string())),
    ("status", |escrow| Some(text(&escrow.state.to_string()))),
    ("delivery", |escrow| Some(escrow.delivery?.to_string())),
    ("contractId", |escrow| {
        escrow.contract_id.as_deref().map(text)
    }),
    ("onChainId", |escrow| Some(escrow.on_chain_id?.to_string())),
    ("amount", |escrow| Some(escrow.amount.to_string())),
    ("asset", |escrow| escrow.asset.as_deref().map(text)),
    ("assetIssuer", |escrow| {
        escrow.asset_issuer.as_deref().map(text)
    }),
    ("fundedBy", |escrow| escrow.funded_by.as_deref().map(text)),
    ("payeeAddress", |escrow| {
        escrow.payee_address.as_deref().map(text)
    }),
    ("payerAmount", |escrow| {
        Some(escrow.settlement.as_ref()?.payer_amount.to_string())
    }),
    ("payeeAmount", |escrow| {
        Some(escrow.settlement.as_ref()?.payee_amount.to_string())
    }),
    ("feeAmount", |escrow| {
        escrow
            .settlement
            .as_ref()?
            .fee_amount
            .as_ref()
            .map(Amount::to_string)
    }),
    ("fundingHash", |escrow| {
        Some(text(&escrow.latest(TransactionKind::Fund)?.hash))
    }),
    ("settlementHash", |escrow| {
        Some(text(&escrow.settling_transaction()?.hash))
    }),
    ("createdAt", |escrow| {
        escrow.created_at.map(Timestamp::to_rfc3339)
    }),
    ("lockedAt", |escrow| {
        escrow.locked_at.map(Timestamp::to_rfc3339)
    }),
    ("expiresAt", |escrow| {
        escrow.expires_at.map(Timestamp::to_rfc3339)
    }),
    ("releasedAt", |escrow| {
        escrow.released_at.map(Timestamp::to_rfc3339)
    }),
    ("refundedAt", |escrow| {
        escrow.refunded_at.map(Timestamp::to_rfc3339)
    }),
    ("resolvedAt", |escrow| {
        escrow.resolved_at.map(Timestamp::to_rfc3339)
    }),
];

const PARTY_COLUMNS: [&str; 2] = ["customer", "driver"];

/// A closed period's checksum covers these, so neither they nor their spelling may ever change.
const ROW_COLUMNS: [Column<Row>; 15] = [
    ("at", |row| Some(row.at.to_rfc3339())),
    ("type", |row| {
        Some(<&str>::from(row.movement.kind).to_owned())
    }),
    ("amount", |row| Some(row.movement.amount.to_string())),
    ("asset", |row| Some(text(&row.movement.asset.code))),
    ("assetIssuer", |row| {
        row.movement.asset.issuer.as_deref().map(text)
    }),
    ("escrow", |row| Some(row.escrow.to_string())),
    ("delivery", |row| Some(row.delivery?.to_string())),
    ("customer", |row| {
        Some(text(row.movement.people.first(Party::Customer)))
    }),
    ("driver", |row| {
        Some(text(row.movement.people.first(Party::Driver)))
    }),
    ("transactionHash", |row| {
        row.movement.hash.as_deref().map(text)
    }),
    ("id", |row| Some(row.id())),
    ("signedAmount", |row| {
        Some(row.movement.kind.effect(&row.movement.amount).to_string())
    }),
    ("movedAt", |row| Some(row.movement.at.to_rfc3339())),
    ("trackingNumber", |row| {
        row.tracking_number.as_deref().map(text)
    }),
    ("payeeAddress", |row| {
        row.movement.payee_address.as_deref().map(text)
    }),
];

const UNREADABLE: &str = "unreadable";
/// With their full-width forms, which spreadsheets in East Asian locales take for the same.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r', '\n'];

/// Gives a close the same bytes that [`movements`] sends, for the period's checksum.
pub const PERIOD_FILE: FileFormat = FileFormat {
    header: || encode_header(&column_names(&ROW_COLUMNS)),
    rows: |rows| {
        let lines = rows.iter().map(|row| cells(&ROW_COLUMNS, row));
        encode(b"", ROW_COLUMNS.len(), lines)
    },
};

pub fn escrows(
    pages: impl Stream<Item = Result<(ListPage, Deliveries), Error>> + Send + 'static,
) -> Response {
    let mut columns = column_names(&ESCROW_COLUMNS);
    columns.extend(PARTY_COLUMNS);

    let lines = pages.map_ok(|(page, deliveries)| escrow_lines(&page, &deliveries));
    file("escrows.csv", columns, lines)
}

pub fn movements(
    name: &str,
    pages: impl Stream<Item = Result<RowPage, Error>> + Send + 'static,
) -> Response {
    let lines = pages.map_ok(|page| movement_lines(&page));
    file(name, column_names(&ROW_COLUMNS), lines)
}

fn escrow_lines(page: &ListPage, deliveries: &Deliveries) -> Vec<Vec<String>> {
    let mut lines = Vec::new();

    for escrow in &page.escrows {
        let mut line = cells(&ESCROW_COLUMNS, escrow);
        line.push(party_cell(escrow, deliveries, Party::Customer));
        line.push(party_cell(escrow, deliveries, Party::Driver));
        lines.push(line);
    }
    for id in &page.unreadable {
        lines.push(vec![text(id), UNREADABLE.to_owned()]);
    }

    lines
}

fn movement_lines(page: &RowPage) -> Vec<Vec<String>> {
    let mut lines = Vec::new();

    for row in &page.rows {
        lines.push(cells(&ROW_COLUMNS, row));
    }
    for id in &page.unplaced {
        // Only the `type` and `escrow` columns are filled.
        lines.push(["", UNREADABLE, "", "", "", id].map(text).to_vec());
    }

    lines
}

fn column_names<T>(columns: &[Column<T>]) -> Vec<&'static str> {
    columns.iter().map(|(name, _)| *name).collect()
}

fn cells<T>(columns: &[Column<T>], record: &T) -> Vec<String> {
    columns
        .iter()
        .map(|(_, cell)| cell(record).unwrap_or_default())
        .collect()
}

fn party_cell(escrow: &Escrow, deliveries: &Deliveries, party: Party) -> String {
    match escrow.delivery.and_then(|id| deliveries.get(&id)) {
        Some(delivery) => text(delivery.people.first(party)),
        None => String::new(),
    }
}

/// Makes stored text safe for a cell. Where the locale's separator is `;`, the text after one
/// starts a cell too, so each such part is escaped.
fn text(stored: &str) -> String {
    let parts: Vec<String> = stored.split(';').map(escape_formula).collect();
    parts.join(";")
}

/// A leading apostrophe keeps a spreadsheet from running the text as a formula.
fn escape_formula(part: &str) -> String {
    let trimmed = part.trim_start_matches([' ', '\u{3000}', '"']);

    if trimmed.starts_with(FORMULA_STARTS) {
        format!("'{part}")
    } else {
        part.to_owned()
    }
}

fn encode_header(columns: &[&str]) -> io::Result<Vec<u8>> {
    let names = columns.iter().map(|name| (*name).to_owned()).collect();
    encode(BYTE_ORDER_MARK, columns.len(), [names])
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
    let header_chunk = stream::iter([encode_header(&columns)]);
    let page_chunks = pages.flat_map(move |page| stream::iter(encode_page(page, width)));
    let body = Body::from_stream(header_chunk.chain(page_chunks).then(delay_failure));

    let disposition = format!(r#"attachment; filename="{name}""#);
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    (headers, body).into_response()
}

/// The page's bytes or, if it failed, the row that says so and then the error.
fn encode_page(page: Result<Vec<Vec<String>>, Error>, width: usize) -> Vec<io::Result<Vec<u8>>> {
    match page {
        Ok(lines) => vec![encode(b"", width, lines)],
        Err(failure) => {
            error!(cause = failure.cause(), "An export failed halfway");
            let notice = encode(b"", width, [vec![INCOMPLETE.to_owned()]]);
            vec![notice, Err(io::Error::other(failure))]
        }
    }
}

async fn delay_failure(chunk: io::Result<Vec<u8>>) -> io::Result<Vec<u8>> {
    if chunk.is_err() {
        sleep(FLUSH_TIME).await;
    }
    chunk
}
