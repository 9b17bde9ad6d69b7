//! Checks from the PCI bus through the kernel driver to each GPU's own state.

use super::{Evidence, FABRIC_REMEDY, Findings};
use crate::judge::display;
use crate::model::Severity::{Error, Note, Warning};
use crate::model::units::or_dash;
use crate::model::{
    ComputeMode, Gpu, Metric, Runtime, Snapshot, SourceName, SourceProblem, SourceState, Standing,
    Vendor,
};
use crate::source::pci::PciDevice;

pub fn check(evidence: &Evidence, found: &mut Findings) {
    let snapshot = &evidence.snapshot;
    if snapshot.gpus.is_empty() && evidence.bus.is_empty() {
        let remedy = "look for the card in `lspci`; start a container with `--gpus all` (NVIDIA) or \
                      `--device /dev/kfd --device /dev/dri` (AMD)";
        found.add(Error, "gpu-none", "neither the PCI bus nor any driver shows a GPU", remedy);
    }
    evidence.bus.iter().for_each(|device| kernel_driver(device, snapshot, found));
    for node in &evidence.barred_nodes {
        let remedy = match &*node.group {
            "root" => format!("sudo chmod a+rw {}", node.path),
            group => format!("sudo usermod -aG {group} $USER, then log in again"),
        };
        found.add(Error, "node-permission", format!("this user cannot open {}", node.path), remedy);
    }
    libraries(evidence, found);
    snapshot.cuda_error.into_iter().for_each(|code| cuda(code, found));
    for gpu in &snapshot.gpus {
        found.about(gpu, |found| state(gpu, found));
    }
}

fn kernel_driver(device: &PciDevice, snapshot: &Snapshot, found: &mut Findings) {
    let address = or_dash(device.address);
    let card = format!("{} at {address}", device.gpu().name);
    let module = match device.vendor {
        Vendor::Nvidia => "nvidia",
        Vendor::Amd => "amdgpu",
        Vendor::Intel | Vendor::Other => "i915",
    };
    let nvml_works =
        snapshot.source(SourceName::Nvml).is_some_and(|nvml| nvml.state == SourceState::Ok);
    match device.driver.as_deref() {
        None => found.add(
            Error,
            "driver-none",
            format!("{card} has no kernel driver"),
            format!("install the driver, then `sudo modprobe {module}`; `sudo dmesg` says why it will not load"),
        ),
        Some("nouveau") => found.add(
            Error,
            "driver-nouveau",
            format!("{card} is bound to nouveau, which has no CUDA"),
            "install NVIDIA's driver, `echo blacklist nouveau | sudo tee /etc/modprobe.d/nouveau.conf`, \
             `sudo update-initramfs -u`, and reboot",
        ),
        Some(driver @ ("vfio-pci" | "pci-stub")) => found.add(
            Warning,
            "driver-vfio",
            format!("{card} is bound to {driver}, which keeps it for virtual machines"),
            format!("sudo driverctl set-override {address} {module}"),
        ),
        Some("nvidia") if nvml_works && snapshot.gpus.iter().all(|gpu| gpu.pci.is_some_and(|pci| Some(pci) != device.address)) => found.add(
            Note,
            "gpu-not-granted",
            format!("{card} is on the bus, but not open to this container or job"),
            "ask for it: `docker run --gpus all`, or `srun --gpus N`",
        ),
        Some(_) => {}
    }
}

fn libraries(evidence: &Evidence, found: &mut Findings) {
    let has_nvidia = evidence.bus.iter().any(|device| device.driver.as_deref() == Some("nvidia"));
    for source in &evidence.snapshot.sources {
        let id = match (source.name, source.state) {
            // Each lost GPU has a finding of its own.
            _ if source.problem == Some(SourceProblem::AllLost) => continue,
            _ if source.problem == Some(SourceProblem::VersionMismatch) => "nvml-mismatch",
            (SourceName::Nvml, SourceState::Absent) if has_nvidia => "nvml-missing",
            (SourceName::Nvml, SourceState::Failed) => "nvml-failed",
            _ => continue,
        };
        found.add(Error, id, source.describe(), source.remedy.clone().unwrap_or_default());
    }
}

/// The codes are those of cuda.h.
fn cuda(code: i32, found: &mut Findings) {
    let (cause, remedy) = match code {
        34 => (
            "libcuda.so.1 is the toolkit's stub",
            "take the toolkit's stubs folder out of LD_LIBRARY_PATH",
        ),
        802 => ("the NVSwitch fabric is not ready", FABRIC_REMEDY),
        803 | 804 => (
            "libcuda.so.1 does not go with the kernel driver",
            "remove the other copy that `ldconfig -p | grep libcuda` or LD_LIBRARY_PATH names",
        ),
        _ => (
            "its kernel module may be missing, or broken by a suspend",
            "sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm",
        ),
    };
    let message = format!("CUDA cannot start (error {code}): {cause}");
    found.add(Error, "cuda-failed", message, remedy);
}

fn state(gpu: &Gpu, found: &mut Findings) {
    let (index, reading) = (gpu.index, |metric| gpu.readings.whole(metric));
    if gpu.readings.compute_mode == Ok(ComputeMode::Prohibited) {
        let remedy = format!("sudo nvidia-smi -i {index} -c DEFAULT");
        found.add(
            Error,
            "compute-prohibited",
            format!("GPU {index} is in prohibited compute mode"),
            remedy,
        );
    }
    // Other drivers always have one, and their compute runtimes mostly get round it.
    let takes_jobs = gpu.runtime() == Some(Runtime::Cuda) && gpu.selection != Standing::Masked;
    if takes_jobs && gpu.readings.flag(Metric::Watchdog) == Some(true) {
        let (severity, remedy) = match display::is_known_to_drive_display(gpu) {
            true => (Note, "keep jobs off it with `gputop mask display`"),
            false => {
                (Warning, "take it out of xorg.conf, or set `Option \"Interactive\" \"off\"` there")
            }
        };
        found.add(
            severity,
            "watchdog",
            format!("a watchdog ends long kernels on GPU {index}"),
            remedy,
        );
    }
    // An idle link saves power by slowing down, so speed counts only under load.
    let is_busy = reading(Metric::Utilization) > Some(50);
    let below = |now, best| reading(now).zip(reading(best)).filter(|(now, best)| now < best);
    let narrow = below(Metric::PcieWidth, Metric::PcieWidthMax)
        .map(|(now, best)| format!("{now} of its {best} PCIe lanes"));
    let slow = below(Metric::PcieGeneration, Metric::PcieGenerationMax)
        .filter(|_| is_busy)
        .map(|(now, best)| format!("PCIe generation {now} under load, and could use {best}"));
    if let Some(link) = narrow.or(slow) {
        let remedy = format!(
            "unless its slot is wired so, reseat it; `sudo lspci -vv -s {}` shows the link",
            or_dash(gpu.pci)
        );
        found.add(Warning, "link-degraded", format!("GPU {index} uses {link}"), remedy);
    }
}

pub fn explain_barring(snapshot: &Snapshot, found: &mut Findings) {
    let has = |vendor| snapshot.gpus.iter().any(|gpu| gpu.vendor == vendor);
    let commands = [
        has(Vendor::Nvidia).then_some("sudo nvidia-smi -i INDEX -c PROHIBITED"),
        (has(Vendor::Amd) || has(Vendor::Intel))
            .then_some("sudo driverctl set-override PCI_ADDRESS none"),
    ];
    for command in commands.into_iter().flatten() {
        let message = "a mask is no access control; an administrator can bar a GPU for everyone";
        found.add(Note, "bar-machine-wide", message, command);
    }
}
