//! Polls whichever NVIDIA GPU has one index.

use std::cell::{Cell, LazyCell};
use std::time::Instant;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::activity::{Activity, Backlog};
use super::link_states::LinkStates;
use super::meters::{self, Memory};
use super::process_loads::ProcessLoads;
use super::processes::{List, ListCache};
use super::raw::Buffers;
use super::xids::Listener;
use super::{Library, inspection, missing, parts};
use crate::model::{
    Fact, Gpu, GpuId, GpuState, MemoryKind, Metric, Missing, Pace, ProcessGap, Reading,
    RecoveryAction, Vendor,
};
use crate::protocol::Demand;
use crate::source::pci;
use crate::source::power::{IdleTimer, PowerState};
use crate::source::schedule::{Agenda, Every, SLOW_PERIOD};
use crate::source::sysfs::Dir;

/// The compute capabilities of Jetson's chips and of GB10, which use the host's memory.
const SYSTEMS_ON_CHIP: [(u32, u32); 7] =
    [(5, 3), (6, 2), (7, 2), (8, 7), (10, 1), (11, 0), (12, 1)];

/// The row of a GPU that has given no UUID or PCI address.
pub fn placeholder(index: u32) -> Gpu {
    Gpu {
        index,
        id: GpuId::new(format!("nvidia-{index}")),
        vendor: Vendor::Nvidia,
        name: "NVIDIA GPU".into(),
        driver: "nvidia".into(),
        processes_gap: Some(ProcessGap::Unavailable(Missing::Pending)),
        ..Gpu::default()
    }
}

pub struct Poller<'nvml> {
    library: &'nvml Library,
    root: Dir,
    gpu: Gpu,
    open: Option<Open<'nvml>>,
    /// Its sysfs folder, if it is allowed to suspend.
    sleeper: Option<Dir>,
    idle_timer: IdleTimer,
}

/// All that is dropped when the GPU is lost, and built anew when it comes back.
struct Open<'nvml> {
    device: Device<'nvml>,
    /// The library answers 0 for what it cannot read, as Jetson's does.
    zero_means_unknown: bool,
    slow: Every,
    buffers: Buffers,
    processes: ListCache,
    process_loads: ProcessLoads,
    activity: Activity<'nvml>,
    backlog: Backlog,
    xids: Option<Listener<'nvml>>,
    /// One that fails is tried again.
    registrations: Every,
}

impl<'nvml> Poller<'nvml> {
    pub fn new(library: &'nvml Library, index: u32, root: Dir) -> Self {
        let gpu = placeholder(index);
        Self { library, root, gpu, open: None, sleeper: None, idle_timer: IdleTimer::default() }
    }

    /// `None` for a GPU that this process may not open; CUDA does not count those either.
    pub fn poll(&mut self, demand: Demand) -> Option<Gpu> {
        let power = self.sleeper.as_ref().map_or(PowerState::AlwaysOn, PowerState::of);
        if !demand.may_wake && !self.idle_timer.allows_poll(power, Instant::now()) {
            self.gpu.fall_asleep();
            return Some(self.gpu.clone());
        }
        match self.read(demand) {
            Ok(()) => self.idle_timer.observe(&self.gpu, Instant::now()),
            Err(NvmlError::NoPermission) => return None,
            Err(error) => {
                self.open = None;
                self.gpu.forget(GpuState::Lost, Missing::Failed);
                if matches!(error, NvmlError::ResetRequired) {
                    self.gpu.readings.recovery_action = Ok(RecoveryAction::Reset);
                }
            }
        }
        let samples = std::mem::take(&mut self.gpu.samples);
        Some(Gpu { samples, ..self.gpu.clone() })
    }

    fn read(&mut self, demand: Demand) -> Result<(), NvmlError> {
        // First, because the error that loses a GPU is the one most worth hearing.
        self.drain_xids();
        // The driver may have given this index to another GPU since the last poll.
        let device = self.library.nvml.device_by_index(self.gpu.index)?;
        let uuid = device.uuid().ok().map(GpuId::new);
        let is_same = uuid.as_ref().is_none_or(|uuid| *uuid == self.gpu.id);
        let open = match self.open.take().filter(|_| is_same) {
            Some(open) => open,
            None => self.identify(device, uuid),
        };
        let open = self.open.insert(open);
        let is_new_listener = demand.needs.has(Fact::Xids)
            && open.xids.is_none()
            && open.registrations.is_due(SLOW_PERIOD);
        if is_new_listener {
            open.xids = Listener::new(&open.device);
        }
        open.read(&mut self.gpu, demand)?;
        if is_new_listener {
            self.drain_xids();
        }
        Ok(())
    }

