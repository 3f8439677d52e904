//! One page of a list.

pub struct Page<T, Cursor> {
    pub items: Vec<T>,
    /// None on the last page.
    pub next_cursor: Option<Cursor>,
}

impl<T, Cursor> Page<T, Cursor> {
    /// `items` were read with a limit of one more, which tells whether there is another page.
    pub fn of(mut items: Vec<T>, limit: u16, cursor_of: impl Fn(&T) -> Cursor) -> Self {
        let has_more = items.len() > usize::from(limit);
        items.truncate(limit.into());
        Self { next_cursor: items.last().filter(|_| has_more).map(cursor_of), items }
    }
}
