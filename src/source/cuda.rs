//! The few questions that only the CUDA driver answers: its device order, and the watchdog
//! where there is no OpenCL. No context is made, so no GPU memory is taken.
#![allow(unsafe_code, reason = "this is the edge to libcuda")]

use std::ffi::{c_int, c_uint};

use anyhow::{Result, ensure};
use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::model::PciAddress;

const KERNEL_EXEC_TIMEOUT: c_int = 17;
const PCI_BUS: c_int = 33;
const PCI_DEVICE: c_int = 34;
const PCI_DOMAIN: c_int = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaDevice {
    pub pci: PciAddress,
    pub watchdog: Option<bool>,
}

/// In CUDA's order.
pub fn devices() -> Result<Vec<CudaDevice>> {
    let check = |code: c_int| {
        ensure!(code == 0, "the CUDA driver gave error {code}");
        Ok(())
    };
    // SAFETY: the signatures are those of cuda.h, every pointer is to a local integer, and the
    // library is leaked because it starts threads that must outlive this call.
    unsafe {
        let library = Box::leak(Box::new(Library::new("libcuda.so.1")?));
        let init = library.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit")?;
        let get_count =
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDeviceGetCount")?;
        let get =
            library.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(b"cuDeviceGet")?;
        let get_attribute = library
            .get::<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int>(
                b"cuDeviceGetAttribute",
            )?;

        let mut count = 0;
        check(init(0))?;
        check(get_count(&mut count))?;
        let describe = |ordinal| {
            let mut device = 0;
            check(get(&mut device, ordinal))?;
            let attribute = |name| {
                let mut value = 0;
                check(get_attribute(&mut value, name, device)).map(|()| value)
            };
            let (domain, bus, slot) =
                (attribute(PCI_DOMAIN)?, attribute(PCI_BUS)?, attribute(PCI_DEVICE)?);
            Ok(CudaDevice {
                pci: PciAddress {
                    domain: domain as u32,
                    bus: bus as u8,
                    device: slot as u8,
                    function: 0,
                },
                watchdog: attribute(KERNEL_EXEC_TIMEOUT).ok().map(|flag| flag != 0),
            })
        };
        (0..count).map(describe).collect()
    }
}
