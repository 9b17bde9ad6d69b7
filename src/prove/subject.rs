//! The devices that a run of tests is about.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::judge::availability::Obstacle;
use crate::judge::{Occupancy, display};
use crate::model::device::Device;
use crate::model::units::{GIB, MIB};
use crate::model::{
    ClDevice, ClKind, ComputeMode, Gpu, Metric, Snapshot, SourceName, Standing, Test, Text,
};
use crate::select::plan::{self, Plan};
use crate::select::{runtime, target};

/// Why the user must agree before `test` runs on `gpu`, to follow the GPU's name.
pub fn concern(test: Test, gpu: &Gpu) -> Option<String> {
    match (Occupancy::of(Device::whole(gpu)), display::drives_display(gpu)) {
        (Occupancy::Vacant, Ok(true)) if test.is_heavy() => Some("drives a display".into()),
        (Occupancy::Vacant, _) => None,
        (occupancy, _) => Some(occupancy.to_string()),
    }
}

/// A GPU that merely seems unwell is tested, since that is what the tests are for.
fn barrier(gpu: &Gpu) -> Option<Obstacle> {
    Obstacle::of(gpu).filter(|obstacle| obstacle.stops_all_work())
}

fn why_unselected(snapshot: &Snapshot, gpu: &Gpu) -> Text {
    match (plan::require_inventory(snapshot), gpu.selection) {
        (Err(error), _) => error.into(),
        (Ok(()), Standing::Outside) => {
            format!("it is outside the inherited mask ({})", plan::inherited(snapshot)).into()
        }
        (Ok(()), _) => "it is not in the selection; name it with --gpu".into(),
    }
}

#[derive(Clone, Debug)]
pub struct Subject {
    /// A displayed index, or `cl:N` for a device that is no GPU.
    pub name: Text,
    pub gpu: Option<Gpu>,
    /// Or why no test can run on it.
    pub device: Result<ClDevice, Text>,
    pub was_named: bool,
}

impl Subject {
    /// The devices that `--gpu` names, masked or not, but never outside the inherited mask.
    pub fn named(snapshot: &Snapshot, arguments: &[String]) -> Result<Vec<Self>> {
        let mut subjects = Vec::new();
        for name in target::names(arguments) {
            if let Some(number) = name.strip_prefix("cl:") {
                let mut devices = snapshot.opencl_devices();
                let (device, gpu) = (devices.find(|(cl, _)| number.parse() == Ok(cl.number)))
                    .with_context(|| {
                        let name = Text::new(name);
                        format!("there is no OpenCL device {name}; `gputop topology` lists them")
                    })?;
                subjects.push(match gpu {
                    Some(gpu) => Self::of_gpu(snapshot, gpu, Some(device)),
                    None => Self {
                        name: format!("cl:{}", device.number).into(),
                        gpu: None,
                        device: Ok(device.clone()),
                        was_named: true,
                    },
                });
            } else {
                let devices = target::find(name, &snapshot.gpus)?;
                subjects
                    .extend(devices.iter().map(|device| Self::of_gpu(snapshot, device.gpu, None)));
            }
        }
        ensure!(!subjects.is_empty(), "no GPU was named");
        for gpu in subjects.iter().filter_map(|subject| subject.gpu.as_ref()) {
            let Some(runtime) = gpu.runtime() else { continue };
            let allowed = runtime::visible_to(runtime, snapshot, &snapshot.choice.inherited)?;
            ensure!(
                allowed.iter().any(|device| device.gpu.id == gpu.id) || barrier(gpu).is_some(),
                "GPU {} is outside the inherited mask ({})",
                gpu.index,
                plan::inherited(snapshot)
            );
        }
        Ok(subjects.into_iter().unique_by(|subject| subject.name.clone()).collect())
    }

    /// Every GPU; those that are not selected and free carry the reason.
    pub fn unnamed(snapshot: &Snapshot) -> Result<Vec<Self>> {
        let selected = Plan::of(snapshot)?.devices;
        let subject = |gpu: &Gpu| {
            let is_selected = selected.iter().any(|device| device.gpu.id == gpu.id);
            let mut subject = Self { was_named: false, ..Self::of_gpu(snapshot, gpu, None) };
            match Occupancy::of(Device::whole(gpu)) {
                _ if barrier(gpu).is_some() => {}
                _ if !is_selected => subject.device = Err(why_unselected(snapshot, gpu)),
                Occupancy::Vacant => {}
                occupancy => subject.device = Err(format!("it {occupancy}").into()),
            }
            subject
        };
        Ok(snapshot.gpus.iter().map(subject).collect())
    }

    fn of_gpu(snapshot: &Snapshot, gpu: &Gpu, through: Option<&ClDevice>) -> Self {
        let is_exclusive = gpu.readings.compute_mode == Ok(ComputeMode::Exclusive);
        let device = if let Some(obstacle) = barrier(gpu) {
            Err(format!("it {obstacle}"))
        } else if is_exclusive && gpu.has_job() {
            Err(format!("it {}, in exclusive mode", Occupancy::of(Device::whole(gpu))))
        } else if gpu.mig.is_some() {
            Err("MIG is on, and the tests cannot address its instances".into())
        } else {
            through.or(gpu.opencl.first()).cloned().ok_or_else(|| {
                let why =
                    snapshot.source(SourceName::Opencl).and_then(|source| source.detail.clone());
                let why = why.map_or_default(|why| format!(" ({why})"));
                format!("OpenCL does not offer it{why}; `gputop doctor` gives the remedy")
            })
        };
        let name = gpu.index.to_string().into();
        Self { name, gpu: Some(gpu.clone()), device: device.map_err(Text::from), was_named: true }
    }

    /// Whether its work takes the host's memory, and so disturbs others like it.
    pub fn uses_host(&self) -> bool {
        self.device.as_ref().is_ok_and(|device| device.shares_host_memory)
    }

    /// The most memory that a test may take on it.
    pub fn budget_bytes(&self, host_available: Option<u64>) -> u64 {
        let Ok(device) = &self.device else { return 0 };
        let total = device.global_memory_bytes.unwrap_or(0);
        let free = self.gpu.as_ref().and_then(|gpu| gpu.readings.whole(Metric::MemoryFree));
        let host_share = (host_available.unwrap_or(GIB) / 4).min(total / 2);
        match free {
            _ if device.kind == ClKind::Cpu => host_share.min(128 * MIB),
            _ if device.shares_host_memory => host_share,
            // The margin holds this test's own context, which is larger on larger GPUs.
            Some(free) => free.min(total).saturating_sub((total / 16).clamp(384 * MIB, GIB)),
            None => total / 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::machine;

    fn budget(device: ClDevice) -> u64 {
        let mut snapshot = machine(&["nvidia"]);
        snapshot.gpus[0].opencl = vec![ClDevice { global_memory_bytes: Some(80 * GIB), ..device }];
        Subject::unnamed(&snapshot).unwrap()[0].budget_bytes(Some(8 * GIB))
    }

    #[test]
    fn a_test_leaves_a_margin_and_never_exhausts_the_host() {
        assert_eq!(budget(ClDevice::default()), 79 * GIB);
        assert_eq!(budget(ClDevice { shares_host_memory: true, ..ClDevice::default() }), 2 * GIB);
        assert_eq!(budget(ClDevice { kind: ClKind::Cpu, ..ClDevice::default() }), 128 * MIB);
    }
}
