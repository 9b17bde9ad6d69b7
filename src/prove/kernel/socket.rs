//! Keeps a test on the socket that its GPU is wired to.
//!
//! Host memory comes from the socket that asks for it, and a copy from the other one is slower
//! through no fault of the card's.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::model::PciAddress;
use crate::source::pci;
use crate::source::sysfs::Dir;

/// Call it before the driver starts its threads, which inherit the choice.
pub fn move_near(root: &Dir, gpu: PciAddress) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let Ok(local) = pci::local_cpus(&pci::device_dir(root, gpu)) else { return };
    // Where a scheduler has granted only some of them, the tests of several GPUs could crowd on one.
    if !local.iter().all(|&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu)) {
        return;
    }
    let mut near = CpuSet::new();
    for cpu in local {
        near.set(cpu);
    }
    let _works_without = sched_setaffinity(None, &near);
}
