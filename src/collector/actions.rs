//! Signals and inspects the very process that the user chose.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rustix::process::{self as kernel, Pid, PidfdFlags};

use crate::model::{ProcessKey, Text};
use crate::protocol::{Inspection, Signal};
use crate::source::process::ProcDir;

const MOST_BYTES: u64 = 256 << 10;
const GPU_VARIABLES: &[&str] = &[
    "CUDA_",
    "NVIDIA_",
    "NCCL_",
    "__NV_",
    "__GLX_",
    "ROCR_",
    "HIP_",
    "HSA_",
    "GPU_",
    "ZE_",
    "ONEAPI_",
    "OCL_",
    "DRI_PRIME",
    "PYTORCH_CUDA",
    "XLA_",
    "LOCAL_RANK=",
    "RANK=",
    "WORLD_SIZE=",
    "SLURM_JOB_ID=",
];

fn confirm(process: ProcessKey) -> Result<ProcDir> {
    let chosen = process.start_ticks.context("it is not visible from here")?;
    let dir = ProcDir::local(process.pid);
    ensure!(dir.stat().is_some_and(|stat| stat.starttime == chosen), "it has ended");
    Ok(dir)
}

pub fn signal(signal: Signal, processes: &[ProcessKey]) -> Result<Text, Text> {
    let number = match signal {
        Signal::Term => kernel::Signal::TERM,
        Signal::Int => kernel::Signal::INT,
        Signal::Kill => kernel::Signal::KILL,
        Signal::Hup => kernel::Signal::HUP,
        Signal::Stop => kernel::Signal::STOP,
        Signal::Cont => kernel::Signal::CONT,
        Signal::Usr1 => kernel::Signal::USR1,
        Signal::Usr2 => kernel::Signal::USR2,
    };
    let send = |process: ProcessKey| -> Result<()> {
        let pid =
            i32::try_from(process.pid).ok().and_then(Pid::from_raw).context("it is no pid")?;
        // The descriptor first: once the start time has matched, it cannot name a newcomer.
        let descriptor = kernel::pidfd_open(pid, PidfdFlags::empty());
        confirm(process)?;
        Ok(kernel::pidfd_send_signal(descriptor?, number)?)
    };
    let mut failures = processes
        .iter()
        .filter_map(|&process| Some(format!("pid {}: {}", process.pid, send(process).err()?)));
    match failures.join("; ") {
        none if none.is_empty() => Ok(format!(
            "sent {signal} to pid {}",
            processes.iter().map(|process| process.pid).join(", ")
        )
        .into()),
        failures => Err(format!("{signal} was not sent to {failures}").into()),
    }
}

pub fn inspect(process: ProcessKey, whole_environment: bool) -> Result<Inspection> {
    let dir = confirm(process)?;
    let mut environment = dir.strings("environ", MOST_BYTES);
    if let Some(variables) = &mut environment {
        let is_secret = |entry: &str| {
            ["KEY", "TOKEN", "SECRET", "PASSWORD"]
                .iter()
                .any(|word| entry.split('=').next().is_some_and(|name| name.contains(word)))
        };
        variables.retain(|entry| {
            whole_environment
                || GPU_VARIABLES.iter().any(|prefix| entry.starts_with(prefix)) && !is_secret(entry)
        });
        variables.sort();
    }
    Ok(Inspection {
        command: dir.command(MOST_BYTES),
        working_folder: dir.working_folder(),
        environment,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_signal_reaches_only_the_process_that_was_chosen() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let pid = child.id();
        let start = ProcDir::local(pid).stat().unwrap().starttime;
        let send = |which, start_ticks| signal(which, &[ProcessKey { pid, start_ticks }]);
        assert!(send(Signal::Kill, Some(start + 1)).unwrap_err().ends_with("it has ended"));
        assert!(send(Signal::Kill, None).unwrap_err().ends_with("not visible from here"));
        assert!(send(Signal::Term, Some(start)).is_ok());
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}
