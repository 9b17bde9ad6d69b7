//! The collector: a child process that polls every source and writes snapshots.
//!
//! Each round asks the sources' threads, waits a bounded time for each, and joins whatever has
//! answered. The loop itself reads no file and calls no driver. A source that is stuck is not asked
//! again and not waited for again.

mod actions;
mod choice;
mod claims;
mod control;
mod desktop;
mod drm;
mod jobs;
mod join;
mod lookup;
mod machine;
mod nvidia;
mod nvidia_start;
mod past;
mod probe;
mod processes;
mod queue;
mod roster;
mod round;
mod slot;
mod users;
mod worker;

use std::io::{self, Write};

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep_until};

use self::control::Incoming;
use self::round::Round;
use self::worker::Wakeup;
use crate::judge::Judge;
use crate::model::{Choice, Fact, Gpu, GpuState, Snapshot, SourceState};
use crate::protocol::{self, Crash};
use crate::select::environment::Environment;
use crate::select::plan;
use crate::select::runtime::cuda;
use crate::source::sysfs::Dir;

/// Serves one reader on standard input and output, until it goes away.
pub async fn serve(root: Dir) -> Result<()> {
    let environment = Environment::of_this_process();
    let mut incoming = control::listen(environment.site.clone());
    let Some(Incoming::Demand(mut demand, crash)) = incoming.recv().await else {
        bail!("the first request was not understood; install the same gputop on both hosts")
    };
    let wakeup = Wakeup::default();
    let mut round = Round::first(demand);
    let mut collector = Collector::new(&root, &environment, crash, &wakeup, &round);
    let (mut judge, mut recall) = (Judge::default(), past::Recall::new(&wakeup));
    let mut next_tick = Instant::now();
    loop {
        let mut snapshot = collector.collect(&round).await;
        plan::annotate(&mut snapshot);
        if let Some(recorded) = recall.recorded(&snapshot, &round).await {
            judge.recall(&recorded);
        }
        judge.annotate(&mut snapshot);
        protocol::print(&snapshot)?;
        if round.is_tick {
            // A slow round skips a tick, so that snapshots never come in a burst.
            next_tick += demand.interval;
            if next_tick < Instant::now() {
                next_tick = Instant::now() + demand.interval;
            }
        }
        round = tokio::select! {
            biased;
            Some(first) = incoming.recv() => {
                let rest = std::iter::from_fn(|| incoming.try_recv().ok());
                for message in std::iter::once(first).chain(rest) {
                    match message {
                        Incoming::Demand(new, _) => demand = new,
                        Incoming::Saved(selection) => collector.choice.note_change(selection),
                        Incoming::HookAdded => collector.choice.note_new_hook(),
                        Incoming::Reply(line) => io::stdout().write_all(&line)?,
                    }
                }
                next_tick = next_tick.min(Instant::now() + demand.interval);
                Round::between_ticks(demand)
            }
            () = sleep_until(next_tick) => Round::tick(demand),
            () = wakeup.notified(), if demand.deadline.is_none() => Round::between_ticks(demand),
        };
        round.clear_without_samples = judge.clear_without_samples(&snapshot);
    }
}

struct Collector {
    nvidia: nvidia::Nvidia,
    drm: drm::Drm,
    roster: roster::Roster,
    misses_a_gpu: bool,
    probe: probe::Prober,
    desktop: desktop::Desktop,
    processes: processes::Processes,
    jobs: jobs::JobGrouper,
    claims: claims::ClaimReader,
    queue: queue::QueueReader,
    users: users::Users,
    host: machine::HostMeter,
    choice: choice::ChoiceReader,
}

impl Collector {
    fn new(
        root: &Dir,
        environment: &Environment,
        crash: Option<Crash>,
        wakeup: &Wakeup,
        first: &Round,
    ) -> Self {
        let mut nvidia = nvidia::Nvidia::new(root, wakeup, crash.as_ref());
        // It takes longest, so the other threads are made meanwhile.
        nvidia.ask_to_start(first);
        Self {
            nvidia,
            drm: drm::Drm::new(root, wakeup),
            roster: roster::Roster::new(crash.map_or_default(|crash| crash.gpus)),
            misses_a_gpu: false,
            probe: probe::Prober::new(wakeup),
            desktop: desktop::Desktop::new(root, wakeup),
            processes: processes::Processes::new(root, wakeup),
            jobs: jobs::JobGrouper::new(root, wakeup),
            claims: claims::ClaimReader::new(wakeup),
            queue: queue::QueueReader::new(wakeup),
            users: users::Users::new(),
            host: machine::HostMeter::new(wakeup),
            choice: choice::ChoiceReader::new(environment, wakeup),
        }
    }

    /// The facts, with no verdict yet.
    async fn collect(&mut self, round: &Round) -> Snapshot {
        let first_other_index = self.nvidia.count();
        let (mut polled, others, mut machine, choice) = tokio::join!(
            self.nvidia.poll(round, self.misses_a_gpu),
            self.drm.poll(round, first_other_index),
            self.host.read(round),
            self.choice.read(round),
        );
        polled.extend((self.nvidia.count()..).zip(others).map(|(index, gpu)| Gpu { index, ..gpu }));
        let mut gpus = self.roster.complete(polled);
        self.misses_a_gpu = gpus.iter().any(|gpu| gpu.state == GpuState::Lost);
        self.nvidia.add_xids(&mut gpus);
        self.nvidia.describe(&mut machine);

        self.start_probe(round, &gpus, &choice);
        self.processes.fill(&mut gpus, &mut self.users, round).await;
        self.jobs.fill(&mut gpus, round).await;
        self.nvidia.refresh_links(round, &gpus).await;
        self.desktop.refresh(round, &gpus).await;
        self.probe.finish(round).await;

        let mut snapshot = join::snapshot(join::Parts {
            gpus,
            machine,
            nvml: self.nvidia.source().state,
            probe: self.probe.result(),
            links: self.nvidia.links(),
            drm: self.drm.inventory(),
            desktop_groups: &self.desktop.groups,
            wants_topology: round.needs(Fact::Routes),
        });
        self.claims.mark(&mut snapshot.gpus, &mut self.users, round).await;
        snapshot.sources = vec![self.nvidia.source(), self.drm.source(), self.probe.source()];
        snapshot.choice = choice;
        self.choice.note_numbering(&snapshot, round).await;
        machine::stamp(&mut snapshot, round);
        self.queue.fill(&mut snapshot, &mut self.users, round).await;
        snapshot
    }

    fn start_probe(&mut self, round: &Round, gpus: &[Gpu], choice: &Choice) {
        let wants_order = round.needs(Fact::CudaOrder) && cuda::lacks_order(gpus, choice);
        // Until NVML has answered, a probe would not know which GPUs it is about.
        let knows_gpus = self.nvidia.source().state != SourceState::Pending;
        if knows_gpus && (round.needs(Fact::OpenCl) || wants_order) {
            self.probe.start(round, gpus, self.nvidia.driver_version());
        }
    }
}
