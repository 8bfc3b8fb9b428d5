//! `muster generate-secret`: making certificates and a password once, inside the cluster.
//!
//! The chart renders an empty Secret and this fills it. So rendering is deterministic, and the right to update that one
//! Secret is enough.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{anyhow, ensure};
use jiff::{ToSpan, Zoned};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::PostParams};
use muster_connect::kubernetes::{Cluster, explain};
use muster_text::hex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    date_time_ymd,
};

const YEARS: i32 = 10;

#[derive(clap::Args)]
pub struct Settings {
    /// The Secret, which must exist
    name: String,
    /// Its namespace
    #[arg(long)]
    namespace: String,
    /// The names and addresses that the certificate is for, comma-separated. It is made again if they change
    #[arg(long, required = true, value_delimiter = ',')]
    hosts: Vec<String>,
    /// Also make a random password under each of these keys, comma-separated
    #[arg(long, value_delimiter = ',')]
    passwords: Vec<String>,
    #[command(flatten)]
    kubernetes: muster_connect::kubernetes::Settings,
}

type Data = BTreeMap<String, ByteString>;

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let secrets = Api::<Secret>::namespaced(Cluster::connect(&settings.kubernetes).await?.client, &settings.namespace);
    let mut tries = 0..30;
    loop {
        let failure = match secrets.get(&settings.name).await {
            Ok(secret) => {
                let data = fill(secret.data.clone().unwrap_or_default(), &settings.hosts, &settings.passwords)?;
                if secret.data.as_ref() == Some(&data) {
                    println!("The Secret {} is complete.", settings.name);
                    return Ok(());
                }
                // This carries the version that was read, so of two that race only one writes.
                secrets
                    .replace(&settings.name, &PostParams::default(), &Secret { data: Some(data), ..secret })
                    .await
                    .err()
            }
            Err(error) => Some(error),
        };
        if let Some(error) = failure {
            // Its Role may have been created a moment ago.
            ensure!(tries.next().is_some(), "cannot fill the Secret {}: {}", settings.name, explain(&error));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Adds what is missing. The authority is kept when the hosts change, so that clients go on trusting it.
fn fill(data: Data, hosts: &[String], passwords: &[String]) -> anyhow::Result<Data> {
    let mut data: BTreeMap<_, _> = data.into_iter().map(|(key, value)| (key, value.0)).collect();
    for key in passwords {
        data.entry(key.clone()).or_insert_with(|| hex(&rand::random::<[u8; 24]>()).into());
    }
    let mut authority = params("Muster CA", Vec::new())?;
    (authority.is_ca, authority.key_usages) =
        (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    if !data.contains_key("ca.crt") || !data.contains_key("ca.key") {
        let key = KeyPair::generate()?;
        data.insert("ca.crt".to_owned(), authority.self_signed(&key)?.pem().into());
        data.insert("ca.key".to_owned(), key.serialize_pem().into());
        data.remove("tls.crt");
    }
    let listed = hosts.join(",").into_bytes();
    if !data.contains_key("tls.crt") || !data.contains_key("tls.key") || data.get("hosts") != Some(&listed) {
        let signer = KeyPair::from_pem(&String::from_utf8_lossy(&data["ca.key"]));
        let signer =
            signer.map_err(|_| anyhow!("the Secret's ca.key is not a key; remove it, and a new authority is made"))?;
        let (mut server, key) = (params("Muster", hosts.to_vec())?, KeyPair::generate()?);
        (server.extended_key_usages, server.use_authority_key_identifier_extension) =
            (vec![ExtendedKeyUsagePurpose::ServerAuth], true);
        data.insert("tls.crt".to_owned(), server.signed_by(&key, &Issuer::new(authority, signer))?.pem().into());
        data.insert("tls.key".to_owned(), key.serialize_pem().into());
        data.insert("hosts".to_owned(), listed);
    }
    Ok(data.into_iter().map(|(key, value)| (key, ByteString(value))).collect())
}

fn params(name: &str, hosts: Vec<String>) -> anyhow::Result<CertificateParams> {
    let (mut params, today) = (CertificateParams::new(hosts)?, Zoned::now().date());
    let [from, until] = [today.checked_sub(2.days())?, today.checked_add(YEARS.years())?];
    let midnight = |date: jiff::civil::Date| {
        date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    (params.not_before, params.not_after) = (midnight(from), midnight(until));
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_made_once_and_new_hosts_keep_the_authority_and_the_password() {
        let fill = |data: &Data, host: &str| fill(data.clone(), &[host.to_owned()], &["password".to_owned()]).unwrap();
        let changed = |a: &Data, b: &Data| a.keys().filter(|key| a[*key] != b[*key]).cloned().collect::<Vec<_>>();
        let first = fill(&Data::new(), "a");
        assert_eq!(fill(&first, "a"), first);
        assert_eq!(changed(&first, &fill(&first, "b")), ["hosts", "tls.crt", "tls.key"]);
        assert_eq!(changed(&first, &fill(&Data::new(), "a")), ["ca.crt", "ca.key", "password", "tls.crt", "tls.key"]);
    }
}
