//! Making Postgres demand SCRAM passwords, as the chart's Postgres does.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use muster_sandbox::Postgres;
use sha2::{Digest, Sha256};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::change_log::connect;

const RULES: &str = "host all all 127.0.0.1/32 scram-sha-256\nhost replication all 127.0.0.1/32 scram-sha-256\n";
const SALT: &[u8] = b"salt of the test";

/// Restarts Postgres with those rules. Its standbys inherit them.
pub async fn demand(postgres: &mut Postgres) {
    let alter = format!("ALTER ROLE muster PASSWORD '{}'", verifier(postgres.password()));
    sqlx::raw_sql(AssertSqlSafe(alter)).execute(&mut connect(postgres).await).await.unwrap();
    std::fs::write(postgres.data().join("pg_hba.conf"), RULES).unwrap();
    postgres.start().await.unwrap();
    assert_is_demanded(postgres).await;
}

pub async fn assert_is_demanded(postgres: &Postgres) {
    let methods = sqlx::query_scalar::<_, String>("SELECT DISTINCT auth_method FROM pg_hba_file_rules");
    assert_eq!(methods.fetch_all(&mut connect(postgres).await).await.unwrap(), ["scram-sha-256"]);
    let refusal = PgConnection::connect(&postgres.url().replace(postgres.password(), "wrong")).await.unwrap_err();
    assert!(refusal.to_string().contains("password authentication failed"), "{refusal}");
}

/// What Postgres stores of a password (RFC 5802), with one round of hashing. The usual 4,096 cost a debug build half a
/// second for each connection, and Postgres has a setting for that only from version 16.
fn verifier(password: &str) -> String {
    let hmac = |key: &[u8], text: &[u8]| {
        Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(text).finalize().into_bytes().to_vec()
    };
    let salted = hmac(password.as_bytes(), &[SALT, &1_u32.to_be_bytes()].concat());
    let (stored_key, server_key) = (Sha256::digest(hmac(&salted, b"Client Key")), hmac(&salted, b"Server Key"));
    let [salt, stored_key, server_key] = [SALT, &stored_key[..], &server_key[..]].map(|it| BASE64_STANDARD.encode(it));
    format!("SCRAM-SHA-256$1:{salt}${stored_key}:{server_key}")
}
