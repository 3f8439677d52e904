//! What the API description needs beyond the handlers: tokens, and each operation's failures.

use std::collections::BTreeMap;

use serde_json::json;
use utoipa::{
    OpenApi as _,
    openapi::{
        ContentBuilder, HeaderBuilder, OpenApi, Ref, Response, ResponseBuilder,
        example::ExampleBuilder,
        path::Operation,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

use crate::{
    controller::{ErrorReply, retry_after, status_of},
    domain::ErrorCode::{self, *},
};

const ANY_API_CALL: &[ErrorCode] = &[
    InvalidRequest,
    Unauthenticated,
    Forbidden,
    RateLimited,
    DatabaseUnavailable,
    InternalError,
    Overloaded,
];
const ANY_CHANGE: &[ErrorCode] = &[
    RequestTimeout,
    InvalidState,
    HashReused,
    BodyTooLarge,
    TransactionNotFound,
    TransactionFailed,
    TransactionMismatch,
    LockUnavailable,
    OutcomeUnknown,
    InvalidRecord,
    ChainUnavailable,
];
const ANY_LOOKUP: &[ErrorCode] = &[EscrowNotFound, AmbiguousContract];

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "escrow-release", description = "Releases a delivery's escrowed payment exactly once.\n\n\
        If `JWT_SECRET` is set, make a token with `escrow-release token --role admin --user YOUR_NAME`, \
        and paste it under Authorize."),
    components(schemas(ErrorReply)),
    tags(
        (name = "escrow", description = "Any request may be repeated safely. A failure with `Retry-After` is worth repeating."),
        (name = "events", description = "Every change, as a feed and as webhooks."),
        (name = "admin", description = "For the role `admin`."),
        (name = "status", description = "No token needed."),
    ),
)]
struct Outline;

pub fn outline() -> OpenApi {
    let mut outline = Outline::openapi();
    outline.info.license = None;
    outline
}

pub fn complete(mut api: OpenApi) -> OpenApi {
    let bearer =
        SecurityScheme::Http(Http::builder().scheme(HttpAuthScheme::Bearer).bearer_format("JWT").build());
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    let items =
        api.paths.paths.iter_mut().filter(|(path, _)| path.starts_with("/api/")).map(|(_, item)| item);
    for operation in items.flat_map(|item| [&mut item.get, &mut item.post, &mut item.delete]).flatten() {
        operation.security = Some(vec![SecurityRequirement::new::<_, _, &str>("token", [])]);
        add_failures(operation);
    }
    api
}

fn add_failures(operation: &mut Operation) {
    let own: &[&[ErrorCode]] = match operation.operation_id.as_deref().unwrap_or_default() {
        "release" => &[ANY_CHANGE, ANY_LOOKUP, &[AlreadyReleased, DeliveryBlocked, ProofRequired]],
        "refund" | "resolve" => &[ANY_CHANGE, ANY_LOOKUP, &[AlreadyReleased]],
        "fund" => &[ANY_CHANGE, &[DeliveryNotFound, DeliveryBlocked, TermsMismatch, ContractInUse]],
        "listAudit" | "listLockHistory" => &[ANY_LOOKUP],
        "listDiscrepancies" | "listWebhooks" | "listEscrows" | "exportEscrows" | "getTotals"
        | "getStatus" => &[],
        "listEvents" => &[&[CursorExpired, InvalidRecord]],
        "replayWebhooks" => &[&[ReceiverNotFound, RequestTimeout, BodyTooLarge]],
        "acknowledgeDiscrepancy" => &[&[DiscrepancyNotFound, RouteNotFound, RequestTimeout, BodyTooLarge]],
        "listLocks" => &[&[LockUnavailable]],
        "forceUnlock" => &[&[LockNotFound, RouteNotFound, MethodNotAllowed, HolderChanged, LockUnavailable]],
        _ => &[ANY_LOOKUP, &[InvalidRecord, RouteNotFound, MethodNotAllowed]],
    };
    let mut by_status: BTreeMap<u16, Vec<ErrorCode>> = BTreeMap::new();
    for code in own.iter().copied().chain([ANY_API_CALL]).flatten() {
        by_status.entry(status_of(*code).as_u16()).or_default().push(*code);
    }
    let responses = by_status.into_iter().map(|(status, codes)| (status.to_string(), failure(&codes).into()));
    operation.responses.responses.extend(responses);
}

fn failure(codes: &[ErrorCode]) -> Response {
    let examples = codes.iter().map(|code| {
        let reply = ErrorReply::new(*code, example_message(*code), "0b1e2c52-7d3a-4f0e-9a51-6f4c1f0d8e77");
        (code.name(), ExampleBuilder::new().value(Some(json!(reply))))
    });
    let content =
        ContentBuilder::new().schema(Some(Ref::from_schema_name("ErrorReply"))).examples_from_iter(examples);
    let names: Vec<String> = codes.iter().map(|code| format!("`{}`", code.name())).collect();
    let mut response =
        ResponseBuilder::new().description(names.join(", ")).content("application/json", content.build());
    if codes.iter().any(|code| retry_after(*code).is_some()) {
        let header = HeaderBuilder::new().description(Some("Seconds to wait, when repeating may help"));
        response = response.header("Retry-After", header.build());
    }
    response.build()
}

fn example_message(code: ErrorCode) -> &'static str {
    match code {
        InvalidRequest => "Invalid escrowId format",
        Unauthenticated => "The token has expired",
        Forbidden => "You may not release this escrow",
        EscrowNotFound => "Escrow not found",
        DeliveryNotFound => "Delivery not found",
        LockNotFound => "No lock is held on this escrow",
        DiscrepancyNotFound => "Discrepancy not found",
        ReceiverNotFound => "No such webhook receiver is configured",
        CursorExpired => "Events after this cursor have expired; start again without a cursor",
        RouteNotFound => "Route not found",
        MethodNotAllowed => "Method not allowed",
        RequestTimeout => "The request body did not arrive in time",
        AlreadyReleased => "Escrow has already been released",
        InvalidState => "Escrow cannot be released from status: pending",
        HashReused => "This transaction hash has already funded or settled an escrow",
        TermsMismatch => "The delivery's escrowAmount is 100, and the funding differs",
        DeliveryBlocked => "The escrow's delivery is cancelled",
        AmbiguousContract => "This contract id matches several escrows; name the escrow by its id",
        ContractInUse => "Another escrow has this contractId, and the database allows only one",
        HolderChanged => "The lock has another holder now, and was left alone",
        BodyTooLarge => "The request body is larger than 64 KiB",
        ProofRequired => "The delivery has no proof of delivery yet",
        TransactionNotFound => {
            "The Stellar RPC node does not know this transaction: it is not in a ledger yet, or is older \
             than the node's history"
        }
        TransactionFailed => "The transaction failed on the Stellar network",
        TransactionMismatch => "The transaction does not match: it is in ledger 12346, not 12345",
        RateLimited => "Too many requests; try again shortly",
        LockUnavailable => "Failed to acquire lock for escrow:release:507f1f77bcf86cd799439011",
        DatabaseUnavailable => "The database is unavailable; nothing was changed",
        OutcomeUnknown => {
            "The change may have been committed; repeat the request with the same transactionHash"
        }
        InvalidRecord => "The stored escrow has an unreadable field: amount",
        InternalError => "Internal error",
        Overloaded => "The service cannot take more requests now; try again shortly",
        ChainUnavailable => "The Stellar RPC node is unavailable; nothing was changed",
    }
}
