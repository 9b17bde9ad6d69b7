//! The things that a program can be given: whole GPUs, and parts of them.

use std::fmt;

use itertools::Itertools;

use super::{Claim, Entry, Gpu, GpuId, Metric, Part, Process, Runtime, Standing};

#[derive(Clone, Copy, Debug)]
pub struct Device<'a> {
    pub gpu: &'a Gpu,
    pub part: Option<&'a Part>,
}

impl<'a> Device<'a> {
    pub fn whole(gpu: &'a Gpu) -> Self {
        Self { gpu, part: None }
    }

    /// The GPU, then each of its parts.
    pub fn family(gpu: &'a Gpu) -> impl Iterator<Item = Self> {
        let parts = gpu.parts().iter().map(move |part| Self { gpu, part: Some(part) });
        std::iter::once(Self::whole(gpu)).chain(parts)
    }

    /// What programs can use of this: a divided GPU is reached only through its parts.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        Self::family(self.gpu).filter(move |part| match self.part {
            Some(_) => *part == self,
            None => part.part.is_some() == self.gpu.is_divided(),
        })
    }

    pub fn id(self) -> &'a GpuId {
        self.part.map_or(&self.gpu.id, |part| &part.id)
    }

    pub fn entry(self) -> Entry {
        Entry { id: self.id().clone(), pci: self.gpu.pci.filter(|_| self.part.is_none()) }
    }

    /// Whether a saved entry names this device or the GPU that it is part of.
    pub fn is_named_by(self, entry: &Entry) -> bool {
        entry.is(&self.entry()) || entry.is(&Self::whole(self.gpu).entry())
    }

    pub fn runs_on(self, runtime: Runtime) -> bool {
        self.gpu.runtime() == Some(runtime)
    }

    pub fn standing(self) -> Standing {
        self.part.map_or(self.gpu.selection, |part| part.selection)
    }

    /// A claim on a GPU covers its parts, and one on a part means that the whole is not to be had.
    pub fn claim(self) -> Option<&'a Claim> {
        let on_part = self.parts().find_map(|device| device.part?.claim.as_ref());
        on_part.or_else(|| self.gpu.readings.claim.as_ref().ok()?.as_ref())
    }

    /// A process that the driver places on no part may be on any.
    pub fn processes(self) -> impl Iterator<Item = &'a Process> {
        let is_own = move |process: &&Process| {
            self.part.zip(process.part_index).is_none_or(|(part, index)| part.index == index)
        };
        self.gpu.processes.iter().filter(is_own)
    }

    pub fn job_processes(self) -> impl Iterator<Item = &'a Process> {
        self.processes().filter(move |process| self.gpu.is_job(process))
    }

    /// The N of `/dev/dri/renderDN`.
    pub fn render_node(self) -> Option<u32> {
        self.part.map_or(self.gpu.render_node, |part| part.render_node)
    }

    /// Such as `MIG-GPU-…/1/0`, which is how drivers before R470 named an instance.
    pub fn mig_path(self) -> Option<String> {
        let instance = self.part?.instance?;
        Some(format!("MIG-{}/{}/{}", self.gpu.id, instance.gpu, instance.compute))
    }

    pub fn total_memory(self) -> Option<u64> {
        self.part
            .map_or(self.gpu.readings.whole(Metric::MemoryTotal), |part| part.memory_total_bytes)
    }

    pub fn available_memory(self) -> Option<u64> {
        match self.part {
            Some(part) => part.memory_total_bytes?.checked_sub(part.memory_used_bytes?),
            None => self.gpu.readings.whole(Metric::MemoryFree),
        }
    }
}

impl PartialEq for Device<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

/// `1` for a GPU, `1:0` for its first part.
impl fmt::Display for Device<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            Some(part) => write!(f, "{}:{}", self.gpu.index, part.index),
            None => write!(f, "{}", self.gpu.index),
        }
    }
}

/// Every device that a program could use, in index order.
pub fn all(gpus: &[Gpu]) -> impl Iterator<Item = Device<'_>> {
    gpus.iter().flat_map(|gpu| Device::whole(gpu).parts())
}

/// Lists devices as a user would type them: `0-3,6`.
pub fn list(devices: &[Device<'_>]) -> String {
    if devices.iter().any(|device| device.part.is_some()) {
        return devices.iter().join(",");
    }
    ranges(&devices.iter().map(|device| device.gpu.index).collect_vec())
}

/// Lists numbers in their order, with runs of three or more as ranges.
pub fn ranges(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    runs.map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        short => short.iter().join(","),
    })
    .join(",")
}
