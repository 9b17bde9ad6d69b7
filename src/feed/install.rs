//! Copies this binary to another host.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::timeout;

use super::Origin;
use super::hosts::HostName;
use super::logins::Login;
use super::origin::ssh;
use crate::model::Text;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LONGEST_STEP: Duration = Duration::from_mins(5);

// Each script is one line with no single quote or exclamation mark, for the sake of csh.
/// A copy in Cargo's folder would hide the new one, so that is the one to replace.
const TARGET: &str =
    r#"to="$HOME/.cargo/bin/gputop"; [ -e "$to" ] || to="$HOME/.local/bin/gputop""#;
/// Another program has this name too, and is not run to find out.
const LOOK: &str = r#"found=$(command -v gputop); if [ -e "$to" ] || [ -L "$to" ]; then found=$to; fi; \
if [ -n "$found" ] && grep -q GPUTOP_SYSROOT "$found"; then "$found" --version || \
{ echo "$found does not run, so its version is unknown; remove it and try again" >&2; exit 1; }; \
elif [ "$found" = "$to" ]; then echo "$to is another program; move it and try again" >&2; exit 1; \
else echo none; fi"#;
/// `$1` is the size, since a connection that breaks also ends the input.
const COPY: &str = r#"set -e; mkdir -p "${to%/*}"; new=$(mktemp "$to.XXXXXX"); trap "rm -f \"\$new\"" EXIT; \
why=$(cat 2>&1 >"$new") || { echo "cannot write $to:" ${why##*:} >&2; exit 1; }; \
[ $(wc -c <"$new") -eq "$1" ]; chmod 755 "$new"; \
why=$("$new" --version 2>&1) || { echo "this binary does not run there:" ${why##*"$new:"} >&2; exit 1; }; \
mv -f "$new" "$to"; echo "$to""#;

/// Says what became of it.
pub async fn install(host: &HostName) -> Result<String> {
    let _login = Login::wait_for_turn().await;
    let answer = run(host, LOOK, &[], Stdio::null()).await?;
    let theirs = answer.strip_prefix("gputop ");
    match theirs {
        None if &*answer != "none" => bail!("its gputop gave no version, and is left alone"),
        Some(theirs) if !is_older(theirs) => return Ok(format!("already has {theirs}")),
        _ => {}
    }
    let binary = File::open("/proc/self/exe")?;
    let size = binary.metadata()?.len().to_string();
    let path = run(host, COPY, &[&size], binary.into()).await?;
    let before = theirs.map(|theirs| format!(", in place of {theirs}"));
    Ok(format!("installed {VERSION} as {path}{}", before.unwrap_or_default()))
}

/// A version that cannot be read is not known to be older.
fn is_older(version: &str) -> bool {
    let numbers =
        |text: &str| text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>();
    numbers(version).zip(numbers(VERSION)).is_some_and(|(theirs, own)| theirs < own)
}

/// The last line that the script printed.
async fn run(host: &HostName, script: &str, arguments: &[&str], input: Stdio) -> Result<Text> {
    let script = format!("{TARGET}; {}", script.replace("\\\n", ""));
    let mut command = ssh(host, &script, arguments, "-T");
    let output = command.stdin(input).kill_on_drop(true).output();
    let output =
        timeout(LONGEST_STEP, output).await.context("no answer")?.context("cannot run ssh")?;
    let last_line = |bytes| String::from_utf8_lossy(bytes).lines().next_back().map(Text::new);
    if !output.status.success() {
        bail!(Origin::Ssh(host.clone()).explain(output.status, last_line(&output.stderr)));
    }
    Ok(last_line(&output.stdout).unwrap_or_default())
}
