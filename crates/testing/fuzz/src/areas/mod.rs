//! One file for each kind of input.

pub mod dumps;
pub mod events;
pub mod filters;
pub mod http;
pub mod logs;
pub mod routes;
pub mod tokens;
