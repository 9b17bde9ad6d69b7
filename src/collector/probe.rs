//! Asks OpenCL and CUDA about their devices, in short-lived children, and caches the answers.
//!
//! Each OpenCL driver gets a child of its own, so one that crashes or hangs is named and costs
//! no other.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::round::Round;
use super::slot;
use super::worker::{Wakeup, Worker};
use crate::backoff::Backoff;
use crate::model::{
    ClDevice, ClDriver, ClFailure, ClKind, Fact, Gpu, GpuState, Metric, Runtime, Source,
    SourceName, SourceState, Text,
};
use crate::source::cuda::CudaDevice;
use crate::source::icd;
use crate::{clock, files, helper, paths};

const DEADLINE: Duration = Duration::from_secs(5);
/// Variables that change which drivers load or what they report.
const RELEVANT_VARIABLES: &[&str] = &[
    "LD_LIBRARY_PATH",
    "OCL_",
    "OPENCL_",
    "POCL_",
    "RUSTICL_",
    "GPU_MAX_",
    "GPU_SINGLE_",
    "HSA_",
    "NEO",
    "ZE_FLAT",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probe {
    pub devices: Vec<ClDevice>,
    pub drivers: Vec<ClDriver>,
    pub cuda: Vec<CudaDevice>,
    pub cuda_error: Option<i32>,
}

impl Probe {
    fn broken(&self) -> impl Iterator<Item = String> {
        self.drivers.iter().filter_map(|driver| match &driver.failure {
            Some(how @ (ClFailure::Broken(_) | ClFailure::Hung(_))) => {
                Some(format!("{} {how}", driver.library))
            }
            _ => None,
        })
    }

    fn has_failed(&self) -> bool {
        self.broken().next().is_some() || self.cuda_error.is_some()
    }

    fn source(&self) -> Source {
        let source = |state| Source::new(SourceName::Opencl, state);
        match self.broken().join("; ") {
            broken if !broken.is_empty() => source(SourceState::Failed).because(
                broken,
                "reinstall that driver, or remove its file from /etc/OpenCL/vendors",
            ),
            _ if self.devices.is_empty() => source(SourceState::Absent).because(
                "no OpenCL driver offers a device",
                "install the GPU vendor's OpenCL driver",
            ),
            _ => source(SourceState::Ok),
        }
    }
}

pub struct Prober {
    /// On a thread, since the cache is in the home folder.
    worker: Worker<(String, Scope), Probe>,
    result: Option<Probe>,
    /// The GPUs' part of the cache key for the latest probe.
    probed: Option<String>,
    backoff: Backoff,
    retry_at: Option<Instant>,
    held_back: bool,
}

impl Prober {
    pub fn new(wakeup: &Wakeup) -> Self {
        Self {
            worker: Worker::with_runtime(wakeup, async |(state, scope)| cached(state, scope).await),
            result: None,
            probed: None,
            backoff: Backoff::default(),
            retry_at: None,
            held_back: false,
        }
    }

    /// Probes again when the GPUs or their display state have changed, or a retry is due.
    pub fn start(&mut self, round: &Round, gpus: &[Gpu], driver: Option<&Text>) {
        // Listing OpenCL's devices wakes every GPU.
        self.held_back = gpus.iter().any(|gpu| gpu.state == GpuState::Asleep);
        let unsettled = round.complete_by.is_none() && !gpus.iter().all(slot::is_settled);
        let unwell = self.probed.is_some() && gpus.iter().any(|gpu| gpu.state != GpuState::Ok);
        if self.held_back || unsettled || unwell || self.worker.waited().is_some() {
            return;
        }
        let facts = |gpu: &Gpu| {
            format!(
                "{} {:?} {:?}",
                gpu.id,
                gpu.readings.flag(Metric::DisplayActive),
                gpu.rocm_ordinals
            )
        };
        let state = format!("{driver:?} {}", gpus.iter().map(facts).join(" "));
        let is_retry_due = self.retry_at.is_some_and(|time| Instant::now() >= time);
        if is_retry_due || self.probed.as_ref() != Some(&state) {
            self.retry_at = None;
            self.probed = Some(state.clone());
            let scope = Scope {
                has_nvidia: gpus.iter().any(|gpu| gpu.runtime() == Some(Runtime::Cuda)),
                only_order: !round.needs(Fact::OpenCl),
                is_fresh: round.demand.fresh_probes,
            };
            self.worker.ask((state, scope));
        }
    }

    pub async fn finish(&mut self, round: &Round) {
        if let Some(probe) = self.worker.answer(round.background_due()).await {
            // A broken driver is costly to try, so the waits are ten times the usual.
            self.retry_at =
                probe.has_failed().then(|| Instant::now() + 10 * self.backoff.next_wait());
            self.result = Some(probe);
        }
    }

    pub fn result(&self) -> Option<&Probe> {
        self.result.as_ref()
    }

    pub fn source(&self) -> Source {
        let state = if self.held_back { SourceState::Asleep } else { SourceState::Pending };
        self.result.as_ref().map_or(Source::new(SourceName::Opencl, state), Probe::source)
    }
}

#[derive(Clone, Copy)]
struct Scope {
    has_nvidia: bool,
    /// Only CUDA's device order is wanted, so other vendors' drivers stay unloaded.
    only_order: bool,
    is_fresh: bool,
}

async fn cached(state: String, scope: Scope) -> Probe {
    let key = cache_key(state);
    let name = format!(
        "{}-{}.json",
        if scope.only_order { "order" } else { "probe" },
        paths::component(&paths::host_name())
    );
    let path: Option<PathBuf> = paths::cache().ok().map(|folder| folder.join(name));
    let stored = path
        .as_ref()
        .filter(|_| !scope.is_fresh)
        .and_then(|path| serde_json::from_slice::<(String, Probe)>(&fs::read(path).ok()?).ok());
    if let Some((_, probe)) = stored.filter(|(stored_key, _)| *stored_key == key) {
        return probe;
    }
    let probe = run(scope).await;
    // A probe that missed the GPUs may have met a passing fault, or a driver not yet installed.
    let has_missed = scope.has_nvidia && probe.cuda.is_empty() && probe.devices.is_empty();
    let Some(path) = path else { return probe };
    if probe.has_failed() || has_missed {
        // An earlier answer that was good would hide this one.
        let _may_be_none = fs::remove_file(path);
    } else if let Ok(json) = serde_json::to_vec(&(&key, &probe)) {
        // Without a cache the next start is slower, and that is all.
        let _ = files::replace(&path, &json);
    }
    probe
}

/// Everything that can change a probe's answers.
fn cache_key(mut key: String) -> String {
    let boot = clock::boot_id().unwrap_or_default();
    // A suspend can leave CUDA unable to start.
    let seconds_suspended = clock::uptime().saturating_sub(clock::awake_time()).as_secs();
    let groups = rustix::process::getgroups();
    let _ = write!(key, " {} {boot} {seconds_suspended} {groups:?}", env!("CARGO_PKG_VERSION"));
    // Installing any library rewrites the linker's cache, or changes a folder on its path.
    let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let libraries = icd::registered().into_iter().map(|library| PathBuf::from(&*library));
    for path in libraries.chain(["/etc/ld.so.cache".into()]).chain(env::split_paths(&library_path))
    {
        let _ =
            write!(key, " {path:?} {:?}", path.metadata().and_then(|file| file.modified()).ok());
    }
    let is_relevant = |name: &str| RELEVANT_VARIABLES.iter().any(|prefix| name.starts_with(prefix));
    for (name, value) in
        env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_relevant)).sorted()
    {
        let _ = write!(key, " {}={}", name.display(), value.display());
    }
    key
}

