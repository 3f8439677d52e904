//! How the API description shows the values that views share with the layers below.

use strum::VariantNames;
use utoipa::{
    __dev::ComposeSchema,
    PartialSchema, ToSchema,
    openapi::{KnownFormat, ObjectBuilder, RefOr, Schema, SchemaFormat, Type},
};

use crate::{
    domain::{Amount, Caller, ErrorCode, Id, LockEvent, Outcome, Role, Timestamp},
    redis::RedisState,
};

macro_rules! schemas {
    ($($name:ty: $description:literal => $schema:expr;)+) => {$(
        impl ComposeSchema for $name {
            fn compose(_: Vec<RefOr<Schema>>) -> RefOr<Schema> {
                $schema.description(Some($description)).into()
            }
        }

        impl ToSchema for $name {}
    )+};
}

fn text() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String)
}

fn one_of<T: VariantNames>() -> ObjectBuilder {
    text().enum_values(Some(T::VARIANTS.iter().copied()))
}

schemas! {
    Id: "A MongoDB ObjectId, as 24 lower-case hex digits." =>
        text().pattern(Some("^[0-9a-f]{24}$")).examples(["507f1f77bcf86cd799439011"]);
    Timestamp: "UTC with milliseconds." =>
        text()
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)))
            .examples(["2024-01-15T10:30:00.000Z"]);
    Amount: "An exact decimal. JavaScript rounds it beyond 15 digits, so read the field of the \
             same name that ends in `Text`." =>
        ObjectBuilder::new().schema_type(Type::Number).examples([1000]);
    Caller: "Who made a request." =>
        ObjectBuilder::new()
            .property("userId", text())
            .required("userId")
            .property("role", Role::schema())
            .required("role");
    Role: "What a caller may do." => one_of::<Role>();
    Outcome: "How an attempt ended." => one_of::<Outcome>();
    LockEvent: "What happened at the lock, when it was not simply free." => one_of::<LockEvent>();
    ErrorCode: "Why a request failed." => one_of::<ErrorCode>();
    RedisState: "`ready` if it accepts writes, and `end` if waiting will not help." =>
        one_of::<RedisState>();
}
