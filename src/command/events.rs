//! `gputop events`: what has happened to the GPUs, or happens now.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::stretch::Stretch;
use super::{BadUsage, Place, print_json_lines, print_lines, say};
use crate::clock;
use crate::feed::Update;
use crate::feed::live::Following;
use crate::judge::Judge;
use crate::model::{Event, EventKind, Incident, Moment};
use crate::protocol::Demand;
use crate::report;
use crate::select::target;
use crate::settings::Settings;

const USUAL_EVENTS: Moment = Moment::Ago(Duration::from_hours(24));

#[derive(clap::Args)]
#[group(id = "events")]
pub struct Args {
    /// From then on, such as 7d, 03:00 or yesterday [default: 24h, or now with --follow]
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Only up to then
    #[arg(long, value_name = "TIME", conflicts_with = "follow")]
    until: Option<Moment>,
    /// Only what happened to these GPUs, such as 0,4-7, and gaps in the history
    #[arg(long, value_name = "INDEX,..", value_delimiter = ',', value_parser = target::indices)]
    gpu: Vec<RangeInclusive<u32>>,
    /// Go on printing events as they happen; this needs no history
    #[arg(short, long)]
    follow: bool,
    /// Leave out jobs that start or end, and gaps in the history
    #[arg(long)]
    faults: bool,
    /// Print JSON, one line for each event
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, place: &Place) -> Result<()> {
    let settings = Settings::load().map_err(BadUsage)?;
    if args.since.is_some() || !args.follow {
        let mut stretch = Stretch::read(args.since.or(Some(USUAL_EVENTS)), &settings)?;
        if let Some(until) = args.until {
            let end = until.resolve(clock::now(), &TimeZone::system());
            let advice = "--until must be later than --since, which is 24h unless given";
            ensure!(end > stretch.ledger.since, BadUsage::saying(advice));
            stretch.ledger.events.retain(|event| event.time <= end);
            stretch.ledger.events.iter_mut().for_each(|event| end_gap_by(end, event));
        }
        ensure!(
            args.follow || stretch.ledger.recorded_ms > 0,
            "{}",
            stretch.coverage().unwrap_or_default()
        );
        if args.faults
            && let Some(gaps) = stretch.coverage()
        {
            say(gaps);
        }
        args.print(stretch.ledger.events)?;
    }
    if !args.follow {
        return Ok(());
    }
    let demand = Demand { interval: settings.interval.0, ..Demand::complete(Judge::needs()) };
    let mut collector = Following::start(place.local()?, demand);
    let mut is_down = false;
    loop {
        let events = match collector.next().await? {
            Update::Snapshot(snapshot) => {
                is_down = false;
                snapshot.events
            }
            // Whoever relies on these lines must hear that there will be none.
            Update::Down(why) if !is_down => {
                is_down = true;
                let why = format!("the GPUs cannot be watched: {why}").into();
                vec![Event::new(clock::now(), None, Incident::RecordingFailed { why })]
            }
            Update::Down(_) | Update::Reply(_) => continue,
        };
        args.print(events)?;
    }
}

fn end_gap_by(end: Timestamp, event: &mut Event) {
    if let Some(Incident::NotRecorded { seconds }) = event.incident {
        let seconds = seconds.min(end.duration_since(event.time).as_secs().unsigned_abs());
        *event = Event::new(event.time, None, Incident::NotRecorded { seconds });
    }
}

impl Args {
    fn print(&self, mut events: Vec<Event>) -> Result<()> {
        let is_gap = |event: &Event| matches!(event.incident, Some(Incident::NotRecorded { .. }));
        events.retain(|event| !self.faults || event.kind != EventKind::Job && !is_gap(event));
        if !self.gpu.is_empty() {
            let is_named = |index| self.gpu.iter().any(|range| range.contains(&index));
            events.retain(|event| event.gpu.is_none_or(is_named));
        }
        if self.json || events.is_empty() {
            return print_json_lines(&events);
        }
        let zone = TimeZone::system();
        print_lines(events.iter().map(|event| report::events::line(event, &zone)))
    }
}
