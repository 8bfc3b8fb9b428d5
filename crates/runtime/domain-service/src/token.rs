//! Page and resume tokens. A token has a checksum but is not secret, because rights are checked on each request.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use muster_api::error::Fault;
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::Status;

const MOST_BYTES: usize = 1024;
const CHECKSUM_BYTES: usize = 6;

/// Makes and reads the tokens of one field of one request.
#[derive(Clone)]
pub struct Tokens {
    field: &'static str,
    request: [u8; CHECKSUM_BYTES],
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let digest = Sha256::digest(bytes);
    std::array::from_fn(|index| digest[index])
}

impl Tokens {
    /// `request` is whatever must stay the same from one call to the next.
    pub fn new(field: &'static str, request: &[&str]) -> Self {
        Self { field, request: checksum([&[field], request].concat().join("\0").as_bytes()) }
    }

    /// The token that holds `content`.
    pub fn write(&self, content: &impl Message) -> String {
        self.write_both(content, &())
    }

    /// A token that can be read as either of two messages, whose field numbers must differ.
    pub(crate) fn write_both(&self, first: &impl Message, second: &impl Message) -> String {
        let body = [&self.request[..], &first.encode_to_vec(), &second.encode_to_vec()].concat();
        URL_SAFE_NO_PAD.encode([&checksum(&body)[..], &body].concat())
    }

    /// `None` for the empty token.
    pub fn read<T: Message + Default>(&self, token: &str) -> Result<Option<T>, Status> {
        if token.is_empty() {
            return Ok(None);
        }
        let refuse = |problem| Fault::InvalidToken.in_field(self.field, problem);
        let malformed = || refuse("is malformed; pass it exactly as it was returned, or leave it out to start again");
        if token.len() > MOST_BYTES {
            return Err(malformed());
        }
        let bytes = URL_SAFE_NO_PAD.decode(token).map_err(|_| malformed())?;
        let (sum, body) = bytes.split_first_chunk::<CHECKSUM_BYTES>().ok_or_else(malformed)?;
        if *sum != checksum(body) {
            return Err(malformed());
        }
        let content = body.strip_prefix(&self.request).ok_or_else(|| {
            refuse("belongs to another request; keep the method, cluster, namespace and filter the same")
        })?;
        T::decode(content).map(Some).map_err(|_| malformed())
    }
}

#[cfg(test)]
mod tests {
    use muster_api::store::Position;

    use super::*;

    #[test]
    fn a_token_is_read_only_whole_and_by_its_own_request() {
        let (tokens, position) =
            (Tokens::new("resume_token", &["build", "ci"]), Position { incarnation: 9, revision: 4 });
        let token = tokens.write(&position);
        assert_eq!(tokens.read(&token).unwrap(), Some(position));
        assert_eq!(tokens.read::<Position>("").unwrap(), None);

        for other in [Tokens::new("resume_token", &["build", "prod"]), Tokens::new("page_token", &["build", "ci"])] {
            assert!(other.read::<Position>(&token).unwrap_err().message().contains("belongs to another request"));
        }
        for length in 1..token.len() {
            let error = tokens.read::<Position>(&token[..length]).unwrap_err();
            assert!(error.message().starts_with("resume_token: is malformed"), "{length}");
        }
    }
}
