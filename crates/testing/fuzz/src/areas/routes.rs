//! The routes file of notifications.

use std::collections::BTreeSet;

use muster_findings::route_urls;

use crate::area::{Area, assert_no_controls, texts};

/// The routes file. Every secret in the samples begins with `hunter`.
pub const AREA: Area = Area {
    samples: || {
        texts(&[
            "routes:\n  - name: web\n    url: https://hooks.slack.com/hunter2\n    kinds: [Builds, pool]\n",
            "# Ours.\nroutes:\n- {name: a, url: 'http://me:hunter2@b', labels: 'a in (b)', token: hunter2}\n\
             - name: b\n  url: \"http://[::1]:9093/?key=hunter2\"\n  format: alertmanager\n  classes:\n    - WORKLOAD\n",
            r#"{"routes": [{"name": "c", "url": "https://c/", "secret": "whsec_hunter2hunter2hunter2hun",
                "namespaces": ["web"], "severities": ["error"], "failing_lines": true}]}"#,
        ])
    },
    words: &["&a ", "*a", "\n---\n", "!!binary ", "<<: ", "- ", "|\n", "'", "#", "@", "hunter2", "/api/v2/alerts"],
    check,
};

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let outcome = route_urls(&text);
    match &outcome {
        Ok(routes) => {
            let names: BTreeSet<_> = routes.iter().map(|(name, _)| name).collect();
            assert_eq!(names.len(), routes.len(), "two routes have one name");
            for (_, url) in routes {
                assert!(matches!(url.scheme_str(), Some("http" | "https")), "{url}");
                assert!(url.host().is_some_and(|host| !host.is_empty()), "{url} has no host");
                let authority = url.authority().unwrap();
                assert!(!authority.as_str().contains('@'), "{url} keeps its password");
                assert!(
                    authority.as_str() == authority.host() || url.port().is_some(),
                    "{url} has a port that is ignored"
                );
            }
        }
        Err(error) => {
            assert!(!error.contains("hunter"), "{error}");
            assert_no_controls(error, &[]);
            let line = error.strip_prefix("line ").and_then(|rest| rest.split([':', ',']).next()?.parse().ok());
            let lines = 1..=text.split(['\n', '\r']).count() + 1;
            assert!(line.is_some_and(|line| lines.contains(&line)), "no line of the file is named: {error}");
        }
    }
    if !text.contains('\r') {
        assert_eq!(route_urls(&text.replace('\n', "\r\n")).ok(), outcome.clone().ok(), "as Windows saves it");
    }
    outcome.is_ok()
}

#[test]
fn the_properties_hold_for_damaged_routes() {
    let accepted = AREA.check_damaged(2000);
    assert!((30..1900).contains(&accepted), "{accepted}");
}
