//! Keeps NVML open, with a thread for each of its GPUs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::nvidia_start::{Start, StartRequest, Starter};
use super::round::Round;
use super::slot::{self, Slot};
use super::worker::{Wakeup, Worker};
use crate::backoff::Backoff;
use crate::model::{
    Fact, Gpu, GpuId, GpuState, Machine, Runtime, Source, SourceName, SourceProblem, SourceState,
    Text,
};
use crate::protocol::Crash;
use crate::source::nvml::{self, Library, Links, Poller};
use crate::source::sysfs::Dir;

/// Starting NVML can take this long on a healthy machine whose GPUs are all idle.
const SLOW_START: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(7);

pub struct Nvidia {
    root: Dir,
    wakeup: Wakeup,
    starter: Worker<StartRequest, Start>,
    open: Option<Open>,
    /// The library that was last closed, which must shut down before another starts.
    closed: Option<Arc<Library>>,
    source: Source,
    backoff: Backoff,
    retry_at: Instant,
    /// The GPUs while NVML is closed to let them sleep.
    sleepers: Vec<Gpu>,
    count: u32,
    links: Links,
}

struct Open {
    library: Arc<Library>,
    slots: Vec<Slot>,
    /// Counts the GPUs again after one has been lost.
    census: Worker<(), Option<u32>>,
    /// A thread of its own, since these calls name two GPUs and either could hang.
    linker: Worker<Vec<u32>, Links>,
    linked: Vec<(u32, GpuId)>,
}

fn source(state: SourceState) -> Source {
    Source::new(SourceName::Nvml, state)
}

impl Nvidia {
    pub fn new(root: &Dir, wakeup: &Wakeup, crash: Option<&Crash>) -> Self {
        let mut starter = Starter::new(root.clone());
        let crashed = |crash: &Crash| {
            let remedy = "look for NVRM lines in `sudo dmesg`; reinstall the driver if it goes on";
            source(SourceState::Failed).because(format!("the driver {}", crash.how), remedy)
        };
        let known = crash.iter().flat_map(|crash| &crash.gpus);
        Self {
            root: root.clone(),
            wakeup: wakeup.clone(),
            starter: Worker::new(wakeup, move |request| starter.start(request)),
            open: None,
            closed: None,
            source: crash.map_or(source(SourceState::Pending), crashed),
            backoff: Backoff::default(),
            retry_at: Instant::now() + crash.map_or(Duration::ZERO, |crash| crash.hold),
            sleepers: Vec::new(),
            count: known.filter(|gpu| gpu.runtime() == Some(Runtime::Cuda)).count() as u32,
            links: Links::default(),
        }
    }

    /// With `misses_a_gpu`, the driver is also asked whether their number has changed.
    pub async fn poll(&mut self, round: &Round, misses_a_gpu: bool) -> Vec<Gpu> {
        // A driver that was reloaded answers only a library that is started again.
        if self.is_retry_due(round) && self.source.problem == Some(SourceProblem::AllLost) {
            self.close();
        }
        if self.open.is_none() {
            self.start(round).await;
        }
        let Some(open) = &mut self.open else { return self.sleepers.clone() };
        if misses_a_gpu && round.is_tick {
            open.census.ask(());
        }
        if let Some(count) = open.census.answer(round.due(Duration::ZERO)).await.flatten() {
            self.count = count;
        }
        open.resize(self.count, &self.root, &self.wakeup);
        let gpus = slot::poll_all(&mut Vec::from_iter(&mut open.slots), round, 0).await;
        self.observe(&gpus);
        gpus
    }

    fn observe(&mut self, gpus: &[Gpu]) {
        let all_are = |state| !gpus.is_empty() && gpus.iter().all(|gpu| gpu.state == state);
        if all_are(GpuState::Asleep) {
            // Merely holding NVML open keeps a GPU awake.
            self.close();
            self.sleepers = gpus.to_vec();
        } else if all_are(GpuState::Lost) && self.source.state == SourceState::Ok {
            let remedy = "look for NVRM lines in `sudo dmesg`";
            let failed = source(SourceState::Failed).with(SourceProblem::AllLost);
            self.source = failed.because("the driver reaches none of its GPUs", remedy);
            self.retry_at = Instant::now() + self.backoff.next_wait();
        } else if gpus.iter().any(Gpu::is_present) {
            self.source = source(SourceState::Ok);
            self.backoff = Backoff::default();
        }
    }

    fn close(&mut self) {
        if let Some(open) = self.open.take() {
            self.closed = Some(open.library);
        }
    }

