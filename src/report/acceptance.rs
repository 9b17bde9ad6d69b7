//! The Markdown report of `accept`, and its ranking of GPUs.

use itertools::Itertools;

use crate::model::units::or_dash;
use crate::model::{Outcome, Test, Verdict};
use crate::prove::acceptance::{Rank, Trial, rank};

const RANK_TITLES: [&str; 6] = ["Host", "GPU", "Model", "Verdict", "Weakest in", "Of the best"];

/// For a terminal.
pub fn ranking(trials: &[Trial]) -> Vec<String> {
    let rows = rank(trials).into_iter().map(|rank| rank_cells(rank).join("\t"));
    super::table([RANK_TITLES.join("\t").to_uppercase()].into_iter().chain(rows))
}

fn rank_cells(Rank { host, card, verdict, weakest }: Rank<'_>) -> [String; 6] {
    let (test, share) = weakest.map(|(test, share)| (test, format!("{share:.0}%"))).unzip();
    [
        host.into(),
        card.gpu.to_string(),
        card.name.to_string(),
        verdict.to_string(),
        or_dash(test),
        or_dash(share),
    ]
}

pub fn markdown(trials: &[Trial]) -> String {
    let mut blocks = vec!["# GPU acceptance test".to_owned()];
    if trials.len() > 1 {
        blocks.push("Each GPU against the best of its model on all hosts:".into());
        blocks.push(table(RANK_TITLES, rank(trials).into_iter().map(rank_cells)));
    }
    blocks.extend(trials.iter().flat_map(host));
    blocks.join("\n\n") + "\n"
}

fn host(trial: &Trial) -> Vec<String> {
    let mut blocks = vec![format!("## {}", plain(&trial.host))];
    blocks.extend(trial.conclusion().map(|Outcome { verdict, finding, .. }| {
        format!("**Verdict: {verdict}.** {}", plain(&finding.detail))
    }));
    let Some(inventory) = &trial.inventory else { return blocks };
    let driver =
        inventory.driver.as_ref().map(|version| format!(", on NVIDIA driver {}", plain(version)));
    blocks.push(format!(
        "Tested at {} with gputop {}{}.",
        inventory.time.strftime("%F %R UTC"),
        plain(&inventory.version),
        driver.unwrap_or_default()
    ));
    let cards = inventory.cards.iter().map(|card| {
        let (serial, vbios) = (or_dash(card.serial.as_ref()), or_dash(card.vbios.as_ref()));
        [
            card.gpu.to_string(),
            card.name.to_string(),
            serial,
            vbios,
            or_dash(card.pci),
            card.id.to_string(),
        ]
    });
    blocks.push(table(["GPU", "Model", "Serial number", "VBIOS", "PCI address", "Id"], cards));

    let of_doctor = trial.outcomes.iter().filter(|outcome| outcome.test == Test::Doctor);
    blocks.push("### Health, before and after the tests".into());
    blocks.push(list(
        of_doctor.map(|outcome| format!("{}: {}", outcome.verdict, outcome.finding.detail)),
    ));

    let of_kernels =
        trial.outcomes.iter().filter(|outcome| Test::ACCEPTANCE.contains(&outcome.test));
    let (untested, tested): (Vec<_>, Vec<_>) = of_kernels
        .partition(|outcome| matches!(outcome.verdict, Verdict::Skipped | Verdict::Error));
    blocks.push("### Results".into());
    let titles = ["Test", "GPU", "Verdict", "Figure", "Of peak", "Of best twin", "Remarks"];
    blocks.push(table(titles, tested.into_iter().map(result_cells)));

    let untested = untested.iter().map(|outcome| {
        format!("{} on GPU {}: {}", outcome.test, outcome.place(), outcome.finding.detail)
    });
    let left_out = trial.cards().filter_map(|card| match &trial.unfinished(card)[..] {
        _ if !card.is_named => Some(format!("GPU {}: it was not named", card.gpu)),
        [] => None,
        tests => Some(format!("{} on GPU {}: not finished", tests.iter().join(", "), card.gpu)),
    });
    let gaps = left_out.chain(untested);
    let gaps = gaps.chain(inventory.unread.iter().map(ToString::to_string));
    blocks.push("### Not tested".into());
    blocks.push(list(gaps.chain(["video engines, display outputs, and the network".into()])));
    blocks
}

fn result_cells(outcome: &Outcome) -> [String; 7] {
    let Outcome { test, verdict, finding, .. } = outcome;
    let percent = |share: Option<f64>| or_dash(share.map(|share| format!("{share:.0}%")));
    [
        test.to_string(),
        outcome.place(),
        verdict.to_string(),
        finding.rate(),
        percent(finding.percent_of_peak),
        percent(finding.percent_of_twin),
        finding.cause.iter().chain([&finding.detail]).join("; "),
    ]
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!("- {}", plain(&item))).join("\n")
}

fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let head = [titles, ["---"; N]].map(|row| row.join(" | "));
    let rows = rows.map(|row| row.iter().map(|cell| plain(cell)).join(" | "));
    head.into_iter().chain(rows).map(|row| format!("| {row} |")).join("\n")
}

/// Names and commands come from outside, and must not become links, tags or cells.
fn plain(text: &str) -> String {
    let escaped =
        |letter| r"\`*_[]<>|&~$".contains(letter).then_some('\\').into_iter().chain([letter]);
    text.chars().flat_map(escaped).collect()
}
