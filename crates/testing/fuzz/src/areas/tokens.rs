//! Page and resume tokens, bearer tokens and cookies. The input is tried as each.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue, header::COOKIE};
use muster_api::{
    DOMAIN, Time,
    store::{Cursor, Position},
};
use muster_auth::{is_for_muster, take_token};
use muster_domain_service::Tokens;
use muster_gateway::{Cookies, can_hold};
use muster_store_rules::TimelinePosition;
use serde_json::{Value, json};

use crate::area::{Area, texts};

/// Tokens and cookies.
pub const AREA: Area = Area {
    samples: || {
        let time = Time::from_micros(1_772_370_000_000_000);
        texts(&[
            &resume_tokens().write(&issued_position()),
            &TimelinePosition { time, revision: 7, id: "0af76519-16cd".into(), ordinal: 1 }.encode(),
            "Bearer hunter2.abc-def",
            &json!({"aud": ["api", DOMAIN], "sub": "ada"}).to_string(),
            "theme=dark; muster-0=abc; muster-1=def; muster-sign-in=state=a&next=%2F",
        ])
    },
    words: &["_", "-", "+", "=", ";", "bearer ", "muster-2=", "\"aud\":", "ffff", "A"],
    check,
};

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    check_round_trips(&text);
    let header = HeaderValue::from_bytes(input).ok();
    let accepted = [
        is_resume_token(&text),
        is_timeline_token(&text),
        header.clone().is_some_and(is_bearer_header),
        header.is_some_and(is_cookie_header),
        are_claims_for_muster(&text),
    ];
    accepted.contains(&true)
}

fn resume_tokens() -> Tokens {
    Tokens::new("resume_token", &["build"])
}

fn issued_position() -> Position {
    Position { incarnation: 9, revision: 4 }
}

/// Whatever Muster puts in a token or a cookie comes back the same.
fn check_round_trips(text: &str) {
    let number = text.bytes().fold(0_i64, |number, byte| number.wrapping_mul(257).wrapping_add(byte.into()));
    let position = Position { incarnation: number.swap_bytes(), revision: number };
    assert_eq!(resume_tokens().read(&resume_tokens().write(&position)).unwrap(), Some(position));

    let (tokens, id) = (Tokens::new("page_token", &["build", text]), text[..text.floor_char_boundary(253)].to_owned());
    let cursor = Cursor { create_time: Some(Time::from_micros(number)), sequence: number, id };
    let token = tokens.write(&cursor);
    assert!(Tokens::new("page_token", &["worker", text]).read::<Cursor>(&token).is_err(), "another request reads it");
    assert_eq!(tokens.read(&token).unwrap(), Some(cursor));

    if can_hold(text) {
        let cookies = Cookies::new("muster", true);
        let set = cookies.set_session(text).into_iter().map(|(_, header)| header);
        let kept = set.filter(|header| !header.contains("; Max-Age=0"));
        let sent = kept.map(|header| (COOKIE, header.split(';').next().unwrap().parse().unwrap()));
        assert_eq!(cookies.session(&sent.collect()).as_deref(), Some(text));
    }
}

/// Only the token that was issued is read. No change to it passes the checksum.
fn is_resume_token(text: &str) -> bool {
    let is_read = matches!(resume_tokens().read::<Position>(text), Ok(Some(_)));
    assert_eq!(is_read, text == resume_tokens().write(&issued_position()));
    is_read
}

/// Positions are compared as text, so each must have only one spelling.
fn is_timeline_token(text: &str) -> bool {
    let Some(position) = TimelinePosition::decode(text) else { return false };
    assert_eq!(position.encode(), text);
    assert!(!position.id.contains('\0'), "Postgres cannot take NUL");
    true
}

fn is_bearer_header(header: HeaderValue) -> bool {
    let mut headers = HeaderMap::from_iter([(http::header::AUTHORIZATION, header.clone())]);
    let taken = take_token(&mut headers, "authorization");
    assert!(headers.is_empty(), "a handler could log the header");
    match &taken {
        Ok(token) => {
            let scheme = header.to_str().unwrap().trim().strip_suffix(token).unwrap();
            assert!(!token.is_empty() && scheme.trim_end().eq_ignore_ascii_case("bearer"), "{token:?}");
        }
        Err(refusal) => assert!(!refusal.message().contains("hunter")),
    }
    taken.is_ok()
}

fn is_cookie_header(header: HeaderValue) -> bool {
    let headers = HeaderMap::from_iter([(COOKIE, header.clone())]);
    let (cookies, sent) = (Cookies::new("muster", false), String::from_utf8_lossy(header.as_bytes()));
    let session = cookies.session(&headers);
    for (name, value) in [("muster-0", &session), ("muster-sign-in", &cookies.pending(&headers))] {
        assert!(value.iter().all(|value| sent.contains(name) && !value.contains(';')), "another cookie was read");
    }
    session.is_some()
}

/// An ID token is for Muster only if its audience says exactly that.
fn are_claims_for_muster(text: &str) -> bool {
    let is_for_us = |claims: &str| is_for_muster(&format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims)));
    assert_eq!(is_for_us(&json!({"aud": [text], "sub": DOMAIN}).to_string()), text == DOMAIN);
    assert!(!is_for_muster(text) || text.contains('.'));
    let is_accepted = is_for_us(text);
    if is_accepted {
        let claims: Value = serde_json::from_str(text).unwrap();
        assert!(claims["aud"].to_string().contains(&format!("\"{DOMAIN}\"")), "{claims}");
    }
    is_accepted
}

#[test]
fn the_properties_hold_for_damaged_tokens() {
    let accepted = AREA.check_damaged(4000);
    assert!((500..3500).contains(&accepted), "{accepted}");
}
