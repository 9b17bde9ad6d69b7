//! A machine for the stand-in drivers to play. The tests write it and the stand-in reads it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Names the file, which is read again whenever it is replaced.
pub const VARIABLE: &str = "STANDIN_SCENARIO";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// Each call takes as long as it does on an H100 when it is made once a second.
    pub costs: bool,
    /// In place of a recent version.
    pub driver: Option<String>,
    /// Gets the name and GPU of each call.
    pub log: Option<PathBuf>,
    pub nvml_fault: Option<Fault>,
    pub opencl_fault: Option<Fault>,
    /// What `cuInit` gives.
    pub cuda_error: Option<i32>,
    /// OpenCL kernels really run, on PoCL.
    pub kernels: bool,
    /// With those kernels, the GPUs have numbered multiprocessors and tensor cores.
    pub chip: Option<Chip>,
    /// A copy from the first of these GPUs to the second flips a bit.
    pub corrupt_link: Option<(usize, usize)>,
    /// Process records have the extra field of early R535 drivers.
    pub long_records: bool,
    /// Every process list has outgrown the first buffer that is offered for it.
    pub growing_lists: bool,
    /// Every process list has pids that no earlier one had.
    pub churn: bool,
    #[serde(rename = "gpu")]
    pub gpus: Vec<Gpu>,
}

/// It has three multiprocessors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Chip {
    /// The last gets no work.
    pub is_one_idle: bool,
    /// Multiprocessor 1 has a stuck bit in this number format.
    pub wrong_in: Option<String>,
    /// The driver's compiler does not know this number format.
    pub cannot_build: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// Until the scenario changes.
    Hang,
    Crash,
    /// An NVML return code.
    Error(u32),
}

/// The defaults are an idle H100.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub copies: usize,
    /// Who it is, which stays when the GPUs before it are removed. By default, its first index.
    pub card: Option<usize>,
    pub name: String,
    pub capability: (i32, i32),
    /// CUDA counts the GPU with the most cores first.
    pub cores: u32,
    pub total_mib: u64,
    pub reserved_mib: u64,
    /// Used by no listed process.
    pub unlisted_mib: u64,
    /// Utilisation in steps of 200 ms, over and over.
    pub load: Vec<u32>,
    /// GPM's readings at full load, by the number of each, in place of a training job's.
    pub activity: BTreeMap<String, f64>,
    /// In place of the highest.
    pub clock_mhz: Option<u32>,
    /// In place of a draw that follows the load.
    pub watts: Option<u32>,
    pub limit_watts: u32,
    /// Where the limit has been lowered.
    pub default_limit_watts: Option<u32>,
    pub fan: Option<u32>,
    pub generation: u32,
    pub lanes: u32,
    pub display_attached: bool,
    pub display_active: bool,
    pub watchdog: bool,
    pub compute_mode: u32,
    pub throttle_bits: u64,
    pub uncorrected_errors: u64,
    pub corrected_errors: u64,
    /// In place of one that follows the load.
    pub celsius: Option<u32>,
    /// Values of `nvmlDeviceGetFieldValues`, by the number of the field.
    pub fields: BTreeMap<String, u32>,
    /// Its meters succeed and give 0, as a Jetson's do.
    pub answers_zeros: bool,
    /// Its Xids name this other GPU.
    pub xids_name: Option<usize>,
    /// Each is raised once.
    pub xids: Vec<u64>,
    pub switch_links: u32,
    /// NVLinks that it has beside those that are up.
    pub links_down: u32,
    pub pcie_replays: u32,
    /// The state and status of its place in the NVLink fabric.
    pub fabric: (u8, u32),
    /// The fabric's health mask. Without one, the driver has only the first version of its call.
    pub fabric_health: Option<u32>,
    /// Replays, recoveries and CRC errors of each link, as chips before Hopper give them.
    pub link_counters: Option<[u64; 3]>,
    /// Those of `sram`, `channel`, `tpc` and `unrepairable` that the driver reports.
    pub defects: Vec<String>,
    /// It reaches a Grace processor over NVLink-C2C.
    pub c2c: bool,
    pub vbios: String,
    /// The GPU at the far end of each direct NVLink.
    pub links: Vec<usize>,
    pub sli_bridge: bool,
    pub board: Option<u32>,
    /// The profile of each MIG instance, such as `3g.40gb`. Those such as `1c.3g.40gb` are the
    /// compute instances of one GPU instance.
    pub mig: Vec<String>,
    pub fault: Option<Fault>,
    /// Faults of single calls, by name.
    pub faults: BTreeMap<String, Fault>,
    pub processes: Vec<Process>,
}

impl Default for Gpu {
    fn default() -> Self {
        Self {
            copies: 1,
            card: None,
            generation: 5,
            corrected_errors: 0,
            celsius: None,
            fields: [("230".into(), 0)].into(),
            answers_zeros: false,
            xids_name: None,
            name: "NVIDIA H100 80GB HBM3".into(),
            capability: (9, 0),
            cores: 16896,
            total_mib: 81559,
            reserved_mib: 480,
            unlisted_mib: 0,
            load: vec![0],
            activity: BTreeMap::new(),
            clock_mhz: None,
            watts: None,
            limit_watts: 700,
            default_limit_watts: None,
            fan: None,
            lanes: 16,
            display_attached: true,
            display_active: false,
            watchdog: false,
            compute_mode: 0,
            throttle_bits: 0,
            uncorrected_errors: 0,
            xids: Vec::new(),
            switch_links: 0,
            links_down: 0,
            pcie_replays: 1,
            fabric: (0, 0),
            fabric_health: None,
            link_counters: None,
            defects: Vec::new(),
            c2c: false,
            vbios: "96.00.99.00.0D".into(),
            links: Vec::new(),
            sli_bridge: false,
            board: None,
            mig: Vec::new(),
            fault: None,
            faults: BTreeMap::new(),
            processes: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    pub pid: u32,
    /// As many again, with the pids that follow.
    pub followers: u32,
    /// The lists that it is in: any of `C`, `G` and `M`.
    pub role: String,
    /// Left out, it is NVML's marker for "not available".
    pub mib: Option<u64>,
    pub load: u32,
    /// The pid in load samples, where a driver uses another namespace's.
    pub sampled_as: Option<u32>,
    pub mig: Option<u32>,
}

impl Scenario {
    /// With an entry for each copy of a GPU.
    pub fn parse(text: &str) -> Self {
        let scenario: Self = toml::from_str(text).expect("a valid scenario");
        let copies = |gpu: &Gpu| vec![Gpu { copies: 1, ..gpu.clone() }; gpu.copies];
        let gpus = scenario.gpus.iter().flat_map(copies).enumerate();
        let gpus = gpus.map(|(index, gpu)| Gpu { card: gpu.card.or(Some(index)), ..gpu }).collect();
        Self { gpus, ..scenario }
    }
}

/// Card `n` is on bus `n + 1`, and every byte of its UUID is `0xa0 + n`.
pub fn uuid(card: usize) -> String {
    let byte = format!("{:02x}", 0xa0 + card);
    format!("GPU-{}", [4, 2, 2, 2, 6].map(|bytes| byte.repeat(bytes)).join("-"))
}
