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
    let Some(text) = text(param) else {
        return Ok(None);
    };

    let asset = Asset::requested(&text, None).map_err(Error::invalid)?;
    Ok(Some(asset))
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
    let dry_run = accept(params)?.dry_run;
    if dry_run.is_none() {
        return Ok(false);
    }

    // A bare `?dryRun` means true, so that it never makes a real change.
    Ok(flag("dryRun", dry_run)?.unwrap_or(true))
}

pub fn accept<T>(params: Params<T>) -> Result<T, Error> {
    match params {
        Ok(Query(params)) => Ok(params),
        Err(rejection) => Err(Error::invalid(rejection.body_text())),
    }
}

/// `invalid` is the message for a value that `parse` does not take.
pub fn given<T>(
    param: Option<String>,
    invalid: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, Error> {
    let text = param.as_deref().unwrap_or_default().trim();
    if text.is_empty() {
        return Ok(None);
    }

    let value = parse(text).ok_or_else(|| Error::invalid(invalid))?;
    Ok(Some(value))
}

pub fn text(param: Option<String>) -> Option<String> {
    param
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty())
}

pub fn flag(name: &str, param: Option<String>) -> Result<Option<bool>, Error> {
    let invalid = format!("{name} must be true or false");
    given(param, &invalid, |text| text.to_lowercase().parse().ok())
}

pub fn parties(user_id: Option<String>, driver_id: Option<String>) -> Parties {
    Parties {
        customer: text(user_id),
        driver: text(driver_id),
        caller: None,
    }
}

pub fn page_size(limit: Option<String>) -> Result<u16, Error> {
    let invalid = format!("limit must be a whole number from 1 to {MAX_PAGE_SIZE}");

    match given(limit, &invalid, |text| text.parse().ok())? {
        None => Ok(DEFAULT_PAGE_SIZE),
        Some(size @ 1..=MAX_PAGE_SIZE) => Ok(size),
        Some(_) => Err(Error::invalid(invalid)),
    }
}

pub fn cursor<T: std::str::FromStr>(cursor: Option<String>) -> Result<Option<T>, Error> {
    let invalid = "cursor must be a nextCursor from an earlier page";
    given(cursor, invalid, |text| text.parse().ok())
}

pub fn period(from: Option<String>, to: Option<String>) -> Result<Period, Error> {
    let from = period_bound("from", from)?;
    let to = period_bound("to", to)?;

    if let Some(from) = from
        && let Some(to) = to
        && from > to
    {
        return Err(Error::invalid("from must not be after to"));
    }
    Ok(Period { from, to })
}

fn period_bound(name: &str, param: Option<String>) -> Result<Option<Timestamp>, Error> {
    let invalid = format!("{name} must be a date or an RFC 3339 time, such as 2026-01-15");
    given(param, &invalid, Timestamp::parse_bound)
}

pub fn transaction_hash(hash: Option<String>) -> Result<Option<TxHash>, Error> {
    let invalid = "transactionHash must be 1 to 256 printable ASCII characters without spaces";
    given(hash, invalid, TxHash::parse)
}
