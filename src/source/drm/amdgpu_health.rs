//! Throttling and memory errors, as the amdgpu driver reports them.

use crate::model::{Missing, Reading, Throttle};
use crate::source::sysfs::{Dir, field};

// Bits of the kernel's `SMU_THROTTLER_*`, which mean the same on every chip.
/// Limits on power and on current.
const POWER: u64 = 0xff | 0xff << 16;
/// Sensors on the chip, its memory and its regulators. Bit 33 is an APU's processor cores.
const THERMAL: u64 = 0xfff << 32 & !(1 << 33);
/// The one of those that RDNA 3 and 4 set nearly all the time.
const HOTSPOT: u64 = 1 << 36;
/// A regulator or the board has raised an alarm.
const ALARM: u64 = 1 << 44 | 1 << 45 | 1 << 47;

/// Firmware sets a thermal bit on some cool cards, so one counts only this close to a limit.
const NEAR_LIMIT_MILLIDEGREES: f64 = 15_000.0;
/// The hotspot of a sound card under load comes closer than that.
const HOTSPOT_NEAR_LIMIT_MILLIDEGREES: f64 = 5_000.0;
/// Its number in hwmon, where it is called the junction.
const HOTSPOT_SENSOR: u32 = 2;

/// Links count their errors in the same folder, and those are not errors of memory.
const LINK_BLOCKS: [&str; 2] = ["xgmi_wafl_err_count", "pcie_bif_err_count"];

pub fn throttle(device: &Dir, hwmon: &Dir) -> Reading<Vec<Throttle>> {
    let bits = throttle_bits(&device.bytes("gpu_metrics")?)?;
    let causes = [
        is_too_hot(bits, hwmon).then_some(Throttle::Thermal),
        (bits & POWER != 0).then_some(Throttle::PowerCap),
        (bits & ALARM != 0).then_some(Throttle::Slowdown),
    ];
    Ok(causes.into_iter().flatten().collect())
}

/// `indep_throttle_status`. The table starts with its size, format and revision, and its other
/// versions have only bits whose meaning differs from chip to chip.
fn throttle_bits(table: &[u8]) -> Reading<u64> {
    let offset = match table.get(2..4) {
        Some([1, 3]) => 112,
        Some([2, 2..=4]) => 120,
        _ => return Err(Missing::Unsupported),
    };
    let bytes = table.get(offset..).and_then(<[u8]>::first_chunk).ok_or(Missing::Unsupported)?;
    // The driver fills the table with ones before it writes what it knows.
    Some(u64::from_le_bytes(*bytes)).filter(|&bits| bits != u64::MAX).ok_or(Missing::Unsupported)
}

/// A bit is believed unless the sensors show that it is false.
fn is_too_hot(mut bits: u64, hwmon: &Dir) -> bool {
    let headroom = |sensor: u32| {
        let read = |name| hwmon.number(&format!("temp{sensor}_{name}")).ok();
        Some(read("crit")? - read("input")?)
    };
    if bits & HOTSPOT != 0 && headroom(HOTSPOT_SENSOR) > Some(HOTSPOT_NEAR_LIMIT_MILLIDEGREES) {
        bits &= !HOTSPOT;
    }
    let least_headroom = || (1..=3).filter_map(headroom).reduce(f64::min);
    bits & THERMAL != 0 && least_headroom() <= Some(NEAR_LIMIT_MILLIDEGREES)
}

/// The sum over the chip's blocks. `kind` is `ue` for uncorrected errors and `ce` for corrected.
pub fn error_count(device: &Dir, kind: &str) -> Reading {
    let ras = device.join("ras");
    let files = ras.children("");
    let blocks = files.iter().map(Dir::name);
    let blocks = blocks.filter(|name| name.ends_with("_err_count") && !LINK_BLOCKS.contains(name));
    let count = |name| field(&ras.text(name).ok()?, kind, ':')?.parse::<u32>().ok();
    blocks.filter_map(count).map(f64::from).reduce(|a, b| a + b).ok_or(Missing::Unsupported)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_table_gives_its_bits_only_when_it_is_whole(bits in 0..u64::MAX, length in 0..130_usize) {
            let mut table = [[120, 0, 1, 3].as_slice(), &[0xff; 108], &bits.to_le_bytes()].concat();
            table.truncate(length);
            prop_assert_eq!(throttle_bits(&table).ok(), (length >= 120).then_some(bits));
        }
    }
}