    fn drain_xids(&self) {
        if let Some(Open { xids: Some(listener), device, .. }) = &self.open {
            listener.drain(device, &self.library.xids);
        }
    }

    /// What the GPU does not say now is kept from before, unless it is another GPU.
    fn identify(&mut self, device: Device<'nvml>, uuid: Option<GpuId>) -> Open<'nvml> {
        let gpu = &mut self.gpu;
        if let Some(id) = uuid.filter(|uuid| *uuid != gpu.id) {
            *gpu = Gpu { id, ..placeholder(gpu.index) };
        }
        gpu.pci = device.pci_info().ok().and_then(|info| info.bus_id.parse().ok()).or(gpu.pci);
        if let Some(address) = gpu.pci
            && !gpu.id.is_uuid()
        {
            gpu.id = address.into();
        }
        if let Ok(name) = device.name() {
            gpu.name = name.into();
        }
        let capability = device.cuda_compute_capability().ok();
        gpu.compute_capability =
            capability.map(|version| (version.major as u32, version.minor as u32));

        let sysfs = gpu.pci.map(|address| pci::device_dir(&self.root, address));
        gpu.readings = Default::default();
        gpu.readings.set(
            Metric::NumaNode,
            sysfs.as_ref().map_or(Err(Missing::Unsupported), pci::numa_node),
        );
        self.sleeper = sysfs.filter(PowerState::may_sleep);
        self.library.xids.introduce(&device, &gpu.id);
        Open {
            zero_means_unknown: meters::answers_zeros(&device),
            device,
            slow: Every::default(),
            buffers: Buffers::default(),
            processes: ListCache::default(),
            process_loads: ProcessLoads::default(),
            activity: Activity::default(),
            backlog: Backlog::default(),
            xids: None,
            registrations: Every::default(),
        }
    }
}

impl Open<'_> {
    /// Errs only when the GPU is lost.
    fn read(&mut self, gpu: &mut Gpu, mut demand: Demand) -> Result<(), NvmlError> {
        let memory = self.memory()?;
        let agenda = Agenda::new(demand.needs, &mut self.slow);
        gpu.state = GpuState::Ok;
        if agenda.is_slow_turn {
            gpu.mig = parts::mig_is_on(&self.device, gpu.mig.is_some()).then(Vec::new);
        }
        self.read_processes(gpu, demand, memory.ok().map(|memory| memory.used));
        let has_job = gpu.has_job();
        if has_job {
            demand.needs = demand.needs.with_a_job();
        }
        self.read_meters(gpu, Agenda { needs: demand.needs, ..agenda });
        set_memory(gpu, memory);
        if gpu.mig.is_none() {
            self.process_loads.fill(gpu, &self.device, &mut self.buffers, demand);
        }
        self.activity.refresh(&mut gpu.readings, &self.device, demand);
        gpu.samples = self.backlog.fetch(&self.device, &mut self.buffers, demand.needs, has_job);
        if demand.needs.has(Fact::Means) {
            super::activity::take_means(gpu, demand.interval);
        }
        let inspect = || Box::new(inspection::read(&self.device));
        gpu.inspection = demand
            .needs
            .has(Fact::Inspection)
            .then(|| gpu.inspection.take().unwrap_or_else(inspect));
        if self.zero_means_unknown {
            doubt_zeros(gpu);
        }
        Ok(())
    }

    /// Read in every poll, as the sign that the GPU is still there.
    fn memory(&self) -> Result<Reading<Memory>, NvmlError> {
        match meters::memory(&self.device) {
            Ok(memory) => Ok(Ok(memory)),
            Err(
                gone @ (NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::DriverNotLoaded),
            ) => Err(gone),
            Err(error) => {
                // Older drivers give a vague error for every call about a GPU that is gone.
                let load = self.device.utilization_rates().map_err(|error| missing(&error));
                let is_gone =
                    missing(&error) == Missing::Failed && load.err() == Some(Missing::Failed);
                if is_gone { Err(error) } else { Ok(Err(missing(&error))) }
            }
        }
    }

