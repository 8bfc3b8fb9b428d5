//! What all handlers share.

use std::sync::Arc;

use crate::{
    sign_in::{Cookies, OneTimeCode, Provider},
    transport::Transport,
};

pub(crate) struct App {
    pub transport: Arc<dyn Transport>,
    pub entrance: Entrance,
    pub cookies: Cookies,
    /// A link to a trace, with `{trace_id}` where its ID goes.
    pub trace_url: Option<String>,
}

/// How visitors get in.
pub(crate) enum Entrance {
    /// Nobody signs in.
    Open,
    /// Each visitor has a token that Kubernetes accepts. A browser gets it from the provider, or has it pasted.
    Tokens(Option<Box<Provider>>),
    /// The transport has the token, and lends it to the browser that brought the code.
    Code(OneTimeCode),
}
