//! The machine that a gputop command runs on.

use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::Result;
use itertools::Itertools;
use tokio::process::Command;

use super::Connection;
use super::hosts::HostName;
use super::logins::Login;
use crate::helper;
use crate::model::Text;
use crate::select::shell::Shell;

/// How the reason starts for a host that answers, but has no gputop.
pub const LACKS_GPUTOP: &str = "gputop is not installed there";
const NOT_INSTALLED: i32 = 127;
const BAD_USAGE: i32 = 2;
const SSH_OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "ConnectTimeout=8",
    "ServerAliveInterval=5",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
];

#[derive(Clone, Debug)]
pub enum Origin {
    Local { sysroot: Option<PathBuf> },
    Ssh(HostName),
}

impl Origin {
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Local { .. } => None,
            Self::Ssh(host) => Some(host.as_str()),
        }
    }

    /// Runs `gputop ARGUMENTS` there, with its three streams piped.
    pub async fn connect(&self, arguments: &[&str]) -> Result<Connection> {
        let login = match self {
            Self::Local { .. } => None,
            Self::Ssh(_) => Some(Login::wait_for_turn().await),
        };
        let mut command = self.gputop(arguments, "-T");
        helper::tether(&mut command);
        Ok(Connection::open(command)?.during(login))
    }

    /// Runs `gputop ARGUMENTS` there, on this terminal.
    pub fn interactive(&self, arguments: &[&str]) -> Command {
        self.gputop(arguments, "-t")
    }

    fn gputop(&self, arguments: &[&str], terminal_flag: &str) -> Command {
        match self {
            Self::Local { sysroot } => {
                let mut command = helper::this_program(arguments);
                command.envs(sysroot.iter().map(|root| ("GPUTOP_SYSROOT", root)));
                command
            }
            Self::Ssh(host) => {
                // ssh does not pass on the signal that ended a command, but a shell that outlives
                // it does.
                let exec = if terminal_flag == "-t" { "exec " } else { "" };
                ssh(host, &format!(r#"{exec}gputop "$@"; exit $?"#), arguments, terminal_flag)
            }
        }
    }

    /// Why a command ended, from its status and the last thing that it printed.
    pub fn explain(&self, status: ExitStatus, last_error: Option<Text>) -> String {
        match (self, status.code(), last_error) {
            (Self::Ssh(host), Some(NOT_INSTALLED), _) => {
                format!("{LACKS_GPUTOP}; run `gputop install --host {}`", host.as_str())
            }
            (Self::Ssh(_), Some(BAD_USAGE), Some(words)) if words.starts_with("error:") => {
                format!("the gputop there is incompatible; `gputop install` upgrades it ({words})")
            }
            // The row already names the host.
            (Self::Ssh(_), _, Some(words)) if words.starts_with("ssh: ") => {
                words.rsplit(": ").next().unwrap_or_default().into()
            }
            (_, Some(_), Some(words)) => words.trim_start_matches("gputop: ").into(),
            (Self::Ssh(_), Some(0), _) => {
                "the gputop there ended without an answer; is it another program of that name?"
                    .into()
            }
            (Self::Ssh(_), _, _) => "the connection was lost".into(),
            (Self::Local { .. }, _, _) => {
                format!("the helper process {}", helper::describe_end(status))
            }
        }
    }
}

pub(super) fn ssh(
    host: &HostName,
    script: &str,
    arguments: &[&str],
    terminal_flag: &str,
) -> Command {
    // The login shell may be fish or csh, so the script goes to `sh`. `echo` ends a banner's
    // last line, and intel-gpu-tools has a gputop too, so the user's own folders come first.
    let path = r#"PATH="$HOME/.cargo/bin:$HOME/.local/bin:$PATH""#;
    let script = format!("echo; {path}; {script}");
    // fish reads backslashes even inside single quotes.
    let quote =
        |argument: &&str| argument.split('\\').map(|part| Shell::Bash.quote(part)).join(r"\\");
    let arguments = arguments.iter().map(quote).join(" ");
    let mut command = Command::new("ssh");
    command.args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
    command.args([terminal_flag, "--", host.as_str()]);
    command.arg(format!("sh -c '{script}' sh {arguments}"));
    // A jump host's ssh does not inherit BatchMode; this keeps its prompts off the terminal too.
    command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
    command
}
