//! Escrows as a CSV file that a spreadsheet opens safely.

use std::{io, time::Duration};

use axum::body::Body;
use csv::{Terminator, WriterBuilder};
use futures_util::{Stream, StreamExt, stream};
use tokio::time::sleep;
use tracing::error;

use crate::{
    domain::{Amount, Escrow, ListPage, Timestamp, TransactionKind},
    service::Error,
};

/// Without it, Excel does not read the file as UTF-8.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const INCOMPLETE: &str = "INCOMPLETE: the export failed here and rows are missing";
/// On a failure the server drops what it has not yet sent, so the last rows get this long to leave.
const FLUSH_TIME: Duration = Duration::from_secs(1);

type Column = (&'static str, fn(&Escrow) -> Option<String>);

const COLUMNS: [Column; 21] = [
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
    ("payerAmount", |it| Some(it.settlement.as_ref()?.payer_amount.to_string())),
    ("payeeAmount", |it| Some(it.settlement.as_ref()?.payee_amount.to_string())),
    ("feeAmount", |it| it.settlement.as_ref()?.fee_amount.as_ref().map(Amount::to_string)),
    ("fundingHash", |it| hash(it, TransactionKind::Fund)),
    ("settlementHash", |it| hash(it, TransactionKind::Release).or_else(|| hash(it, TransactionKind::Refund))),
    ("createdAt", |it| it.created_at.map(Timestamp::to_rfc3339)),
    ("lockedAt", |it| it.locked_at.map(Timestamp::to_rfc3339)),
    ("expiresAt", |it| it.expires_at.map(Timestamp::to_rfc3339)),
    ("releasedAt", |it| it.released_at.map(Timestamp::to_rfc3339)),
    ("refundedAt", |it| it.refunded_at.map(Timestamp::to_rfc3339)),
    ("resolvedAt", |it| it.resolved_at.map(Timestamp::to_rfc3339)),
];

/// A leading apostrophe keeps a spreadsheet from running stored text as a formula. Where the
/// locale's separator is `;`, text after one starts a cell too.
fn text(stored: &str) -> String {
    let guard = |part: &str| {
        let is_formula =
            part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    stored.split(';').map(guard).collect::<Vec<_>>().join(";")
}

fn hash(escrow: &Escrow, kind: TransactionKind) -> Option<String> {
    escrow.transactions.iter().rfind(|entry| entry.is(kind)).map(|entry| text(&entry.hash))
}

/// Short rows are padded, so that every row has every column.
fn encode(start: &[u8], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<Vec<u8>> {
    let mut writer = WriterBuilder::new().terminator(Terminator::CRLF).from_writer(start.to_vec());
    for mut row in rows {
        row.resize(COLUMNS.len(), String::new());
        writer.write_record(row)?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// After a failure the connection is cut, which HTTP clients report. A row says so too, for a file
/// that was saved all the same.
pub fn body(pages: impl Stream<Item = Result<ListPage, Error>> + Send + 'static) -> Body {
    let header = encode(BYTE_ORDER_MARK, [COLUMNS.map(|(name, _)| name.to_owned()).to_vec()]);
    let chunks = pages.flat_map(|page| {
        stream::iter(match page {
            Ok(ListPage { escrows, unreadable, .. }) => {
                let readable = escrows
                    .iter()
                    .map(|escrow| COLUMNS.iter().map(|(_, cell)| cell(escrow).unwrap_or_default()).collect());
                vec![encode(
                    b"",
                    readable.chain(unreadable.iter().map(|id| vec![text(id), "unreadable".to_owned()])),
                )]
            }
            Err(failure) => {
                error!(cause = failure.cause(), "An export failed halfway");
                vec![encode(b"", [vec![INCOMPLETE.to_owned()]]), Err(io::Error::other(failure))]
            }
        })
    });
    Body::from_stream(stream::iter([header]).chain(chunks).then(|chunk| async {
        if chunk.is_err() {
            sleep(FLUSH_TIME).await;
        }
        chunk
    }))
}
