//! Reading the admin routes.

use super::{Client, Value, stellar::address};

pub async fn data(client: &Client, path: &str) -> Value {
    client
        .get(&format!("/api/v1/admin/{path}"))
        .await
        .is(200)
        .body["data"]
        .clone()
}

/// These fields of each item.
pub fn fields(items: &Value, names: &[&str]) -> Value {
    let of = |item: &Value| -> Value { names.iter().map(|name| item[*name].clone()).collect() };
    items.as_array().unwrap().iter().map(of).collect()
}

pub fn record_path(number: u64) -> String {
    format!(
        "/api/v1/admin/contracts/{}/escrows/{number}",
        address("escrowContract")
    )
}
