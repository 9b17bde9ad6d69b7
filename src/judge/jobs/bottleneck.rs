//! What limits the work on one GPU.

use Bottleneck::*;
use itertools::Itertools;

use super::trace::{self, Trace};
use crate::model::units::{MIB, size, span};
use crate::model::{Bottleneck, Family, Gpu, Metric, Missing, Process, Throttle};

/// Below this load, more is lost between kernels than could be won inside them.
const RESTING_LOAD: f64 = 75.0;
/// Of a core. The rest of it goes on system calls that block briefly.
const SATURATED_CPU: f64 = 80.0;
/// Of the time in which kernels run, for the multiprocessors to count as full.
const FULL_CHIP: f64 = 0.5;
/// 90% is about the most that a memory bus gives.
const FULL_BUS: f64 = 70.0;
/// A PCIe link alone can keep the bus no busier than this.
const QUIET_BUS: f64 = 10.0;
/// How many times busier than the arithmetic the bus must be to be clearly so.
const CLEARLY_BUSIER: f64 = 1.4;
/// Of the link. Copies from pageable memory reach a fifth of it, and from pinned memory most.
const FULL_LINK: f64 = 0.5;
const COPYING_LINK: f64 = 0.08;
/// Of the power limit, which only a chip that is full of arithmetic or of traffic reaches.
const FULL_POWER: f64 = 0.8;
const READING_FROM_DISK: f64 = 5.0 * MIB as f64;

const UNITS: [(Metric, &str); 5] = [
    (Metric::IntegerActivity, "integer units"),
    (Metric::Fp16Activity, "FP16 units"),
    (Metric::Fp64Activity, "FP64 units"),
    (Metric::Fp32Activity, "FP32 units"),
    (Metric::TensorActivity, "tensor cores"),
];

#[derive(Clone, Debug)]
pub struct Explanation {
    pub bottleneck: Bottleneck,
    pub evidence: String,
    pub advice: String,
}

fn found(
    bottleneck: Bottleneck,
    evidence: impl Into<String>,
    advice: impl Into<String>,
) -> Explanation {
    Explanation { bottleneck, evidence: evidence.into(), advice: advice.into() }
}

pub fn of(gpu: &Gpu, trace: &Trace) -> Explanation {
    if gpu.is_divided() {
        let advice = "profile it with Nsight Systems or rocprof";
        return found(Unknown, "the driver gives no counters for a part of a card", advice);
    }
    let Some(load) = trace.mean_load() else {
        return found(
            Unknown,
            "the driver gives no load for this GPU",
            "`gputop doctor` may say why",
        );
    };
    if !trace.is_long_enough() {
        return too_brief();
    }
    let is_shared = trace.is_shared(gpu);
    if !trace.has_worked() && (is_shared || !is_host_busy(trace)) {
        return idle(gpu, trace);
    }
    if is_shared {
        return shared(trace, load);
    }
    let seen = Evidence { gpu, trace, load };
    let by_load = || if load < RESTING_LOAD { seen.resting() } else { seen.working() };
    seen.stuck().or_else(|| seen.transfer()).unwrap_or_else(by_load)
}

fn too_brief() -> Explanation {
    found(Unknown, "it has not been watched for long enough", "`gputop why` watches for 5 s")
}

fn idle(gpu: &Gpu, trace: &Trace) -> Explanation {
    let age = gpu.job_processes().filter_map(|process| process.age_seconds).max();
    let evidence = format!("no work for {}", trace.load.idle_time(trace.now(), age));
    found(Idle, evidence, "end it if it has finished, so that others can have the memory")
}

fn shared(trace: &Trace, load: f64) -> Explanation {
    let who = match trace.jobs.len() {
        1 => "jobs that cannot be seen from here".to_owned(),
        count => format!("{count} jobs"),
    };
    let evidence =
        format!("load {load:.0}%, but {who} share the GPU, and its counters cannot be split");
    found(Unknown, evidence, "give it a GPU of its own: gputop run -n 1")
}

/// Of the middle one, since a busy logger beside waiting loaders is no bottleneck.
fn worker_cpu(family: &Family) -> Option<f64> {
    let sorted = family.workers_cpu_percent.iter().sorted().collect_vec();
    Some(sorted.get(sorted.len() / 2).map_or(0.0, |&&percent| percent.into()))
}

fn is_host_busy(trace: &Trace) -> bool {
    let loads = [trace.cpu_percent(), trace.mean_of_family(worker_cpu)];
    loads.into_iter().any(|percent| percent >= Some(SATURATED_CPU))
}

/// A GPU that has one job, which has been at work.
struct Evidence<'a> {
    gpu: &'a Gpu,
    trace: &'a Trace,
    load: f64,
}

