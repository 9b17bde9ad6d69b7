//! Whole screens, as a terminal shows them. `INSTA_UPDATE=always` accepts changed ones.

use gputop::dashboard::app::Message;
use gputop::feed::Update;
use gputop::feed::demo;
use gputop::model::{JobRecord, Snapshot, TestNews};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{Machine, Stage, emulator};

const SMALL: (u16, u16) = (80, 24);
const VIEWS: [&str; 12] = ["", "\t", "\r", "\tj\r", "o", "e", "U", "R", "?", "t", "x\r", "/py"];

pub fn demo_frames() -> Vec<Snapshot> {
    let mut recording = demo::recording().unwrap();
    std::iter::from_fn(|| recording.next_frame().unwrap()).map(|(_, snapshot)| snapshot).collect()
}

pub fn workstation() -> Stage {
    let mut stage = Stage::new(&[]);
    demo_frames().into_iter().take(25).for_each(|snapshot| stage.show(0, snapshot));
    stage
}

/// A scenario through the real collector, less what depends on the machine that runs the test.
fn collected(machine: &Machine) -> Snapshot {
    let mut snapshot: Snapshot = serde_json::from_value(machine.snapshot()).unwrap();
    snapshot.gpus.iter_mut().for_each(|gpu| gpu.samples = Default::default());
    let (time, uptime_ms) = Default::default();
    Snapshot { host: "node".into(), time, uptime_ms, machine: Default::default(), ..snapshot }
}

pub fn screen(stage: &mut Stage, size: (u16, u16)) -> String {
    let mut terminal = emulator(size);
    stage.painter.forget();
    terminal.process(stage.paint(size).as_bytes());
    terminal.screen().rows(0, size.0).map(|row| row.trim_end().to_owned()).join("\n")
}

/// A question that needs the whole screen takes the header's place.
fn is_whole(screen: &str) -> bool {
    screen.starts_with(" gputop") || screen.ends_with("y yes · n no")
}

#[test]
fn each_scenario_fits_80x24() {
    for name in ["h100", "nvswitch", "quadro-and-teslas", "dual-board", "mig"] {
        let mut stage = Stage::new(&[]);
        stage.show(0, collected(&Machine::named(name)));
        insta::assert_snapshot!(name, screen(&mut stage, SMALL));
    }
}

#[test]
fn scrolling_sideways_ends_with_the_text_and_is_undone_by_a_wider_screen() {
    for view in ["", "o"] {
        let mut stage = workstation();
        stage.press(view);
        let (wide, at_first) = (screen(&mut stage, (250, 40)), screen(&mut stage, SMALL));
        stage.press(&"l".repeat(50));
        let at_the_end = screen(&mut stage, SMALL);
        assert_ne!(at_the_end, at_first);
        stage.press("h");
        assert_ne!(screen(&mut stage, SMALL), at_the_end);
        assert!(view.is_empty() || screen(&mut stage, (250, 40)) == wide);
    }
}

#[test]
fn a_long_command_in_the_queue_scrolls_to_its_end() {
    let command = format!("python sweep.py {}--last-flag", "--layer 4096 ".repeat(9));
    let waiting = JobRecord { id: 7, command: Some((&*command).into()), ..JobRecord::default() };
    let mut stage = Stage::new(&[]);
    stage.show(0, Snapshot { queue: Some(vec![waiting]), ..demo_frames().remove(0) });
    stage.press("J");
    let at_first = screen(&mut stage, SMALL);
    assert!(at_first.contains("sweep.py") && !at_first.contains("--last-flag"), "{at_first}");
    stage.press(&"l".repeat(50));
    let at_the_end = screen(&mut stage, SMALL);
    assert!(at_the_end.contains("--last-flag"), "{at_the_end}");
    assert_eq!(at_the_end.lines().nth(2), at_first.lines().nth(2), "the columns moved");
}

#[test]
fn each_view() {
    for (name, keys, size) in [
        ("large", "jpjp0", (160, 44)),
        ("tiny", "", (20, 5)),
        ("in-depth", "jjjv", (120, 35)),
        ("ranks", "\t\r", (120, 35)),
        ("gpu", "j\r", SMALL),
        ("process", "\tj\r", SMALL),
        ("tree", "\tTl", (100, 24)),
        ("filter", "/ML 2:c\rI", SMALL),
        ("topology", "o", (110, 36)),
        ("events", "e", SMALL),
        ("users", "U", SMALL),
        ("help", "?", (140, 44)),
        ("test-menu", "t", SMALL),
        ("signal", "jx\r", SMALL),
        ("tiny-signal", "jx\r", (20, 5)),
        ("zoomed", "j]]]]", (100, 30)),
    ] {
        let mut stage = workstation();
        stage.press(keys);
        insta::assert_snapshot!(name, screen(&mut stage, size));
    }
}

#[test]
fn test_results_take_the_process_panes_place() {
    let mut stage = workstation();
    stage.press("jjjjjjjt\r");
    for line in [
        r#"{"test":"fp32","gpu":"7","verdict":"pass","value":41.2,"unit":"TFLOP/s","percent_of_peak":91}"#,
        r#"{"running":"fp64","gpu":"7","done":0.5,"seconds_left":3,"note":""}"#,
    ] {
        stage.send(Message::Test(serde_json::from_str::<TestNews>(line).unwrap()));
    }
    insta::assert_snapshot!("results", screen(&mut stage, SMALL));
}

