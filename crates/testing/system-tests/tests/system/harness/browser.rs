//! Running the scripts of `browser/`, which drive a real Chromium.

use std::{env, fs, path::Path, process::Stdio};

use muster_sandbox::{Program, Sandbox, Tool};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use super::{debian, wait::lock};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");

/// A script, as a program that has not been started.
pub async fn node_script(sandbox: &Sandbox, name: &str) -> Program {
    let mut program = Program::new(sandbox, name, "node");
    program.command.arg(script_file(name)).env("PATH", path_with_node(sandbox).await);
    program
}

fn script_file(name: &str) -> String {
    format!("{}/browser/{name}.js", env!("CARGO_MANIFEST_DIR"))
}

/// A `PATH` that has Node.js. The first call also installs the packages of `package.json`.
async fn path_with_node(sandbox: &Sandbox) -> String {
    let node = Tool::Node.path().await.unwrap();
    let path = format!("{}:{}", node.parent().unwrap().display(), env::var("PATH").unwrap());
    let _lock = lock("npm").await;
    let [wanted, installed] = ["package-lock.json", "node_modules/.package-lock.json"]
        .map(|file| fs::metadata(Path::new(ROOT).join(file)).and_then(|found| found.modified()).ok());
    if installed < wanted {
        let mut npm = Program::new(sandbox, "npm", "npm");
        npm.command.arg("ci").current_dir(ROOT).env("PATH", &path);
        npm.run().await.unwrap();
    }
    path
}

/// A script that runs. It prints the name of each step that it needs from the test, and then waits for a line.
pub struct Browser {
    script: Child,
    steps: Lines<BufReader<ChildStdout>>,
    answers: ChildStdin,
    is_waiting: bool,
}

impl Browser {
    pub async fn start(sandbox: &Sandbox, name: &str, variables: &[(&str, &str)]) -> Self {
        let chromium = debian::find(sandbox, "chromium", "usr/lib/chromium/chromium").await;
        let mut command = Command::new("node");
        command.arg(script_file(name)).env("PATH", path_with_node(sandbox).await);
        command.env("CHROMIUM", chromium.path).env("LD_LIBRARY_PATH", chromium.libraries).envs(variables.to_vec());
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (steps, answers) = (BufReader::new(script.stdout.take().unwrap()).lines(), script.stdin.take().unwrap());
        Self { script, steps, answers, is_waiting: false }
    }

    /// Lets the script go on until it asks for this step.
    pub async fn asks(&mut self, step: &str) {
        assert_eq!(self.next_step().await.as_deref(), Some(step), "the script has failed; its error is above");
    }

    /// Lets the script go on to its end, which must be a success.
    pub async fn passes(mut self) {
        assert_eq!(self.next_step().await, None);
        assert!(self.script.wait().await.unwrap().success(), "the script has failed; its error is above");
    }

    async fn next_step(&mut self) -> Option<String> {
        if std::mem::replace(&mut self.is_waiting, true) {
            self.answers.write_all(b"\n").await.unwrap();
        }
        self.steps.next_line().await.unwrap()
    }
}