    fn read_meters(&self, gpu: &mut Gpu, agenda: Agenda) {
        let (device, readings) = (&self.device, &mut gpu.readings);
        // Any call may be the one through which the driver asks for a reset.
        let wants_reset = Cell::new(false);
        let explain = |error: NvmlError| {
            wants_reset.update(|wanted| wanted || matches!(error, NvmlError::ResetRequired));
            missing(&error)
        };
        // A GPU lists no link under MIG or before its fabric starts, so that answer is not final.
        for metric in Metric::SwitchLinksUp | Metric::SwitchLinksDown {
            if agenda.is_slow_turn && !readings.is_offered(metric) {
                readings.set(metric, Err(Missing::Pending));
            }
        }
        let links = LazyCell::new(|| LinkStates::read(device).map_err(explain));
        agenda.refresh_metrics(readings, |metric| match metric {
            Metric::SwitchLinksUp | Metric::SwitchLinksDown => {
                Some(links.as_ref().map(|links| links.count(metric)).map_err(|&reason| reason))
            }
            _ => Some(meters::read(device, metric)?.map_err(explain)),
        });
        agenda.refresh(Fact::Throttle, Pace::Live, &mut readings.throttle, || {
            Some(meters::throttle(device).map_err(explain))
        });
        agenda.refresh(Fact::ComputeMode, Pace::Slow, &mut readings.compute_mode, || {
            Some(meters::compute_mode(device).map_err(explain))
        });
        agenda.refresh(Fact::RecoveryAction, Pace::Slow, &mut readings.recovery_action, || {
            Some(meters::recovery_action(device).map_err(explain))
        });
        if wants_reset.get() {
            readings.recovery_action = Ok(RecoveryAction::Reset);
        }
    }

    fn read_processes(&mut self, gpu: &mut Gpu, demand: Demand, used_bytes: Option<u64>) {
        let instances = gpu.mig.as_ref().map(|_| parts::instances(&self.device));
        gpu.mig = instances
            .as_ref()
            .map(|instances| instances.iter().map(|(part, _)| part.clone()).collect());
        if !demand.needs.has(Fact::Processes) {
            return gpu.forget_processes(Missing::Pending);
        }
        let has_own_memory = instances.is_none() && !gpu.is_integrated();
        let used_bytes = if has_own_memory { used_bytes } else { None };
        let read = || List::read(&self.device, &mut self.buffers);
        let mut list = self.processes.get(used_bytes, Instant::now(), read);
        if let Some(instances) = &instances {
            list = parts::processes(instances, &list, &mut self.buffers);
        }
        gpu.processes = list.records.into_iter().map(|record| record.process).collect();
        gpu.processes_gap = list.gap;
    }
}

fn set_memory(gpu: &mut Gpu, memory: Reading<Memory>) {
    let is_on_chip =
        gpu.compute_capability.is_some_and(|version| SYSTEMS_ON_CHIP.contains(&version));
    gpu.memory_kind = match memory {
        _ if is_on_chip => MemoryKind::Shared,
        Ok(memory) => memory.kind,
        Err(Missing::Unsupported) => MemoryKind::Shared,
        Err(_) => gpu.memory_kind,
    };
    for (metric, bytes) in [
        (Metric::MemoryTotal, memory.map(|memory| memory.total)),
        (Metric::MemoryUsed, memory.map(|memory| memory.used)),
        (Metric::MemoryFree, memory.map(|memory| memory.free)),
        (Metric::MemoryReserved, memory.and_then(|memory| memory.reserved)),
    ] {
        gpu.readings.set(metric, bytes.map(|bytes| bytes as f64));
    }
}

fn doubt_zeros(gpu: &mut Gpu) {
    for &metric in Metric::ALL {
        if matches!(gpu.readings[metric], Ok(0.0) | Err(Missing::Failed)) {
            gpu.readings.set(metric, Err(Missing::Unsupported));
        }
    }
    gpu.samples = Default::default();
}
