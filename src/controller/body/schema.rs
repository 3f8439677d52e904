//! How the API description shows numbers, which may also be sent in quotes. The patterns give the
//! plain spellings; the parser takes others too, such as `"1e3"`.

use utoipa::openapi::schema::{AnyOfBuilder, ObjectBuilder, Type};

const QUOTED_AMOUNT: &str = r"^\s*([1-9][0-9]{0,26}(\.[0-9]{1,7})?|0\.[0-9]{0,6}[1-9]0*)\s*$";
const QUOTED_ZERO: &str = r"^\s*0(\.0+)?\s*$";

pub fn ledger() -> AnyOfBuilder {
    optional_whole(u32::MAX.into())
        .description(Some("The transaction's ledger"))
        .examples([12345])
}

pub fn on_chain_id() -> AnyOfBuilder {
    optional_whole(u64::MAX)
        .description(Some("The escrow's number inside its contract"))
        .examples([7])
}

pub fn amount() -> AnyOfBuilder {
    let number = ObjectBuilder::new()
        .schema_type(Type::Number)
        .minimum(Some(1e-7))
        .exclusive_maximum(Some(1e27));

    AnyOfBuilder::new()
        .item(number)
        .item(text_matching(QUOTED_AMOUNT))
        .description(Some(
            "At most 7 decimals; never rounded. Quotes keep digits that a double would lose.",
        ))
        .examples([1000])
}

pub fn payer_amount() -> AnyOfBuilder {
    amount()
        .item(integer_up_to(0))
        .item(text_matching(QUOTED_ZERO))
        .description(Some(
            "What went back to the payer, from 0 to the escrow's amount. The payee got the rest",
        ))
        .examples([60])
}

pub fn whole_amount() -> AnyOfBuilder {
    amount().item(null()).description(Some(
        "Optional. Anything but the escrow's whole amount is refused",
    ))
}

fn optional_whole(maximum: u64) -> AnyOfBuilder {
    let quoted = format!(r"^\s*([0-9]{{1,{}}}(\.0+)?)?\s*$", maximum.ilog10());

    AnyOfBuilder::new()
        .item(integer_up_to(maximum))
        .item(text_matching(&quoted))
        .item(null())
}

fn integer_up_to(maximum: u64) -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::Integer)
        .minimum(Some(0))
        .maximum(Some(maximum))
}

fn text_matching(pattern: &str) -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::String)
        .pattern(Some(pattern))
}

fn null() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::Null)
}
