//! A job is the processes that work together, and the verdict on what limits them.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::device::ranges;
use super::{CommandLine, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// In rising order, and never empty.
    pub pids: Vec<u32>,
    /// The rank of each, if any has one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Option<u32>>,
    pub gpus: Vec<u32>,
    pub name: Text,
    pub user: Option<Text>,
    pub bottleneck: Bottleneck,
    pub evidence: Text,
    pub advice: Text,
    pub notes: Vec<Note>,
    /// The share of the tensor cores' peak at the present clock.
    pub tensor_peak_percent: Option<f64>,
    /// On all its GPUs. The counters do not tell BF16 from TF32 or FP8.
    pub estimated_bf16_tflops: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck_seconds: Option<u64>,
}

impl Job {
    /// Such as `python train.py (ml, 4 ranks, pids 870-873)`.
    pub fn describe(&self) -> String {
        let rank_count = self.ranks.iter().flatten().unique().count();
        let ranks = (rank_count > 1).then(|| format!("{rank_count} ranks"));
        let plural = if self.pids.len() == 1 { "" } else { "s" };
        let pids = format!("pid{plural} {}", ranges(&self.pids));
        let user = self.user.as_ref().map(Text::to_string);
        format!("{} ({})", self.name, user.into_iter().chain(ranks).chain([pids]).join(", "))
    }

    pub fn has_note(&self, kind: NoteKind, gpu: u32) -> bool {
        self.notes_on(gpu).any(|note| note.kind == kind)
    }

    pub fn notes_on(&self, gpu: u32) -> impl Iterator<Item = &Note> {
        self.notes.iter().filter(move |note| note.gpus.contains(&gpu))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Bottleneck {
    Compute,
    Memory,
    Transfer,
    Underfilled,
    HostThread,
    HostWorkers,
    Waiting,
    Stuck,
    Idle,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Bottleneck {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Compute => "the chip is full, and its arithmetic sets the pace",
            Self::Memory => "the chip is full, and its memory bus sets the pace",
            Self::Transfer => "the time goes on copies between the host and the GPU",
            Self::Underfilled => "kernels always run, on a small part of the chip",
            Self::HostThread => "the GPU rests while the process itself keeps a core full",
            Self::HostWorkers => "the GPU rests while the worker processes are saturated",
            Self::Waiting => "the GPU rests, and so do the job's CPUs",
            Self::Stuck => "it has probably hung",
            Self::Idle => "it holds memory and does nothing",
            Self::Unknown => "the readings cannot tell",
        }
    }

    /// To follow a status, where it adds to it.
    pub fn word(self) -> Option<&'static str> {
        Some(match self {
            Self::Compute => "compute",
            Self::Memory => "memory",
            Self::Transfer => "transfer",
            Self::Underfilled => "underfilled",
            Self::HostThread => "thread",
            Self::HostWorkers => "workers",
            Self::Waiting => "waiting",
            Self::Stuck | Self::Idle | Self::Unknown => return None,
        })
    }

    /// Whether the GPU has time to spare.
    pub fn leaves_gpu_resting(self) -> bool {
        matches!(self, Self::HostThread | Self::HostWorkers | Self::Waiting | Self::Idle)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub kind: NoteKind,
    /// Those at fault.
    pub gpus: Vec<u32>,
    pub message: Text,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NoteKind {
    RankStopped,
    Straggler,
    MemoryGrowing,
    Throttled,
    GpuUnused,
    TensorUnused,
    #[serde(other)]
    Other,
}

const INTERPRETERS: &[&str] =
    &["python", "pypy", "julia", "Rscript", "node", "java", "ruby", "bash"];

/// The program and, for an interpreter, what it runs.
pub fn short_name(command: &CommandLine) -> Text {
    const LONGEST: usize = 60;
    let mut words = command.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
    let program = file_name(words.next().unwrap_or_default());
    let language = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let name = match INTERPRETERS.contains(&language).then(|| subject(words)).flatten() {
        Some(module) if module.starts_with("-m ipykernel") => "jupyter".into(),
        Some(subject) => format!("{language} {subject}"),
        None => program.into(),
    };
    match name.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &name[..end]).into(),
        None => name.into(),
    }
}

/// What follows the word of `command` with which its short name ends, or else the program.
pub(super) fn arguments<'a>(command: &'a str, short_name: &str) -> &'a str {
    let subject = short_name.rsplit_once(' ').map(|(_, subject)| subject);
    let words = command.split_inclusive(' ');
    let is_subject = |word: &str| {
        let name = file_name(word.trim_matches([' ', '\'', '"']));
        let start = subject.and_then(|subject| subject.strip_suffix('…'));
        Some(name) == subject || start.is_some_and(|start| name.starts_with(start))
    };
    let named_count = words.clone().position(is_subject).unwrap_or(0) + 1;
    &command[words.take(named_count).map(str::len).sum()..]
}

/// The script or module among an interpreter's arguments.
fn subject<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<String> {
    loop {
        match words.next()? {
            "-m" => return Some(format!("-m {}", words.next()?)),
            // These take a value.
            "-X" | "-W" | "-cp" | "-o" => _ = words.next(),
            // Code follows, alone or after other letters, as in `bash -lc`.
            option
                if option.starts_with('-')
                    && !option.starts_with("--")
                    && option.ends_with(['c', 'e']) =>
            {
                return None;
            }
            option if option.starts_with('-') => {}
            script => return Some(file_name(script).into()),
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    #[test]
    fn a_short_name_is_the_program_and_its_script() {
        for (command, name) in [
            ("/opt/env/bin/python3.12 -u -X faulthandler src/train.py --lr 1", "python train.py"),
            (
                "python -m vllm.entrypoints.api_server --port 1",
                "python -m vllm.entrypoints.api_server",
            ),
            ("python3 -m ipykernel_launcher -f kernel.json", "jupyter"),
            ("python -c import torch", "python"),
            ("bash -o pipefail -lc PGPASS=x psql", "bash"),
            ("./build/gmx mdrun", "gmx"),
        ] {
            assert_eq!(&*short_name(&command.into()), name);
        }
    }

    #[test]
    fn a_long_name_shows_where_it_is_cut_and_is_not_among_its_own_arguments() {
        let command = format!("python3 -u src/{}.py --lr 1", "訓".repeat(70));
        let name = short_name(&(&*command).into());
        assert_eq!(*name, format!("python {}…", "訓".repeat(53)));
        assert_eq!(arguments(&command, &name), "--lr 1");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_short_name_is_short(command in "(python |-m |-X |/|\\PC{0,40} ){0,6}") {
            prop_assert!(short_name(&(&*command).into()).chars().count() <= 61);
        }
    }
}
