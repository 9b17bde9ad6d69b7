//! One run of a gputop helper, here or over SSH, and the lines that it prints.

use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::logins::Login;
use crate::helper;
use crate::model::Text;
use crate::protocol::{self, LINE_TOO_LONG, MAX_LINE_BYTES};

/// A child that is stuck in a driver cannot be reaped, and is not waited for.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it ends the helper.
pub struct Connection {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
    last_error: JoinHandle<Option<Text>>,
    /// Until the first line arrives.
    login: Option<Login>,
}

impl Connection {
    pub fn open(mut command: Command) -> Result<Self> {
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
        Ok(Self {
            input: child.stdin.take().context("no input pipe")?,
            output: BufReader::with_capacity(
                32 << 10,
                child.stdout.take().context("no output pipe")?,
            ),
            line: Vec::new(),
            last_error: tokio::spawn(helper::last_error(child.stderr.take())),
            child,
            login: None,
        })
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub(super) fn during(self, login: Option<Login>) -> Self {
        Self { login, ..self }
    }

    /// A helper that has ended shows that at the next read, so a failed write needs no report.
    pub async fn send(&mut self, message: &impl Serialize) {
        if let Ok(line) = protocol::to_line(message) {
            let _ = timeout(EXIT_TIMEOUT, self.input.write_all(&line)).await;
        }
    }

    /// The next line that holds a JSON object; banners and drivers' chatter are passed over.
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<&[u8]>> {
        loop {
            if self.line.ends_with(b"\n") {
                self.line.clear();
            }
            if !read_line(&mut self.output, &mut self.line).await? {
                return Ok(None);
            }
            self.login = None;
            if self.line.starts_with(b"{\"") {
                return Ok(Some(&self.line));
            }
        }
    }

    /// After the output has ended: how the helper ended, and its last words.
    pub async fn end(mut self) -> Result<(ExitStatus, Option<Text>)> {
        let status = timeout(EXIT_TIMEOUT, self.child.wait())
            .await
            .context("the helper process is stuck")??;
        Ok((
            status,
            timeout(EXIT_TIMEOUT, self.last_error).await.ok().and_then(Result::ok).flatten(),
        ))
    }

    /// Ends the helper and reaps it, so that a program that replaces this one inherits no child.
    pub async fn close(mut self) {
        let _ = timeout(EXIT_TIMEOUT, self.child.kill()).await;
    }
}

/// Adds to `line` up to a newline, and says whether one came before the end.
async fn read_line(reader: &mut (impl AsyncBufRead + Unpin), line: &mut Vec<u8>) -> Result<bool> {
    reader
        .take((MAX_LINE_BYTES + 1).saturating_sub(line.len()) as u64)
        .read_until(b'\n', line)
        .await?;
    ensure!(line.len() <= MAX_LINE_BYTES, LINE_TOO_LONG);
    Ok(line.ends_with(b"\n"))
}
