//! Query parameters. A blank one counts as absent.

use axum::extract::{Query, rejection::QueryRejection};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    domain::{Asset, Parties, Period, Timestamp, TxHash},
    service::Error,
};

const DEFAULT_PAGE_SIZE: u16 = 50;
const MAX_PAGE_SIZE: u16 = 500;

pub type Params<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParams {}

pub fn asset(param: Option<String>) -> Result<Option<Asset>, Error> {
    text(param)
        .map(|text| Asset::requested(&text, None).map_err(Error::invalid))
        .transpose()
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ChangeParams {
    /// Return what would be stored, and store nothing.
    #[param(value_type = Option<bool>)]
    dry_run: Option<String>,
}

pub fn is_dry_run(params: Params<ChangeParams>) -> Result<bool, Error> {
    match accept(params)?.dry_run {
        None => Ok(false),
        // A bare `?dryRun` must not be taken for the real thing.
        text => Ok(flag("dryRun", text)?.unwrap_or(true)),
    }
}

pub fn accept<T>(params: Params<T>) -> Result<T, Error> {
    params
        .map(|Query(params)| params)
        .map_err(|rejection| Error::invalid(rejection.body_text()))
}

/// `invalid` is the message for a value that `parse` does not take.
pub fn given<T>(
    param: Option<String>,
    invalid: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, Error> {
    let text = param
        .as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty());
    text.map(|text| parse(text).ok_or_else(|| Error::invalid(invalid)))
        .transpose()
}

pub fn text(param: Option<String>) -> Option<String> {
    param
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty())
}

pub fn flag(name: &str, param: Option<String>) -> Result<Option<bool>, Error> {
    given(param, &format!("{name} must be true or false"), |text| {
        text.to_lowercase().parse().ok()
    })
}

pub fn parties(user_id: Option<String>, driver_id: Option<String>) -> Parties {
    Parties {
        customer: text(user_id),
        driver: text(driver_id),
        caller: None,
    }
}

pub fn page_size(limit: Option<String>) -> Result<u16, Error> {
    let in_range = |text: &str| {
        text.parse()
            .ok()
            .filter(|size| (1..=MAX_PAGE_SIZE).contains(size))
    };
    let size = given(
        limit,
        &format!("limit must be a whole number from 1 to {MAX_PAGE_SIZE}"),
        in_range,
    )?;
    Ok(size.unwrap_or(DEFAULT_PAGE_SIZE))
}

pub fn cursor<T: std::str::FromStr>(cursor: Option<String>) -> Result<Option<T>, Error> {
    given(
        cursor,
        "cursor must be a nextCursor from an earlier page",
        |text| text.parse().ok(),
    )
}

pub fn period(from: Option<String>, to: Option<String>) -> Result<Period, Error> {
    let time = |name: &str, param| {
        given(
            param,
            &format!("{name} must be a date or an RFC 3339 time, such as 2026-01-15"),
            Timestamp::parse_bound,
        )
    };
    match (time("from", from)?, time("to", to)?) {
        (Some(from), Some(to)) if from > to => Err(Error::invalid("from must not be after to")),
        (from, to) => Ok(Period { from, to }),
    }
}

pub fn transaction_hash(hash: Option<String>) -> Result<Option<TxHash>, Error> {
    given(
        hash,
        "transactionHash must be 1 to 256 printable ASCII characters without spaces",
        TxHash::parse,
    )
}
