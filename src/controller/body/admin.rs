//! The bodies of the admin routes.

use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    BodyError,
    field::{Field, required},
};

#[derive(Deserialize, ToSchema)]
pub struct AcknowledgeBody {
    #[schema(value_type = String, max_length = 2000, pattern = r"\S", example = "Refunded by hand")]
    note: Field,
}

impl AcknowledgeBody {
    pub fn into_note(self) -> Result<String, BodyError> {
        required("note", self.note.prose("note")?)
    }
}
