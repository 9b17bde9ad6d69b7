//! GPU names as users type them.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use crate::judge::display;
use crate::model::device::{self, Device};
use crate::model::{Gpu, Needs, PciAddress, Text};

/// Only `display` needs more than the list of GPUs.
pub fn needs(arguments: &[String]) -> Needs {
    if names(arguments).contains("display") { display::needs() } else { Needs::default() }
}

/// The GPUs that drive a display. Errs if that is not known of one.
pub fn displays(gpus: &[Gpu]) -> Result<Vec<Device<'_>>> {
    let mut found = Vec::new();
    for gpu in gpus {
        match display::drives_display(gpu) {
            Ok(true) => found.push(Device::whole(gpu)),
            Ok(false) => {}
            Err(unread) => bail!("GPU {} may drive a display: {unread}", gpu.index),
        }
    }
    Ok(found)
}

/// Splits arguments into names; commas and spaces both separate.
pub fn names(arguments: &[String]) -> impl Iterator<Item = &str> {
    let names = arguments.iter().flat_map(|argument| argument.split([',', ' ', '\t', '\n']));
    names.filter(|name| !name.is_empty())
}

/// The devices that the arguments name, in order and without repeats.
pub fn resolve<'a>(arguments: &[String], gpus: &'a [Gpu]) -> Result<Vec<Device<'a>>> {
    ensure!(names(arguments).next().is_some(), "no GPU was named");
    let found: Vec<_> = names(arguments).map(|name| find(name, gpus)).try_collect()?;
    Ok(found.into_iter().flatten().unique_by(|device| device.id()).collect())
}

/// The devices that one name stands for. Only `display` may stand for none.
pub fn find<'a>(name: &str, gpus: &'a [Gpu]) -> Result<Vec<Device<'a>>> {
    let everything = || gpus.iter().flat_map(Device::family);
    let by_index = |index: u32| {
        let gpu = gpus.iter().find(|gpu| gpu.index == index);
        gpu.map(Device::whole)
            .with_context(|| format!("there is no GPU {index}; {}", inventory(gpus)))
    };
    let shown = Text::new(name);

    if name == "display" {
        return displays(gpus);
    }
    if range(name).is_some() {
        return indices(name)?.map(by_index).collect();
    }
    if let Ok(address) = name.parse::<PciAddress>() {
        let gpu = gpus.iter().find(|gpu| gpu.pci == Some(address));
        return Ok(vec![Device::whole(
            gpu.with_context(|| format!("there is no GPU at {address}"))?,
        )]);
    }
    if name.starts_with("cuda:") {
        bail!("{shown} depends on each program's mask; use the index that `gputop list` shows");
    }
    let named = |device: &Device<'_>| {
        let id = device.id();
        let begins =
            |id: &str| id.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        device.to_string() == name
            || **id == *name
            || device.mig_path().is_some_and(|path| path == name)
            || id.is_uuid() && (begins(id) || begins(&id[4..]))
    };
    match everything().filter(named).collect_vec() {
        none if none.is_empty() => bail!(
            "no GPU is called `{shown}`; use an index, a range, a UUID, a PCI address or `display` ({})",
            inventory(gpus)
        ),
        one if one.len() == 1 => Ok(one),
        several => bail!("`{shown}` fits GPUs {}; give more of the UUID", device::list(&several)),
    }
}

/// An index or a range. The history knows GPUs by no other name.
pub fn indices(name: &str) -> Result<RangeInclusive<u32>> {
    let (first, last) = range(name.trim()).context("use an index or a range, such as 3 or 0-3")?;
    ensure!(first <= last, "the range {name} runs backwards; write {last}-{first}");
    Ok(first..=last)
}

/// Short numbers are indices; long ones, such as `12345678-1234`, begin a UUID.
fn range(name: &str) -> Option<(u32, u32)> {
    let index = |digits: &str| digits.parse().ok().filter(|_| digits.len() < 8);
    let (first, last) = name.split_once('-').unwrap_or((name, name));
    Some((index(first)?, index(last)?))
}

fn inventory(gpus: &[Gpu]) -> String {
    match gpus {
        [] => "none was found, and `gputop doctor` says why".into(),
        [only] => format!("this machine has only GPU {}", only.index),
        _ => format!(
            "this machine has GPUs {}",
            device::ranges(&gpus.iter().map(|gpu| gpu.index).collect_vec())
        ),
    }
}
