//! Reading what the gate needs from a request: its bearer token and its gRPC message.

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use muster_api::{error::Fault, limits::PUBLIC_MESSAGE_BYTES};
use tonic::{Status, body::Body};

use crate::limits::Permit;

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// A gRPC message starts with a compression flag of one byte and a length of four.
const HEADER_BYTES: usize = 5;
/// A request is buffered before it is authorized. One larger than this counts against its caller's memory quota.
const SMALL_REQUEST_BYTES: u32 = 4 << 10;

/// Removes the token from the headers, so that no handler can log it.
pub fn take_token(headers: &mut HeaderMap, name: &str) -> Result<String, Status> {
    let header = headers.remove(name).filter(|header| header.len() <= MAX_TOKEN_BYTES);
    let scheme_and_token = header.as_ref().and_then(|header| header.to_str().ok()?.trim().split_once(' '));
    let bearer = scheme_and_token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let token = bearer.map(|(_, token)| token.trim().to_owned());
    token.ok_or_else(|| {
        Fault::Unauthenticated
            .status("send the header `authorization: Bearer TOKEN`; `kubectl create token ACCOUNT` makes a token")
    })
}

/// Reads a request's first message, and returns it with the bytes that were read beyond it. `reserve` is called with the size of a large message before it is buffered.
pub(crate) async fn read_message(
    body: &mut Body,
    reserve: impl Fn(u32) -> Result<Permit, Status>,
) -> Result<(Bytes, Bytes), Status> {
    let mut reservation = None;
    let mut bytes = BytesMut::new();
    let malformed = |message| Fault::MalformedRequest.status(message);
    let length = loop {
        if let Some(&[compressed, a, b, c, d]) = bytes.first_chunk() {
            let announced = u32::from_be_bytes([a, b, c, d]);
            let length = announced as usize;
            if compressed != 0 {
                return Err(malformed("the request is compressed; send it plain"));
            }
            if length > PUBLIC_MESSAGE_BYTES {
                let sizes = format!("found {length} bytes, the limit is: {PUBLIC_MESSAGE_BYTES} bytes");
                return Err(
                    Fault::MessageTooLarge.status(format!("the request is too large ({sizes}); send less at a time"))
                );
            }
            if bytes.len() >= HEADER_BYTES + length {
                break length;
            }
            if reservation.is_none() && announced > SMALL_REQUEST_BYTES {
                reservation = Some(reserve(announced)?);
            }
        }
        let frame = body.frame().await.ok_or_else(|| malformed("the request ends before its message does"))??;
        bytes.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
    };
    let beyond = bytes.split_off(HEADER_BYTES + length);
    Ok((bytes.freeze().slice(HEADER_BYTES..), beyond.freeze()))
}

/// Makes a body hold only `message`. The handler therefore sees exactly what was authorized.
pub(crate) fn put_message(body: &mut Body, message: &[u8]) {
    // The new body ends only when the original does. Ending early would reset a stream that the client has not closed
    // yet.
    let rest = std::mem::take(body).into_data_stream().filter_map(|data| std::future::ready(data.err().map(Err)));
    *body = Body::new(StreamBody::new(stream::iter([Ok(Frame::data(framed(message)))]).chain(rest)));
}

/// Undoes [`read_message`], for a call that has further messages. Those count against no quota, so they must be small.
pub(crate) fn put_back(body: &mut Body, message: &[u8], beyond: Bytes) {
    let mut sizes = MessageSizes::default();
    let further = stream::iter([Ok(beyond)]).chain(std::mem::take(body).into_data_stream());
    let further = further.map(move |data| data.and_then(|data| sizes.check(&data).map(|()| data)));
    *body = Body::new(StreamBody::new(stream::iter([Ok(framed(message))]).chain(further).map_ok(Frame::data)));
}

/// Follows the headers of the messages in a body.
#[derive(Default)]
struct MessageSizes {
    /// What has arrived of the next header.
    header: Vec<u8>,
    /// How many bytes of the current message are yet to come.
    left: usize,
}

impl MessageSizes {
    fn check(&mut self, data: &[u8]) -> Result<(), Status> {
        for byte in data {
            if self.left > 0 {
                self.left -= 1;
                continue;
            }
            self.header.push(*byte);
            let &[_, a, b, c, d] = &self.header[..] else { continue };
            let length = u32::from_be_bytes([a, b, c, d]);
            if length > SMALL_REQUEST_BYTES {
                let problem = format!("a message of the stream has {length} bytes; send at most {SMALL_REQUEST_BYTES}");
                return Err(Fault::MessageTooLarge.status(problem));
            }
            self.header.clear();
            self.left = length as usize;
        }
        Ok(())
    }
}

fn framed(message: &[u8]) -> Bytes {
    let length = u32::try_from(message.len()).unwrap_or(u32::MAX);
    [&[0][..], &length.to_be_bytes(), message].concat().into()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::limits::Quota;

    #[test]
    fn a_later_message_of_a_stream_is_refused_at_its_header_if_it_is_large() {
        let most = SMALL_REQUEST_BYTES as usize;
        let bytes = [framed(&vec![0xff; most]), framed(&[]), framed(&vec![0; most + 1]).slice(..HEADER_BYTES)].concat();
        let (mut sizes, (last, before)) = (MessageSizes::default(), bytes.split_last().unwrap());
        before.chunks(3).for_each(|chunk| sizes.check(chunk).unwrap());
        assert_eq!(Fault::of(&sizes.check(&[*last]).unwrap_err()), Some(Fault::MessageTooLarge));
    }

    #[test]
    fn a_large_request_that_stalls_holds_its_callers_quota_and_a_small_one_needs_none() {
        let reservation = Quota::new(1 << 20, u32::MAX, "bytes");
        let stalled = |length: u32| {
            let head = Frame::data(Bytes::from([&[0][..], &length.to_be_bytes()].concat()));
            let mut body = Body::new(StreamBody::new(stream::iter([Ok::<_, Status>(head)]).chain(stream::pending())));
            let reservation = &reservation;
            async move { read_message(&mut body, |bytes| reservation.take("me".into(), bytes)).await }.boxed()
        };
        let mut first = stalled(1 << 20);
        assert!((&mut first).now_or_never().is_none() && stalled(SMALL_REQUEST_BYTES).now_or_never().is_none());
        assert_eq!(
            Fault::of(&stalled(SMALL_REQUEST_BYTES + 1).now_or_never().unwrap().unwrap_err()),
            Some(Fault::Overloaded)
        );
        drop(first);
        assert!(stalled(1 << 20).now_or_never().is_none());
    }
}
