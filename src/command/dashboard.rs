//! `gputop` with no subcommand: the dashboard.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

use super::{BadUsage, Place, block_on, list, say};
use crate::dashboard::app::{App, Mode, Options};
use crate::dashboard::terminal::{self, Abilities, Colors, Exit, Feed, Screen};
use crate::dashboard::theme::Themes;
use crate::feed::Origin;
use crate::feed::player::Player;
use crate::feed::recorder::Recorder;
use crate::feed::recording::Recording;
use crate::model::Text;
use crate::report::Filter;
use crate::select::hook;
use crate::settings::{Interval, Settings};

/// What a shell reports for a program that a signal ended, less the signal's number.
const SIGNALLED: u8 = 128;

#[derive(Default, PartialEq, clap::Args)]
pub struct Args {
    /// Time between readings
    #[arg(short, long, value_name = "SECONDS")]
    interval: Option<Interval>,
    /// Also write a recording, for --replay
    #[arg(long, value_name = "FILE", conflicts_with_all = ["demo", "replay"])]
    record: Option<PathBuf>,
    /// Let --record replace an existing file
    #[arg(long, requires = "record")]
    overwrite: bool,
    /// Disable pins, masks, tests, signals and commands
    #[arg(long)]
    read_only: bool,
    /// A built-in theme, or one from the settings folder
    #[arg(long, value_name = "NAME")]
    theme: Option<String>,
    /// How many colours to use, whatever the terminal says
    #[arg(long)]
    colors: Option<Colors>,
    /// Draw with ASCII only
    #[arg(long)]
    ascii: bool,
    /// Draw with Unicode, whatever the locale says
    #[arg(long, conflicts_with = "ascii")]
    unicode: bool,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(args: Args, place: &Place) -> Result<ExitCode> {
    if !io::stdout().is_terminal() {
        let advice = "--record needs a terminal; without one, use `gputop stream > FILE`";
        ensure!(args.record.is_none(), BadUsage::saying(advice));
        return block_on(list::run(
            list::Args { filter: args.filter, ..Default::default() },
            place,
        ));
    }
    let options = args.options().map_err(BadUsage)?;
    let origins = place.origins()?;
    let alias = |origin: &Origin| origin.host().map(Text::from);
    let aliases = origins.iter().filter_map(alias).collect();
    let mut recorder = args.recorder(&origins)?;
    let (feed, mode) = feed(place, origins)?;

    let mut screen = Screen::open(args.abilities(), options.settings.mouse)?;
    let mut app = App::new(options, mode, aliases);
    // Snapshots are parsed on the worker, so that a large one delays no key.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let ending = runtime.block_on(terminal::run(&mut app, &mut screen, feed, recorder.as_mut()));
    drop(runtime);
    let is_listening = screen.leave();
    recorder.map(Recorder::finish).transpose()?;
    Ok(match ending? {
        Exit::Refused(mistake) => bail!(BadUsage(anyhow!(mistake))),
        Exit::Quit if is_listening => {
            farewell(&app);
            ExitCode::SUCCESS
        }
        Exit::Quit => ExitCode::SUCCESS,
        Exit::Signalled(signal) => (SIGNALLED + signal.as_raw() as u8).into(),
    })
}

impl Args {
    fn options(&self) -> Result<Options> {
        let mut settings = Settings::load()?;
        settings.interval = self.interval.unwrap_or(settings.interval);
        Ok(Options {
            themes: Themes::load(self.theme.as_ref().unwrap_or(&settings.theme))?,
            settings,
            filter: self.filter.clone(),
            read_only: self.read_only,
            is_recording: self.record.is_some(),
        })
    }

    fn recorder(&self, origins: &[Origin]) -> Result<Option<Recorder>> {
        let Some(path) = &self.record else { return Ok(None) };
        let advice = "a recording covers one host; run `gputop stream --host NAME` for each";
        ensure!(origins.len() == 1, BadUsage::saying(advice));
        Recorder::create(path, self.overwrite).map(Some)
    }

    fn abilities(&self) -> Abilities {
        let found = Abilities::detect(|name| std::env::var(name).ok());
        Abilities {
            colors: self.colors.unwrap_or(found.colors),
            unicode: (found.unicode || self.unicode) && !self.ascii,
        }
    }
}

fn feed(place: &Place, origins: Vec<Origin>) -> Result<(Feed, Mode)> {
    if let Some(path) = &place.recorded.replay {
        let player = Player::new(Recording::at(path)?)?;
        let mode =
            Mode::Replay { extent: player.timeline().extent(), elapsed: Duration::ZERO, speed: 1 };
        return Ok((Feed::Replay(Box::new(player)), mode));
    }
    Ok(if place.recorded.demo {
        (Feed::Demo, Mode::Demo)
    } else {
        (Feed::Live(origins), Mode::Live)
    })
}

fn farewell(app: &App) {
    hook::wake_shell();
    if let Some(notice) = app.notice.as_ref().filter(|notice| notice.is_error) {
        say(&notice.text);
    } else if app.has_requests_in_flight() {
        say("the last change may not have been made");
    } else if let Some(host) = app.changed_host() {
        say(&host.snapshot.programs_see);
        if let Some(hook) = host.snapshot.choice.unfollowed() {
            say(hook.caveat());
            say("to apply the selection just once, run: eval \"$(gputop env)\"");
        }
    }
}