async fn run(scope: Scope) -> Probe {
    let registered = icd::registered();
    let mut libraries = registered
        .iter()
        .filter(|library| !scope.only_order || icd::is_nvidia(library))
        .cloned()
        .collect_vec();
    // Containers often have NVIDIA's library but no ICD file.
    if (scope.has_nvidia || libraries.is_empty())
        && !libraries.iter().any(|library| icd::is_nvidia(library))
    {
        libraries.insert(0, icd::NVIDIA.into());
    }
    let ask_driver = |library: &Text| {
        let command = helper::command(&["probe", "opencl", "--", library]);
        tokio::spawn(ask::<Result<Vec<ClDevice>, ClFailure>>(command))
    };
    let children = libraries.iter().map(ask_driver).collect_vec();
    let mut probe = Probe::default();
    if scope.has_nvidia {
        match ask(helper::command(&["probe", "cuda"])).await {
            Ok(Ok(devices)) => probe.cuda = devices,
            Ok(Err(code)) => probe.cuda_error = Some(code),
            // NVIDIA's OpenCL fails in the same way, and is named for it.
            Err(_) => {}
        }
    }

    let mut platforms = Vec::new();
    for (library, child) in libraries.into_iter().zip(children) {
        let answer = child.await.unwrap_or(Err(ClFailure::NoPlatform)).flatten();
        probe.drivers.push(ClDriver {
            registered: registered.contains(&library),
            failure: answer.as_ref().err().cloned(),
            library,
        });
        platforms.extend(answer);
    }
    // The order in which Debian's loader, and so clinfo, lists platforms.
    let count =
        |devices: &[ClDevice], kind| devices.iter().filter(|device| device.kind == kind).count();
    platforms
        .sort_by_key(|devices| Reverse((count(devices, ClKind::Gpu), count(devices, ClKind::Cpu))));
    probe.devices = (0..)
        .zip(platforms.into_iter().flatten())
        .map(|(number, device)| ClDevice { number, ..device })
        .collect();
    probe
}

async fn ask<T: DeserializeOwned>(mut command: Command) -> Result<T, ClFailure> {
    let broken = |how: String| ClFailure::Broken(how.into());
    icd::unmask(&mut command);
    let mut child =
        command.spawn().map_err(|error| broken(format!("could not be probed: {error}")))?;
    let _keeps_it_alive = child.stdin.take();
    let output = tokio::time::timeout(DEADLINE, child.wait_with_output()).await;
    let output = output.ok().and_then(Result::ok).ok_or(ClFailure::Hung(DEADLINE.as_secs()))?;
    // Drivers print things of their own.
    let mut lines = output.stdout.rsplit(|&byte| byte == b'\n');
    lines
        .find_map(|line| serde_json::from_slice(line).ok())
        .ok_or_else(|| broken(helper::describe_end(output.status)))
}
