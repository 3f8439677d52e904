//! Who is calling, and whether they may go on.

mod access;
mod tokens;

pub use self::{
    access::Access,
    tokens::{Identity, Tokens},
};
