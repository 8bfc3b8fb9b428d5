//! The cookies that keep a browser signed in.
//!
//! The token itself is in the cookie, where no script can read it. So the gateway keeps no sessions, and a restart or
//! another replica changes nothing for a visitor.

use cookie::{Cookie, SameSite, time::Duration};
use http::{
    HeaderMap, HeaderName,
    header::{COOKIE, SET_COOKIE},
};

/// Browsers drop a cookie of more than 4096 bytes, so a long token is split.
const PART_BYTES: usize = 3800;
/// Enough for the longest token that the services take.
const MOST_PARTS: usize = 5;
const SIGN_IN_TIME: Duration = Duration::minutes(10);

/// A header that sets or removes a cookie.
pub(crate) type SetCookie = (HeaderName, String);

/// Reads and writes the cookies of one gateway.
pub struct Cookies {
    prefix: String,
    is_https: bool,
}

impl Cookies {
    /// Each cookie's name begins with `name`.
    pub fn new(name: &str, is_https: bool) -> Self {
        // Browsers let no other host, not even a subdomain, set a cookie whose name has this prefix.
        Self { prefix: if is_https { format!("__Host-{name}") } else { name.to_owned() }, is_https }
    }

    /// What [`set_session`](Self::set_session) stored.
    pub fn session(&self, headers: &HeaderMap) -> Option<String> {
        let parts = (0..MOST_PARTS).map_while(|number| self.get(headers, &number.to_string()));
        Some(parts.collect::<String>()).filter(|whole| !whole.is_empty())
    }

    /// Stores a secret until the browser closes. An empty one signs the browser out.
    pub fn set_session(&self, secret: &str) -> Vec<SetCookie> {
        let mut parts = secret.as_bytes().chunks(PART_BYTES).map(String::from_utf8_lossy);
        (0..MOST_PARTS).map(|number| self.set(&number.to_string(), &parts.next().unwrap_or_default(), None)).collect()
    }

    /// What [`set_pending`](Self::set_pending) stored.
    pub fn pending(&self, headers: &HeaderMap) -> Option<String> {
        self.get(headers, "sign-in")
    }

    /// Stores what the gateway needs when the browser comes back from the identity provider.
    pub fn set_pending(&self, value: &str) -> SetCookie {
        self.set("sign-in", value, Some(SIGN_IN_TIME))
    }

    fn get(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let name = format!("{}-{name}", self.prefix);
        let lists = headers.get_all(COOKIE).iter().map(|list| String::from_utf8_lossy(list.as_bytes()));
        let mut cookies = lists.flat_map(Cookie::split_parse).flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    fn set(&self, name: &str, value: &str, lifetime: Option<Duration>) -> SetCookie {
        // With Lax, a link in a chat message opens signed in, and another site's forms and scripts get no cookie.
        let cookie = Cookie::build((format!("{}-{name}", self.prefix), value));
        let mut cookie = cookie.path("/").http_only(true).secure(self.is_https).same_site(SameSite::Lax).build();
        cookie.set_max_age(if value.is_empty() { Some(Duration::ZERO) } else { lifetime });
        (SET_COOKIE, cookie.to_string())
    }
}

/// Whether a token can be stored as it is.
pub fn can_hold(token: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_graphic() && !"\",;\\".contains(c);
    (1..=PART_BYTES * MOST_PARTS).contains(&token.len()) && token.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_token_comes_back_whole_from_cookies_that_no_script_can_read() {
        let (cookies, token) = (Cookies::new("muster", true), "abcdefg".repeat(1500));
        let mut sent = HeaderMap::new();
        for (_, header) in cookies.set_session(&token) {
            assert!(
                header.len() < 4096
                    && header.starts_with("__Host-")
                    && header.contains("HttpOnly; SameSite=Lax; Secure")
            );
            if !header.contains("Max-Age=0") {
                sent.append(COOKIE, header.split(';').next().unwrap().parse().unwrap());
            }
        }
        assert_eq!((sent.len(), cookies.session(&sent)), (3, Some(token)));
        assert!(!can_hold("a; Domain=example.com"));
    }
}
