//! Running the `muster` command.

use std::{path::Path, process::Stdio};

use muster_sandbox::{Program, Sandbox};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    binary::binary,
    lab::Lab,
    wait::{PATIENCE, until},
};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Asserts the exit code, and that the output of either kind has all these words.
    #[track_caller]
    pub fn says(self, code: i32, words: &[&str]) -> Self {
        let has = |words: &&str| self.out.contains(words) || self.err.contains(words);
        assert!(self.code == code && words.iter().all(has), "wanted {code} and {words:?}: {self:#?}");
        self
    }
}

/// Runs `muster` with these variables and no others, so that it never sees the user's kubeconfig.
pub async fn run(variables: &[(&str, String)], line: &str, input: &str) -> Ran {
    let mut command = Command::new(binary());
    command.args(line.split(' ')).env_clear().env("KUBECONFIG", "/nonexistent").envs(variables.iter().cloned());
    // A running `muster dev` is looked for in this folder.
    command.env("TMPDIR", std::env::temp_dir());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect(line).unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!format!("{out}{err}").contains(['\u{1b}', '\r', '\u{202e}']), "{out:?} {err:?}");
    Ran { code: output.status.code().unwrap(), out, err }
}

/// Starts `muster dev`, and returns it with what it printed once it was up.
pub async fn start_dev(sandbox: &Sandbox, arguments: &[&str], kubeconfig: &Path) -> (Program, String) {
    let mut dev = Program::new(sandbox, "dev", binary());
    dev.command.arg("dev").args(arguments).env("KUBECONFIG", kubeconfig).current_dir(sandbox.files());
    dev.start().unwrap();
    let log = sandbox.logs().join("dev.log");
    dev.wait_until(async || std::fs::read_to_string(&log).unwrap().contains("Ctrl-C")).await.unwrap();
    let printed = dev.output();
    (dev, printed)
}

impl Lab {
    pub async fn muster(&self, line: &str) -> Ran {
        run(&self.urls(), line, "").await
    }

    pub async fn muster_until(&self, line: &str, words: &str) -> Ran {
        until(async || self.muster(line).await, |ran| ran.out.contains(words)).await
    }
}