impl Evidence<'_> {
    /// Such as `load 100%, SM activity 96%`.
    fn figures(&self) -> String {
        let active = self.trace.mean(Metric::SmActivity);
        let active = active.map(|percent| format!(", SM activity {}", percent_text(percent)));
        format!("load {:.0}%{}", self.load, active.unwrap_or_default())
    }

    fn stuck(&self) -> Option<Explanation> {
        let spun_ms = self.trace.spinning_ms()?;
        if spun_ms < self.trace.lasting_ms() {
            return (spun_ms * 2 > self.trace.watched_ms()).then(too_brief);
        }
        let evidence = format!(
            "for at least {}, a kernel has run without computing or moving data: {}, \
             no floating point, memory bus 0%, links quiet",
            span(spun_ms as u64 / 1000),
            self.figures()
        );
        Some(found(Stuck, evidence, advice_for_a_hang(trace::residents(self.gpu).next()?)))
    }

    fn transfer(&self) -> Option<Explanation> {
        let rate = |metric| self.trace.mean(metric);
        let (inwards, outwards) = (rate(Metric::PcieReceived)?, rate(Metric::PcieSent)?);
        let rate = inwards.max(outwards);
        let share = rate / self.gpu.readings.pcie_capacity(Metric::PcieWidth)?;
        // Copies beside a full chip cost nothing.
        let is_hidden = match self.trace.fill() {
            Some(fill) => fill > 0.85 && self.load >= RESTING_LOAD,
            None => self.power_share() >= Some(FULL_POWER),
        };
        // Load counts copies, so load with the multiprocessors at rest is copying.
        let is_chip_at_rest = match self.trace.fill() {
            Some(fill) => fill < FULL_CHIP / 2.0,
            None => self.trace.mean(Metric::MemoryActivity).is_some_and(|bus| bus < QUIET_BUS),
        };
        let is_copying =
            share >= COPYING_LINK && self.load >= RESTING_LOAD / 2.0 && is_chip_at_rest;
        let is_full = share >= FULL_LINK && !is_hidden;
        let direction = if inwards >= outwards { "to" } else { "from" };
        let evidence = format!(
            "{}/s goes {direction} the GPU, {:.0}% of its PCIe link; {}",
            size(rate as u64),
            100.0 * share,
            self.figures()
        );
        let advice = match is_full {
            true => "keep the data on the GPU, or send less of it: a smaller type, fewer copies",
            false => "copy from pinned memory (pin_memory=True, non_blocking=True), or copy less",
        };
        (is_full || is_copying).then(|| found(Transfer, evidence, advice))
    }

    fn resting(&self) -> Explanation {
        let figures = self.figures();
        let (Some(own), Some(worker)) =
            (self.trace.cpu_percent(), self.trace.mean_of_family(worker_cpu))
        else {
            if trace::residents(self.gpu).any(|process| process.start_ticks.is_some()) {
                let evidence = format!("{figures}; its workers' CPU use has not been measured");
                return found(
                    Unknown,
                    evidence,
                    "watch for longer, with gputop 0.2 or later there",
                );
            }
            let evidence = format!("{figures}; its CPU use cannot be seen from here");
            return found(Unknown, evidence, "run gputop where the job's processes are visible");
        };
        let count = |family: &Family| Some(family.workers_cpu_percent.len() as f64);
        let workers = match self.trace.mean_of_family(count).unwrap_or(0.0).round() {
            0.0 => String::new(),
            1.0 => format!(", and its worker at {worker:.0}%"),
            count => format!(", and its {count} workers at {worker:.0}% each"),
        };
        let evidence = format!("{figures}; the process is at {own:.0}% CPU{workers}");
        // A process also spins while it waits for the GPU, so only its time beyond that tells.
        let cpu_during_rest = 100.0 * (own - self.load) / (100.0 - self.load);
        if worker >= SATURATED_CPU {
            let advice =
                "use more loader workers (num_workers), or make each sample cheaper to prepare";
            found(HostWorkers, evidence, advice)
        } else if own >= SATURATED_CPU + self.load / 10.0 || cpu_during_rest >= SATURATED_CPU * 0.8
        {
            found(HostThread, evidence, self.advice_for_a_thread())
        } else {
            self.waiting(&evidence, !workers.is_empty())
        }
    }

    fn advice_for_a_thread(&self) -> &'static str {
        match self.trace.fill().filter(|_| self.trace.has_worked()) {
            Some(fill) if fill < FULL_CHIP => {
                "its kernels are small: use a larger batch, or CUDA graphs (torch.compile)"
            }
            Some(_) => "move the work between steps into loader workers, or onto the GPU",
            None => "use a larger batch or CUDA graphs, and move work between steps into workers",
        }
    }

    fn waiting(&self, evidence: &str, has_workers: bool) -> Explanation {
        let rate = |family: &Family| family.disk_read_bytes_per_second.map(|bytes| bytes as f64);
        let reading = self.trace.mean_of_family(rate).filter(|&bytes| bytes >= READING_FROM_DISK);
        let blocked = self.trace.mean_of_family(|family| Some(family.waits_for_storage.into()));
        let for_storage = "put the data on faster storage, or read it with more workers";
        let (cause, advice) = match reading {
            Some(bytes) => (format!("; it reads {}/s from disk", size(bytes as u64)), for_storage),
            None if blocked >= Some(0.5) => ("; storage keeps it waiting".into(), for_storage),
            None if has_workers => (
                String::new(),
                "its workers wait, as on a network: use more of them, or bring the data nearer",
            ),
            None => (
                String::new(),
                "look for a wait on the network, or a sleep; a server may just be short of requests",
            ),
        };
        found(Waiting, format!("{evidence}{cause}"), advice)
    }

    fn working(&self) -> Explanation {
        // Without these, work outside the tensor cores would look like no arithmetic at all.
        let units = [Metric::Fp32Activity, Metric::IntegerActivity];
        let fill =
            self.trace.fill().filter(|_| units.iter().all(|&unit| self.trace.mean(unit).is_some()));
        let (Some(fill), Some(bus)) = (fill, self.trace.mean(Metric::MemoryActivity)) else {
            let is_awaited = self.gpu.readings[Metric::SmActivity] == Err(Missing::Pending);
            return if is_awaited { too_brief() } else { self.working_without_counters() };
        };
        let units =
            UNITS.iter().filter_map(|&(metric, name)| Some((self.trace.mean(metric)?, name)));
        let (arithmetic, unit) = units.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, "units"));
        let (shown_arithmetic, shown_bus) = (percent_text(arithmetic), percent_text(bus));
        let evidence =
            format!("{}, {unit} {shown_arithmetic}, memory bus {shown_bus}", self.figures());
        let is_bus_busier =
            bus > CLEARLY_BUSIER * arithmetic || bus >= FULL_BUS.max(arithmetic + 10.0);
        if fill < FULL_CHIP && bus < FULL_BUS {
            let advice =
                "give each kernel more work: a larger batch, more blocks, or several streams";
            found(Underfilled, evidence, advice)
        } else if is_bus_busier {
            found(Memory, evidence, ADVICE_FOR_MEMORY)
        } else if unit == "FP32 units" {
            found(
                Compute,
                evidence,
                "if it multiplies matrices, use mixed precision (BF16) or TF32",
            )
        } else {
            found(Compute, evidence, ADVICE_FOR_COMPUTE)
        }
    }

    fn power_share(&self) -> Option<f64> {
        self.trace.mean_of(|readings| readings.share(Metric::Power, Metric::PowerLimit))
    }

    /// Before Hopper, and on GeForce, AMD and Intel cards. These never tell a hang from work in
    /// registers.
    fn working_without_counters(&self) -> Explanation {
        let (bus, power) = (self.trace.mean(Metric::MemoryActivity), self.power_share());
        let figures = [
            Some(self.figures()),
            bus.map(|percent| format!("memory bus {percent:.0}%")),
            power.map(|share| format!("power at {:.0}% of the limit", 100.0 * share)),
        ];
        let evidence = figures.into_iter().flatten().join(", ");
        let is_flat_out =
            power >= Some(FULL_POWER) || self.trace.throttled(Throttle::PowerCap) > 0.5;
        match bus {
            Some(FULL_BUS..) => found(Memory, evidence, ADVICE_FOR_MEMORY),
            Some(_) if is_flat_out => found(Compute, evidence, ADVICE_FOR_COMPUTE),
            _ => found(
                Unknown,
                format!("{evidence}; there are no counters of its arithmetic units"),
                "small kernels, copies and a hang look alike here: check that its steps advance",
            ),
        }
    }
}

const ADVICE_FOR_COMPUTE: &str =
    "it uses the GPU well; only less work or lower precision is faster";
const ADVICE_FOR_MEMORY: &str =
    "move fewer bytes for each result: a larger batch, lower precision, or fused kernels";

pub fn advice_for_a_hang(process: &Process) -> String {
    format!("see where {} waits: py-spy dump --pid {}", process.role_in_job(), process.pid)
}

/// A small figure keeps a decimal, so that a little work does not read as none.
fn percent_text(percent: f64) -> String {
    if (0.05..9.95).contains(&percent) {
        format!("{percent:.1}%")
    } else {
        format!("{percent:.0}%")
    }
}
