//! Shell code. Every name and value that reaches a shell is quoted here.

use itertools::Itertools;
use shell_quote::{Fish, Quote, Sh};
use strum::IntoEnumIterator;

use super::environment::{Assignment, SLURM_JOB, SLURM_STEP};
use crate::model::Variable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Shell {
    pub fn quote(self, value: &str) -> String {
        let quoted: Vec<u8> = match self {
            Self::Bash | Self::Zsh => Sh::quote(value),
            Self::Fish => Fish::quote(value),
        };
        String::from_utf8_lossy(&quoted).into_owned()
    }

    /// One statement for each assignment, each ended so that it survives an unquoted `eval`.
    pub fn statements(self, assignments: &[Assignment]) -> Vec<String> {
        let statement = |(name, value): &Assignment| match (self, value) {
            (Self::Fish, Some(value)) => format!("set -gx {name} {};", self.quote(value)),
            (Self::Fish, None) => format!("set -e {name};"),
            (_, Some(value)) => format!("export {name}={};", self.quote(value)),
            (_, None) => format!("unset {name};"),
        };
        assignments.iter().map(statement).collect()
    }

    /// Sets a variable that stays inside the shell.
    pub fn remember(self, name: &str, value: &str) -> String {
        match self {
            Self::Fish => format!("set -g {name} {};", self.quote(value)),
            Self::Bash | Self::Zsh => format!("{name}={};", self.quote(value)),
        }
    }

    /// The hook that keeps this shell on the saved selection by calling `program`.
    pub fn hook(self, program: &str) -> String {
        let script = match self {
            Self::Bash => concat!(include_str!("hook/sync.sh"), include_str!("hook/hook.bash")),
            Self::Zsh => concat!(include_str!("hook/sync.sh"), include_str!("hook/hook.zsh")),
            Self::Fish => include_str!("hook/hook.fish"),
        };
        let names = Variable::iter().map(Variable::name).chain([SLURM_JOB, SLURM_STEP]);
        // Unset and empty are different masks, so the signature tells them apart.
        let mut signature = names.map(|name| match self {
            Self::Fish => format!("(count ${name})\"${name}\""),
            Self::Bash | Self::Zsh => format!("${{{name}+=}}${{{name}-}}"),
        });
        script
            .replace("@SIGNATURE@", &signature.join("/"))
            .replace("@GPUTOP@", &self.quote(program))
    }
}
