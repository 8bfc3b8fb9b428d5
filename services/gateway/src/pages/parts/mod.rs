//! The pieces that several pages have.

mod explanation;
mod table;
mod text;

pub(super) use self::{explanation::*, table::*, text::*};
