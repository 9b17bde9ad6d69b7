//! The CUDA driver's device list, and its contexts and copies, in the host's memory.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::mask::visible;
use crate::{current, enter};

const NO_DEVICE: i32 = 100;
const INVALID_CONTEXT: i32 = 201;
const PEER_ACCESS_UNSUPPORTED: i32 = 217;
const PEER_ACCESS_ALREADY_ENABLED: i32 = 704;

/// It points to the index of its GPU.
type Context = &'static usize;

thread_local!(static CURRENT: Cell<Option<Context>> = const { Cell::new(None) });
/// By its address: the GPU that it is on, and its words.
static MEMORY: Mutex<BTreeMap<u64, (usize, Vec<u32>)>> = Mutex::new(BTreeMap::new());
static ACCESS: Mutex<BTreeSet<(usize, usize)>> = Mutex::new(BTreeSet::new());

fn current_gpu() -> usize {
    *CURRENT.get().expect("a current context")
}

fn are_linked(from: usize, to: usize) -> bool {
    let gpus = &current().gpus;
    gpus[from].links.contains(&to) || gpus[from].switch_links.min(gpus[to].switch_links) > 0
}

/// Memory of another context than the current one is refused.
fn with_memory(address: u64, work: impl FnOnce(&mut [u32])) -> i32 {
    match MEMORY.lock().unwrap().get_mut(&address) {
        Some((gpu, words)) if *gpu == current_gpu() => work(words),
        _ => return INVALID_CONTEXT,
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> i32 {
    let scenario = current();
    scenario.cuda_error.unwrap_or(if visible(&scenario).is_empty() { NO_DEVICE } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut i32) -> i32 {
    *count = visible(&current()).len() as i32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut i32, ordinal: i32) -> i32 {
    *device = visible(&current())[ordinal as usize] as i32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut i32, attribute: i32, device: i32) -> i32 {
    const KERNEL_EXEC_TIMEOUT: i32 = 17;
    const PCI_BUS: i32 = 33;
    *value = match attribute {
        KERNEL_EXEC_TIMEOUT => current().gpus[device as usize].watchdog.into(),
        PCI_BUS => current().gpus[device as usize].card() as i32 + 1,
        _ => 0,
    };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: &mut i32, device: i32, peer: i32) -> i32 {
    *can = are_linked(device as usize, peer as usize).into();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: &mut Option<Context>, _flags: u32, device: i32) -> i32 {
    let _ = enter(format_args!("cuCtxCreate {device}"), 0, |_| None);
    *context = Some(Box::leak(Box::new(device as usize)));
    cuCtxSetCurrent(*context)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Option<Context>) -> i32 {
    CURRENT.set(context);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(&peer: Context, _flags: u32) -> i32 {
    if !are_linked(current_gpu(), peer) {
        return PEER_ACCESS_UNSUPPORTED;
    }
    let is_new = ACCESS.lock().unwrap().insert((current_gpu(), peer));
    if is_new { 0 } else { PEER_ACCESS_ALREADY_ENABLED }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDisablePeerAccess(&peer: Context) -> i32 {
    ACCESS.lock().unwrap().remove(&(current_gpu(), peer));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut u64, bytes: usize) -> i32 {
    let words = vec![0; bytes / 4];
    *address = words.as_ptr() as u64;
    MEMORY.lock().unwrap().insert(*address, (current_gpu(), words));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> i32 {
    MEMORY.lock().unwrap().remove(&address);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32_v2(address: u64, word: u32, count: usize) -> i32 {
    with_memory(address, |words| words[..count].fill(word))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u32, bytes: usize) -> i32 {
    // SAFETY: the caller has that many bytes there.
    let from = unsafe { std::slice::from_raw_parts(from, bytes / 4) };
    with_memory(to, |words| words[..from.len()].copy_from_slice(from))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoH_v2(to: *mut u32, from: u64, bytes: usize) -> i32 {
    // SAFETY: the caller has room for that many bytes there.
    let to = unsafe { std::slice::from_raw_parts_mut(to, bytes / 4) };
    with_memory(from, |words| to.copy_from_slice(&words[..to.len()]))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeer(
    to: u64,
    &receiver: Context,
    from: u64,
    &sender: Context,
    bytes: usize,
) -> i32 {
    let is_direct = ACCESS.lock().unwrap().contains(&(sender, receiver));
    let route = if is_direct { "direct" } else { "staged" };
    let scenario = enter(format_args!("cuMemcpyPeer {sender}>{receiver} {route}"), 0, |_| None);
    let mut memory = MEMORY.lock().unwrap();
    if memory[&from].0 != sender || memory[&to].0 != receiver {
        return INVALID_CONTEXT;
    }
    let mut words = memory[&from].1[..bytes / 4].to_vec();
    if scenario.unwrap().corrupt_link == Some((sender, receiver)) {
        words[1000] ^= 0x40;
    }
    memory.get_mut(&to).unwrap().1[..words.len()].copy_from_slice(&words);
    0
}
