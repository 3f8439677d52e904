//! How the API description shows numbers, which may also be sent in quotes.

use utoipa::openapi::schema::{AnyOfBuilder, ObjectBuilder, Type};

pub fn ledger() -> AnyOfBuilder {
    optional_whole(u32::MAX.into()).description(Some("The transaction's ledger")).examples([12345])
}

pub fn on_chain_id() -> AnyOfBuilder {
    optional_whole(u64::MAX).description(Some("The escrow's number inside its contract")).examples([7])
}

pub fn amount() -> AnyOfBuilder {
    let number = ObjectBuilder::new()
        .schema_type(Type::Number)
        .exclusive_minimum(Some(0))
        .exclusive_maximum(Some(1e27));
    AnyOfBuilder::new()
        .item(number)
        .item(ObjectBuilder::new().schema_type(Type::String).pattern(Some(format!(r"^\s*{DIGITS}\s*$"))))
        .description(Some("At most 7 decimals; never rounded. Quotes keep digits that a double would lose."))
        .examples([1000])
}

const DIGITS: &str = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?";

fn optional_whole(maximum: u64) -> AnyOfBuilder {
    AnyOfBuilder::new()
        .item(ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(0)).maximum(Some(maximum)))
        .item(ObjectBuilder::new().schema_type(Type::String).pattern(Some(format!(r"^\s*({DIGITS})?\s*$"))))
        .item(ObjectBuilder::new().schema_type(Type::Null))
}
