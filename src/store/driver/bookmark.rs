//! How far a sorted read has come, so that another cursor can go on from there.

use bson::{Bson, Document, RawBson, RawDocument, doc};

use super::error::DbError;

pub struct Bookmark {
    /// The one field by which the documents are sorted, upwards.
    field: String,
    /// Its value in the last document.
    value: Option<RawBson>,
    /// The documents that have had this value. Their order may differ on another server.
    ids: Vec<RawBson>,
}

impl Bookmark {
    pub fn new(field: &str) -> Self {
        Self {
            field: field.to_owned(),
            value: None,
            ids: Vec::new(),
        }
    }

    pub fn pass(&mut self, document: &RawDocument) -> Result<(), DbError> {
        let value = document.get(&self.field)?;
        if value != self.value.as_ref().map(RawBson::as_raw_bson_ref) {
            self.value = value.map(RawBson::from);
            self.ids.clear();
        }

        self.ids.extend(document.get("_id")?.map(RawBson::from));
        Ok(())
    }

    /// A filter for those of `filter`'s matches that have not been passed.
    pub fn rest_of(&self, filter: &Document) -> Result<Document, DbError> {
        let Some(value) = self.value.clone() else {
            return Ok(filter.clone());
        };
        let value = Bson::try_from(value)?;
        let ids = self.ids.iter().cloned().map(Bson::try_from);
        let ids = ids.collect::<Result<Vec<_>, _>>()?;

        // Unlike a plain `$gte`, this compares values of different types, as the sort does.
        let from_value = doc! { "$gte": [format!("${}", self.field), { "$literal": value }] };
        Ok(doc! { "$and": [filter, { "$expr": from_value }, { "_id": { "$nin": ids } }] })
    }
}
