//! NVML's links, boards and peer access.

use super::*;

impl Device<'_> {
    /// The GPU at the far end of an active link; `None` for a switch.
    fn far_end(&self, link: u32) -> Result<Option<usize>, u32> {
        match self.gpu.links.get(link as usize) {
            None if link >= self.gpu.switch_links => Err(NOT_SUPPORTED),
            peer => Ok(peer.copied()),
        }
    }

    fn shares_board(&self, other: Handle) -> bool {
        self.gpu.board.is_some() && self.gpu.board == self.scenario.gpus[index_of(other)].board
    }
}

device_calls! {
    nvmlDeviceGetNvLinkState(d, link: u32, is_active: &mut u32) 9 => {
        let up = d.gpu.switch_links.max(d.gpu.links.len() as u32);
        (link < up + d.gpu.links_down).ok_or(NOT_SUPPORTED)?;
        *is_active = (link < up).into();
    };
    nvmlDeviceGetGpuFabricInfo(d, info: &mut sys::nvmlGpuFabricInfo_t) 9 => (info.state, info.status) = d.gpu.fabric;
    nvmlDeviceGetGpuFabricInfoV(d, info: &mut sys::nvmlGpuFabricInfo_v2_t) 9 => {
        info.healthMask = d.gpu.fabric_health.ok_or(FUNCTION_NOT_FOUND)?;
        (info.version == 0x0200_0024).ok_or(VERSION_MISMATCH)?;
        (info.state, info.status) = d.gpu.fabric;
    };
    nvmlDeviceGetNvLinkErrorCounter(d, _link: u32, counter: u32, count: &mut u64) 9 => {
        *count = *d.gpu.link_counters.ok_or(NOT_SUPPORTED)?.get(counter as usize).ok_or(NOT_SUPPORTED)?;
    };
    nvmlDeviceGetC2cModeInfoV(d, is_on: &mut u32) 2 => *is_on = d.gpu.c2c.into();
    nvmlDeviceGetPcieReplayCounter(d, count: &mut u32) 126 => *count = d.gpu.pcie_replays;
    nvmlDeviceGetNvLinkRemoteDeviceType(d, link: u32, kind: &mut u32) 9 => {
        *kind = d.far_end(link)?.map_or(sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH, |_| 0);
    };
    nvmlDeviceGetNvLinkRemotePciInfo_v2(d, link: u32, info: &mut sys::nvmlPciInfo_t) 8 => {
        write_address(&d.scenario.gpus[d.far_end(link)?.ok_or(NOT_SUPPORTED)?], info);
    };
    nvmlDeviceGetNvLinkCapability(d, _link: u32, _capability: u32, has: &mut u32) 8 => *has = d.gpu.sli_bridge.into();
    nvmlDeviceGetP2PStatus(d, other: Handle, _capability: u32, status: &mut u32) 8 => {
        let is_switched = d.gpu.switch_links.min(d.scenario.gpus[index_of(other)].switch_links) > 0;
        let is_direct = is_switched || d.shares_board(other) || d.gpu.links.contains(&index_of(other));
        *status = if is_direct { 0 } else { sys::nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_NOT_SUPPORTED };
    };
    nvmlDeviceGetMultiGpuBoard(d, is: &mut u32) 3 => *is = d.gpu.board.is_some().into();
    nvmlDeviceOnSameBoard(d, other: Handle, is: &mut i32) 3 => *is = d.shares_board(other).into();
    nvmlDeviceGetTopologyCommonAncestor(d, other: Handle, level: &mut u32) 8 => {
        *level = if d.shares_board(other) { 0 } else { sys::nvmlGpuLevel_enum_NVML_TOPOLOGY_HOSTBRIDGE };
    };
}
