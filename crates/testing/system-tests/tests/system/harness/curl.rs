//! Calling the gateway as people do, with curl.

use serde_json::Value;
use tokio::process::Command;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    /// The JSON of an answer that must be a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// The HTTP status and the reason of an error.
    #[track_caller]
    pub fn error(&self) -> String {
        let body: Value = serde_json::from_str(&self.body).expect(&self.body);
        format!("{} {}", self.status, body["error"]["reason"].as_str().expect(&self.body))
    }
}

/// curl, with no settings from the user's files or variables.
pub fn curl_command(url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("curl");
    command.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--globoff", "--max-time", "90", url]);
    command.args(arguments).kill_on_drop(true);
    command
}

pub async fn curl(url: &str, arguments: &[&str]) -> Answer {
    let output = curl_command(url, arguments).args(["--write-out", "%{http_code}"]).output().await.unwrap();
    let mut body = String::from_utf8(output.stdout).unwrap();
    let status = body.split_off(body.len() - 3).parse().unwrap();
    Answer { status, body: body + &String::from_utf8_lossy(&output.stderr) }
}
