//! Remembers which GPUs have been seen, so that one which vanishes is listed as lost, and one
//! which comes back under another index is listed once. Pure.

use crate::model::{Gpu, GpuState, Missing};

pub struct Roster {
    /// Who each GPU is, and the index that it last had.
    known: Vec<Gpu>,
}

impl Roster {
    pub fn new(known: Vec<Gpu>) -> Self {
        Self { known }
    }

    /// Returns the GPUs in index order. One that answers always has the driver's index for it.
    pub fn complete(&mut self, polled: Vec<Gpu>) -> Vec<Gpu> {
        let (answering, silent): (Vec<_>, Vec<_>) = polled.into_iter().partition(Gpu::is_present);
        let mut gpus = Vec::with_capacity(self.known.len());
        for gpu in answering {
            // While indices shift, two threads can last have heard from the same GPU.
            if !gpus.iter().any(|other: &Gpu| other.id == gpu.id && other.pci == gpu.pci) {
                gpus.push(gpu);
            }
        }
        for mut gpu in silent {
            gpu.recall_identity(&self.known, &gpus);
            if !is_listed(&gpu, &gpus) {
                gpus.push(gpu);
            }
        }
        for known in &self.known {
            if !is_listed(known, &gpus) {
                let mut gpu = Gpu { index: free_index(known.index, &gpus), ..known.clone() };
                gpu.forget(GpuState::Lost, Missing::Failed);
                gpus.push(gpu);
            }
        }
        gpus.sort_by_key(|gpu| gpu.index);
        self.known = gpus.iter().filter(|gpu| gpu.is_identified()).map(Gpu::identity).collect();
        gpus
    }
}

fn is_listed(gpu: &Gpu, listed: &[Gpu]) -> bool {
    listed.iter().any(|other| other.is(gpu))
}

fn free_index(wanted: u32, listed: &[Gpu]) -> u32 {
    let indices = listed.iter().map(|gpu| gpu.index);
    match indices.clone().max() {
        Some(last) if indices.clone().any(|index| index == wanted) => last + 1,
        _ => wanted,
    }
}
