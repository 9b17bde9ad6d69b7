//! Whether one GPU's NVLinks are up, and whether it has joined the fabric behind them.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as sys;

use super::{missing, raw};
use crate::model::{Fabric, Metric, Missing};

const MOST_LINKS: u32 = 36;
/// An A100 and an H100 that are sold with all but eight of their links turned off.
const CUT_DOWN_MODELS: [&str; 2] = ["A800", "H800"];
const CUT_DOWN_LINKS: u32 = 8;

pub struct LinkStates {
    /// By number.
    pub up: Vec<u32>,
    pub down: u32,
    pub are_switched: bool,
}

impl LinkStates {
    pub fn read(device: &Device<'_>) -> Result<Self, NvmlError> {
        let (mut up, mut down) = (Vec::new(), 0);
        for link in 0..MOST_LINKS {
            match device.link_wrapper_for(link).is_active() {
                Ok(true) => up.push(link),
                Ok(false) => down += 1,
                Err(error) if missing(&error) == Missing::Unsupported => {}
                // A count that leaves a link out would pass for a link that is down.
                Err(error) => return Err(error),
            }
        }
        if up.is_empty() && down == 0 {
            return Err(NvmlError::NotSupported);
        }
        if down > 0 && is_cut_down(device) {
            down = down.min(CUT_DOWN_LINKS.saturating_sub(up.len() as u32));
        }
        let mut are_switched = false;
        for &link in &up {
            match raw::link_ends_at_switch(device, link) {
                Ok(true) => {
                    are_switched = true;
                    break;
                }
                Err(error) if missing(&error) != Missing::Unsupported => return Err(error),
                Ok(false) | Err(_) => {}
            }
        }
        Ok(Self { up, down, are_switched })
    }

    /// A board with switches wires every link. A bridge may leave some unused.
    pub fn count(&self, metric: Metric) -> f64 {
        match metric {
            _ if !self.are_switched => 0.0,
            Metric::SwitchLinksUp => self.up.len() as f64,
            _ => self.down.into(),
        }
    }
}

fn is_cut_down(device: &Device<'_>) -> bool {
    device.name().is_ok_and(|name| CUT_DOWN_MODELS.iter().any(|model| name.contains(model)))
}

pub fn fabric(device: &Device<'_>) -> Result<Fabric, NvmlError> {
    let info = raw::fabric(device)?;
    match u32::from(info.state) {
        sys::NVML_GPU_FABRIC_STATE_NOT_STARTED | sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS => {
            // A card without links waits for no fabric, whatever it says.
            LinkStates::read(device).map(|_| Fabric::Waiting)
        }
        sys::NVML_GPU_FABRIC_STATE_COMPLETED => match info.status {
            sys::nvmlReturn_enum_NVML_SUCCESS => Ok(joined(info.healthMask)),
            _ => Ok(Fabric::Failed),
        },
        _ => Err(NvmlError::NotSupported),
    }
}

fn joined(health_mask: u32) -> Fabric {
    // Each flag has two bits: 0 for "not supported", 1 for true and 2 for false.
    let is_set = |shift: u32| (health_mask >> shift) & 3 == 1;
    if is_set(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY) {
        Fabric::Misrouted
    } else if is_set(sys::NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW) {
        Fabric::Degraded
    } else {
        Fabric::Joined
    }
}