    /// Has NVML start in the background, if a try is due.
    pub fn ask_to_start(&mut self, round: &Round) {
        if self.is_retry_due(round) && self.starter.waited().is_none() {
            let closed = self.closed.take();
            let let_rest = closed.is_some() && !self.sleepers.is_empty();
            self.starter.ask(StartRequest { closed, let_rest, may_wake: round.demand.may_wake });
        }
    }

    fn is_retry_due(&self, round: &Round) -> bool {
        round.is_tick && Instant::now() >= self.retry_at
    }

    async fn start(&mut self, round: &Round) {
        self.ask_to_start(round);
        match self.starter.answer(round.due(START_TIMEOUT)).await {
            Some(Start::Started(library)) => {
                self.source = source(SourceState::Ok);
                self.count = library.count;
                self.sleepers.clear();
                self.open = Some(Open::new(library, &self.wakeup));
            }
            Some(Start::Refused(source)) => {
                self.source = source;
                self.sleepers.clear();
                self.retry_at = Instant::now() + self.backoff.next_wait();
            }
            Some(Start::Asleep(on_bus)) => {
                self.source = source(SourceState::Asleep);
                self.sleepers = (0..)
                    .zip(on_bus)
                    .map(|(index, gpu)| self.recall(Gpu { index, ..gpu }))
                    .collect();
                self.count = self.sleepers.len() as u32;
            }
            None if self.starter.waited() > Some(SLOW_START) => {
                let remedy = "look for Xid lines in `sudo dmesg`; the machine may need a reboot";
                self.source =
                    source(SourceState::Failed).because("the driver is not answering", remedy);
            }
            None => {}
        }
    }

    /// NVML said more about a sleeping GPU than the bus does.
    fn recall(&self, on_bus: Gpu) -> Gpu {
        let known = self.sleepers.iter().find(|known| known.is(&on_bus));
        let mut gpu = known.cloned().unwrap_or(on_bus);
        gpu.fall_asleep();
        gpu
    }

    pub fn add_xids(&self, gpus: &mut [Gpu]) {
        for (id, code) in self.open.iter().flat_map(|open| open.library.xids.take()) {
            gpus.iter_mut().filter(|gpu| gpu.id == id).for_each(|gpu| gpu.xids.push(code));
        }
    }

    pub async fn refresh_links(&mut self, round: &Round, gpus: &[Gpu]) {
        let Some(open) = self.open.as_mut().filter(|_| round.needs(Fact::Groups | Fact::Routes))
        else {
            return;
        };
        let answers = |gpu: &&Gpu| {
            gpu.index < self.count && gpu.state == GpuState::Ok && slot::is_settled(gpu)
        };
        let answering: Vec<_> =
            gpus.iter().filter(answers).map(|gpu| (gpu.index, gpu.id.clone())).collect();
        // Links do not change, so only a GPU that has not been asked at its index is news.
        let has_news = answering.iter().any(|gpu| !open.linked.contains(gpu));
        let has_peers = answering.len() > 1 || !self.links.routes.is_empty();
        if has_news && has_peers && open.linker.waited().is_none() {
            open.linker.ask(answering.iter().map(|(index, _)| *index).collect());
            open.linked = answering;
        }
        if let Some(links) = open.linker.answer(round.background_due()).await {
            self.links = links;
        }
    }

    /// Other vendors' indices start here, whether or not every GPU is answering.
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn source(&self) -> Source {
        self.source.clone()
    }

    pub fn driver_version(&self) -> Option<&Text> {
        self.open.as_ref()?.library.driver_version.as_ref()
    }

    pub fn describe(&self, machine: &mut Machine) {
        machine.nvidia_driver = self.driver_version().cloned();
        machine.cuda_version =
            self.open.as_ref().and_then(|open| open.library.cuda_version.clone());
    }
}

impl Open {
    fn new(library: Arc<Library>, wakeup: &Wakeup) -> Self {
        let (counted, linked) = (library.clone(), library.clone());
        Self {
            library,
            slots: Vec::new(),
            census: Worker::new(wakeup, move |()| counted.nvml.device_count().ok()),
            linker: Worker::new(wakeup, move |indices: Vec<u32>| {
                nvml::links(&linked.nvml, &indices)
            }),
            linked: Vec::new(),
        }
    }

    fn resize(&mut self, count: u32, root: &Dir, wakeup: &Wakeup) {
        self.slots.truncate(count as usize);
        for index in self.slots.len() as u32..count {
            let (library, root) = (self.library.clone(), root.clone());
            self.slots.push(Slot::spawn(wakeup, nvml::placeholder(index), move |demands| {
                let mut poller = Poller::new(&library, index, root);
                demands.serve(|demand| poller.poll(demand));
            }));
        }
    }
}
