use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::*;

const HOSTILE: &str = "<!channel> <@U123> <https://evil.example|Open in Muster> [x](https://evil.example) & é";

fn body(url: &str, text: &str) -> (Request<Vec<u8>>, Value) {
    let [title, cause, advice] = [text; 3].map(str::to_owned);
    let notice = Notice { kind: "build".into(), uid: "u".into(), title, cause, advice, ..Notice::default() };
    let letter = Letter::new(&notice, false, "prod", "https://muster.example", text.to_owned());
    let transport = web_transport(&Settings::default()).unwrap();
    let (routes, cluster, public_url, alert_life, open_alerts) = Default::default();
    let courier = Courier { routes, transport, cluster, public_url, alert_life, open_alerts };
    let request =
        courier.request(&Destination::new(url, None).unwrap(), "id", &[letter], jiff::Timestamp::now()).unwrap();
    let value = serde_json::from_slice(request.body()).unwrap();
    (request, value)
}

/// The limits are those of Slack's reference for blocks, and for the text of a message.
#[test]
fn a_slack_message_keeps_to_slacks_limits_whatever_its_text() {
    for text in ["x", "&", "é", HOSTILE].into_iter().flat_map(|text| [text.to_owned(), text.repeat(5000)]) {
        let (_, message) = body("https://hooks.slack.com/services/x", &text);
        let length = |text: &Value| text.as_str().unwrap().chars().count();
        let blocks = message["blocks"].as_array().unwrap();
        assert!(blocks.len() <= 50 && (1..=4000).contains(&length(&message["text"])));
        for block in blocks {
            let (texts, limit) = match block["type"].as_str().unwrap() {
                "header" => (vec![block["text"].clone()], 150),
                "section" => (vec![block["text"].clone()], 3000),
                "context" => (block["elements"].as_array().unwrap().clone(), 3000),
                other => panic!("{other}"),
            };
            assert!(
                texts.len() <= 10 && texts.iter().all(|text| (1..=limit).contains(&length(&text["text"]))),
                "{block}"
            );
            let is_own_link = |text: &Value| text["text"] == "<https://muster.example/builds/u|Open in Muster>";
            assert!(texts.iter().all(|text| text["type"] == "plain_text" || is_own_link(text)));
        }
        assert_eq!(message.to_string().matches('<').count(), 1);
    }
}

#[test]
fn an_alert_carries_no_mention_or_link_on_to_a_chat_and_a_password_leaves_the_url() {
    let (request, alerts) = body("http://me:p%40ss@127.0.0.1:9093/api/v2/alerts/", HOSTILE);
    assert!(!alerts.to_string().contains('<') && !alerts.to_string().contains("]("), "{alerts}");
    assert_eq!(request.uri(), "http://127.0.0.1:9093/api/v2/alerts");
    assert_eq!(request.headers()[AUTHORIZATION], "Basic bWU6cEBzcw==");
}

/// The key, the message and the signature are the test case that the libraries of Standard Webhooks share.
#[test]
fn the_signature_is_that_of_standard_webhooks() {
    let key = BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
    let time = jiff::Timestamp::from_second(1_614_265_330).unwrap();
    let headers =
        cloud_event::webhook_headers("msg_p5jXN8AQM9LWM0D4loKWxJek", time, br#"{"test": 2432232314}"#, Some(&key));
    assert_eq!(headers[2], ("webhook-signature", "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=".to_owned()));
}