#[test]
fn a_fleet() {
    let mut stage = Stage::new(&["studio", "node01", "node02", "node03"]);
    stage.show(0, demo_frames().remove(0));
    stage.show(1, collected(&Machine::named("nvswitch")));
    stage.send(Message::Feed(2, Update::Down("Connection refused".into())));
    insta::assert_snapshot!("fleet", screen(&mut stage, (100, 10)));
}

#[test]
fn wide_characters_keep_every_column_in_line() {
    let mut snapshot = demo_frames().remove(0);
    snapshot.gpus[0].name = "显卡显卡显卡显卡显卡".into();
    snapshot.gpus[5].processes.clear();
    snapshot.gpus[0].processes[0].user = Some("研究员研究员".into());
    snapshot.gpus[0].processes[0].command = Some("训练".repeat(40).as_str().into());
    let mut stage = Stage::new(&[]);
    stage.show(0, snapshot);
    for columns in [79, 80] {
        let text = screen(&mut stage, (columns, 34));
        let wide = text.lines().filter(|line| line.contains(['显', '研']));
        let edges = wide
            .map(|line| (unicode_width::UnicodeWidthStr::width(line), line.ends_with(['│', '╮'])));
        assert_eq!(edges.collect_vec(), [(columns.into(), true); 2], "{text}");
    }
}

#[test]
fn wide_characters_survive_a_move_by_one_column() {
    let (mut stage, size) = (Stage::new(&[]), (120, 40));
    let mut terminal = emulator(size);
    for command in ["a训练模型", "训练模型", "a训练模型", "ab训练"] {
        let mut snapshot = demo_frames().remove(0);
        snapshot.gpus[0].processes[0].command = Some(command.into());
        stage.show(0, snapshot);
        terminal.process(stage.paint(size).as_bytes());
        let text = terminal.screen().contents();
        assert!(text.contains(&format!(" {command} ")), "{command}: {text}");
    }
}

#[test]
fn frames_sent_as_changes_add_up_to_the_whole_screen() {
    let looks = |terminal: &vt100::Parser, row| {
        let look = |column| {
            let cell = terminal.screen().cell(row, column)?;
            let text = cell.contents().trim().to_owned();
            let ink = (!text.is_empty()).then(|| (cell.fgcolor(), cell.bold()));
            Some((text, ink, cell.bgcolor(), cell.inverse()))
        };
        (0..).map_while(look).collect_vec()
    };
    // Themes with a background of their own and without, and a dialog over the graphs.
    for (keys, size) in [("", (160, 48)), ("c", (150, 40)), ("jjccc", (80, 24)), ("t", (120, 35))] {
        let [mut stage, mut whole] = [(); 2].map(|()| Stage::new(&[]));
        let mut terminal = emulator(size);
        let mut sent = String::new();
        for (second, snapshot) in demo_frames().into_iter().enumerate() {
            for stage in [&mut stage, &mut whole] {
                stage.show(0, snapshot.clone());
                stage.press(if second == 5 { keys } else { "" });
            }
            let changes = stage.paint(size);
            terminal.process(changes.as_bytes());
            sent += &changes;
            assert_eq!(stage.paint(size), "", "nothing is sent when nothing changes");

            let mut fresh = emulator(size);
            whole.painter.forget();
            fresh.process(whole.paint(size).as_bytes());
            for row in 0..size.1 {
                assert_eq!(looks(&terminal, row), looks(&fresh, row), "{keys:?} {second} {row}");
            }
        }
        assert!(sent.contains('@'), "graphs were moved by the terminal");
    }
}

#[test]
fn every_view_survives_every_size_and_count() {
    let model = demo_frames().remove(0);
    let sizes = [0, 1, 2, 5, 11, 20, 39, 41, 73]
        .into_iter()
        .cartesian_product([0, 1, 2, 3, 5, 11, 12, 19, 35]);
    for (count, keys) in [0, 1, 8, 64].into_iter().cartesian_product(VIEWS) {
        let mut snapshot = model.clone();
        snapshot.gpus = (0..count).map(|index| model.gpus[index % 6].clone()).collect();
        (0..).zip(&mut snapshot.gpus).for_each(|(index, gpu)| gpu.index = index);
        let mut stage = Stage::new(&[]);
        stage.show(0, snapshot);
        stage.press(keys);
        sizes.clone().for_each(|size| _ = stage.paint(size));
        for size in [(20, 5), (184, 39), (400, 120)] {
            assert!(is_whole(&screen(&mut stage, size)), "{count} GPUs, {keys:?}, {size:?}");
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]
    #[test]
    fn no_run_of_keys_breaks_a_screen(keys in "[\t\r\x1b jkmpdrutvxy/<>ITEoeURD?c0-6+zl!\\[\\]-]{0,60}", size in (20..130u16, 5..45u16)) {
        static FRAMES: std::sync::LazyLock<Vec<Snapshot>> = std::sync::LazyLock::new(demo_frames);
        let mut stage = Stage::new(&["a", "b"]);
        for (turn, key) in keys.chars().enumerate() {
            stage.show(turn % 2, FRAMES[turn % FRAMES.len()].clone());
            stage.press(&key.to_string());
            stage.paint(size);
        }
        prop_assert!(is_whole(&screen(&mut stage, size)));
    }
}
