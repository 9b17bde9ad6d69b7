//! The CUDA driver, and the few questions that only it answers: its device order, and the watchdog
//! where there is no OpenCL. Those need no context, so they take no GPU memory.
#![allow(unsafe_code, reason = "this is the edge to libcuda")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use anyhow::Result;
use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::model::PciAddress;

const ERROR_NO_DEVICE: c_int = 100;
/// As in a virtual GPU that is made only for graphics.
const ERROR_NOT_SUPPORTED: c_int = 801;

const KERNEL_EXEC_TIMEOUT: c_int = 17;
const PCI_BUS: c_int = 33;
const PCI_DEVICE: c_int = 34;
const PCI_DOMAIN: c_int = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaDevice {
    pub pci: PciAddress,
    pub watchdog: Option<bool>,
}

#[derive(Debug, thiserror::Error)]
#[error("{function} gave {name}")]
struct CudaError {
    function: &'static str,
    code: c_int,
    name: String,
}

/// The library is never unloaded, since it starts threads.
#[derive(Clone, Copy)]
pub struct Cuda(&'static Library);

pub type Context = *mut c_void;
pub type Address = u64;

/// Makes a method of each function, as cuda.h declares it.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case, reason = "the names are the driver's")]
        impl Cuda {$(
            /// # Safety
            /// Each pointer must be as the CUDA driver's reference requires.
            pub unsafe fn $name(self, $($argument: $type),*) -> Result<()> {
                type Function = unsafe extern "C" fn($($type),*) -> c_int;
                // SAFETY: the signature is that of cuda.h, and the caller answers for the rest.
                let code = unsafe { self.0.get::<Function>(stringify!($name))?($($argument),*) };
                self.check(stringify!($name), code)
            }
        )*}
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: &mut c_int);
    cuDeviceGet(device: &mut c_int, ordinal: c_int);
    cuDeviceGetAttribute(value: &mut c_int, attribute: c_int, device: c_int);
    cuDeviceCanAccessPeer(can: &mut c_int, device: c_int, peer: c_int);
    cuCtxCreate_v2(context: &mut Context, flags: c_uint, device: c_int);
    cuCtxSetCurrent(context: Context);
    cuCtxSynchronize();
    cuCtxEnablePeerAccess(peer: Context, flags: c_uint);
    cuCtxDisablePeerAccess(peer: Context);
    cuMemAlloc_v2(address: &mut Address, bytes: usize);
    cuMemFree_v2(address: Address);
    cuMemsetD32_v2(address: Address, word: c_uint, words: usize);
    cuMemcpyHtoD_v2(to: Address, from: *const c_void, bytes: usize);
    cuMemcpyDtoH_v2(to: *mut c_void, from: Address, bytes: usize);
    cuMemcpyPeer(to: Address, receiver: Context, from: Address, sender: Context, bytes: usize);
}

impl Cuda {
    pub fn start() -> Result<Self> {
        // SAFETY: this is NVIDIA's driver, and its start takes no pointer.
        unsafe {
            let cuda = Self(Box::leak(Box::new(Library::new("libcuda.so.1")?)));
            cuda.cuInit(0)?;
            Ok(cuda)
        }
    }

    /// Each with its handle, in CUDA's order.
    pub fn devices(self) -> Result<Vec<(c_int, CudaDevice)>> {
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { self.cuDeviceGetCount(&mut count) }?;
        (0..count).map(|ordinal| self.describe(ordinal)).collect()
    }

    fn describe(self, ordinal: c_int) -> Result<(c_int, CudaDevice)> {
        let mut handle = 0;
        // SAFETY: it writes one integer.
        unsafe { self.cuDeviceGet(&mut handle, ordinal) }?;
        let attribute = |name| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { self.cuDeviceGetAttribute(&mut value, name, handle) }.map(|()| value)
        };
        let pci = PciAddress {
            domain: attribute(PCI_DOMAIN)? as u32,
            bus: attribute(PCI_BUS)? as u8,
            device: attribute(PCI_DEVICE)? as u8,
            function: 0,
        };
        let watchdog = attribute(KERNEL_EXEC_TIMEOUT).ok().map(|flag| flag != 0);
        Ok((handle, CudaDevice { pci, watchdog }))
    }

    fn check(self, function: &'static str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let name = self.error_name(code).unwrap_or_else(|| format!("error {code}"));
        Err(CudaError { function, code, name }.into())
    }

    fn error_name(self, code: c_int) -> Option<String> {
        type Function = unsafe extern "C" fn(c_int, &mut *const c_char) -> c_int;
        let mut name = ptr::null();
        // SAFETY: the signature is that of cuda.h, and it gives null or a constant C string.
        unsafe {
            self.0.get::<Function>("cuGetErrorName").ok()?(code, &mut name);
            name.as_ref().map(|name| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}

/// In CUDA's order, or the code with which it refuses. To have no CUDA, or no device, is no error.
pub fn devices() -> Result<Vec<CudaDevice>, c_int> {
    match Cuda::start().and_then(Cuda::devices).map_err(anyhow::Error::downcast) {
        Ok(devices) => Ok(devices.into_iter().map(|(_, device)| device).collect()),
        Err(Ok(CudaError { code: ERROR_NO_DEVICE | ERROR_NOT_SUPPORTED, .. }) | Err(_)) => {
            Ok(Vec::new())
        }
        Err(Ok(CudaError { code, .. })) => Err(code),
    }
}
