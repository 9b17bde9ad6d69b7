//! Tests of the pure selection logic, from typed names to emitted variables.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::environment::{Environment, MARKER, Site};
use super::pick::{self, Need};
use super::plan::Plan;
use super::runtime::fixtures::set as variables;
use super::runtime::{self, Spelling};
use super::target;
use crate::model::Variable::*;
use crate::model::device::{self, Device};
use crate::model::fixtures::{machine, process, seeded};
use crate::model::units::GIB;
use crate::model::*;

fn indices(devices: &[Device<'_>]) -> Vec<u32> {
    devices.iter().map(|device| device.gpu.index).collect()
}

fn seen(snapshot: &Snapshot, pairs: &[(Variable, &str)]) -> Vec<u32> {
    indices(&runtime::visible(snapshot, &variables(pairs)).unwrap())
}

fn entries(snapshot: &Snapshot, indices: &[u32]) -> Vec<Entry> {
    indices.iter().map(|&index| Device::whole(snapshot.gpu(index).unwrap()).entry()).collect()
}

fn failure(snapshot: &Snapshot) -> String {
    Plan::of(snapshot).err().expect("the plan should fail").to_string()
}

#[test]
fn pins_that_cannot_be_honoured_are_errors() {
    let mut snapshot = machine(&["nvidia"; 3]);
    snapshot.choice.saved.pinned = entries(&snapshot, &[2, 0]);
    snapshot.choice.inherited = variables(&[(CudaVisibleDevices, "0,1")]);
    let plan = Plan::of(&snapshot).unwrap();
    assert_eq!(indices(&plan.devices), [0]);
    assert!(plan.notices[0].contains("pinned GPU 2 is dropped"));

    snapshot.choice.inherited = variables(&[(CudaVisibleDevices, "1")]);
    assert!(failure(&snapshot).contains("every pinned GPU (2,0)"));
    snapshot.choice.inherited.clear();
    snapshot.gpus[2].state = GpuState::Lost;
    assert_eq!(failure(&snapshot), "the pinned GPU 2 is lost");
    snapshot.gpus.pop();
    assert!(failure(&snapshot).ends_with("is gone"));
}

#[test]
fn a_lost_gpu_turns_indices_into_uuids() {
    let mut snapshot = machine(&["nvidia"; 3]);
    snapshot.gpus[0].state = GpuState::Lost;
    snapshot.choice.saved.masked = entries(&snapshot, &[1]);
    let plan = Plan::of(&snapshot).unwrap();
    let emitted = runtime::variables(&snapshot, &plan.devices, Spelling::Indices);
    assert_eq!(emitted[&CudaVisibleDevices], *snapshot.gpus[2].id);
}

#[test]
fn names_resolve_or_say_why_not() {
    let snapshot = machine(&["nvidia"; 4]);
    let resolve =
        |text: &str| target::resolve(&[text.into()], &snapshot.gpus).map(|found| indices(&found));
    assert_eq!(resolve("3, 0-1 3").unwrap(), [3, 0, 1]);
    assert_eq!(resolve("GPU-AB,acac,00000000:04:00.0").unwrap(), [1, 2, 3]);
    for (name, cause) in [
        ("4", "this machine has GPUs 0-3"),
        ("3-1", "runs backwards"),
        ("cuda:0", "use the index"),
        ("GPU-a", "fits GPUs 0-3"),
        ("0-4000000", "no GPU 4"),
        (",", "no GPU was named"),
    ] {
        assert!(resolve(name).unwrap_err().to_string().contains(cause), "{name}");
    }
}

/// The environment after applying an export of `wanted`.
fn exported(before: &Environment, wanted: &Variables) -> Environment {
    let marker = before.export(wanted).into_iter().find(|(name, _)| *name == MARKER);
    Environment {
        current: wanted.clone(),
        marker: marker.and_then(|(_, value)| value),
        ..before.clone()
    }
}

#[test]
fn an_export_is_no_ceiling_until_it_is_edited_or_carried_away() {
    let original = variables(&[(CudaVisibleDevices, "0,1")]);
    let narrowed = variables(&[(CudaVisibleDevices, "1"), (CudaDeviceOrder, "PCI_BUS_ID")]);
    let shell =
        exported(&Environment { current: original.clone(), ..Environment::default() }, &narrowed);
    assert_eq!(shell.inherited(), original);

    let mut edited = shell.clone();
    edited.current.insert(CudaVisibleDevices, "0".into());
    assert_eq!(edited.inherited(), edited.current);

    let some = Some("7".to_owned());
    for site in [
        Site { host: "other".into(), ..Site::default() },
        Site { job: some.clone(), ..Site::default() },
        Site { step: some, ..Site::default() },
    ] {
        assert_eq!(Environment { site, ..shell.clone() }.inherited(), narrowed);
    }
}

fn picked(snapshot: &Snapshot, count: usize, memory: Option<u64>) -> Result<Vec<u32>, String> {
    let selected = device::all(&snapshot.gpus).collect_vec();
    let need = Need { count, memory, shares: false };
    let found = pick::best_set(snapshot, &selected, need);
    found.map(|devices| indices(&devices)).ok_or_else(|| pick::obstacles(&selected, need))
}

#[test]
fn picking_prefers_linked_gpus_and_leaves_displays_for_last() {
    let mut snapshot = machine(&["nvidia"; 5]);
    snapshot.gpus[0].readings.set(Metric::DisplayActive, Ok(1.0));
    snapshot.topology = Topology::from_fn(5, |a, b| {
        Route(Some(if a * b == 8 { Path::Nvlink } else { Path::System }), None)
    });
    assert_eq!(picked(&snapshot, 1, None), Ok(vec![1]));
    assert_eq!(picked(&snapshot, 2, None), Ok(vec![2, 4]));
    assert_eq!(picked(&snapshot, 5, None), Ok(vec![1, 2, 3, 4, 0]));
}

#[test]
fn a_memory_need_accepts_the_emptiest_occupied_gpu() {
    let mut snapshot = machine(&["nvidia"; 3]);
    for (gpu, free) in snapshot.gpus.iter_mut().zip([30, 50, 70]) {
        gpu.processes.push(process(100 + gpu.index, Role::Compute, 80 - free));
        gpu.readings.set(Metric::MemoryFree, Ok((free * GIB) as f64));
    }
    snapshot.gpus[2].readings.claim = Ok(Some(Claim { pid: Some(9), ..Claim::default() }));
    assert_eq!(picked(&snapshot, 1, Some(20 * GIB)), Ok(vec![1]));
    let holders = picked(&snapshot, 1, None).unwrap_err();
    assert!(
        holders.contains("GPU 0 is used by python (ml, pid 100)")
            && holders.contains("claimed by pid 9")
    );
}

prop_compose! {
    /// Mixed vendors and models, with CUDA's and ROCm's orders unlike the bus's.
    fn machines()(drivers in prop::collection::vec(select(&["nvidia", "amdgpu", "xe"][..]), 1..8))
        (ranks in Just((0..drivers.len()).collect_vec()).prop_shuffle(), drivers in Just(drivers)) -> Snapshot
    {
        let mut snapshot = machine(&drivers);
        for (position, gpu) in snapshot.gpus.iter_mut().enumerate() {
            let earlier = (0..drivers.len()).filter(|&other| drivers[other] == drivers[position] && ranks[other] < ranks[position]);
            let rank = earlier.count() as u32;
            gpu.name = format!("Model {position}").into();
            match gpu.vendor {
                Vendor::Nvidia => gpu.cuda_ordinal = Some(rank),
                Vendor::Amd => gpu.rocm_ordinals = vec![rank],
                _ if rank == 0 => gpu.memory_kind = MemoryKind::Shared,
                _ => {}
            }
        }
        snapshot
    }
}

fn inherited_masks() -> impl Strategy<Value = Variables> {
    let names = &[
        CudaVisibleDevices,
        RocrVisibleDevices,
        HipVisibleDevices,
        GpuDeviceOrdinal,
        ZeAffinityMask,
    ][..];
    let masks =
        prop::collection::btree_map(select(names), "([0-3],){0,3}([0-3]|-1|GPU-ab|x)?", 0..3);
    (masks, any::<bool>()).prop_map(|(mut masks, by_bus)| {
        masks.extend(by_bus.then(|| (CudaDeviceOrder, "PCI_BUS_ID".into())));
        masks
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn the_emitted_environment_yields_exactly_the_chosen_gpus_in_order(
        mut snapshot in machines(),
        inherited in inherited_masks(),
        named in subsequence((0..8).collect_vec(), 0..5).prop_shuffle(),
        pins in 0..4_usize,
        spelling in select(&[Spelling::Indices, Spelling::Uuids][..]),
        rocm_layer in select(&[RocmLayer::Rocr, RocmLayer::Hip][..]),
    ) {
        let named = named.into_iter().filter(|&index| snapshot.gpu(index).is_some()).collect_vec();
        let (pinned, masked) = named.split_at(pins.min(named.len()));
        let saved = Selection { pinned: entries(&snapshot, pinned), masked: entries(&snapshot, masked) };
        snapshot.choice = Choice { saved, inherited, rocm_layer, ..Choice::default() };

        let allowed = indices(&runtime::visible(&snapshot, &snapshot.choice.inherited).unwrap());
        let wanted = if pinned.is_empty() { &allowed[..] } else { pinned };
        let mut expected = wanted.iter().copied().filter(|i| allowed.contains(i) && !masked.contains(i)).collect_vec();
        let Ok(plan) = Plan::of(&snapshot) else {
            prop_assert!(!pinned.is_empty() && expected.is_empty());
            return Ok(());
        };
        // Each runtime numbers its own GPUs, and Level Zero cannot be reordered.
        expected.sort_by_key(|&index| match snapshot.gpus[index as usize].vendor {
            Vendor::Nvidia => 0,
            Vendor::Amd => 1,
            _ => 2 + allowed.iter().position(|&other| other == index).unwrap(),
        });
        let emitted = runtime::variables(&snapshot, &plan.devices, spelling);
        prop_assert_eq!(indices(&runtime::visible(&snapshot, &emitted).unwrap()), expected);
    }

    #[test]
    fn no_mask_text_shows_a_gpu_twice_or_survives_failing_closed(
        snapshot in machines(),
        name in select(&[CudaVisibleDevices, RocrVisibleDevices, HipVisibleDevices, ZeAffinityMask][..]),
        mask in "([0-9,.x +-]|GPU-|MIG-|a|\\PC){0,12}",
    ) {
        prop_assert!(seen(&snapshot, &[(name, &mask)]).iter().all_unique());
        let closed = runtime::nothing(&variables(&[(name, &mask)]));
        prop_assert!(runtime::visible(&snapshot, &closed).unwrap().is_empty());
    }

    #[test]
    fn a_printed_list_names_the_same_gpus(chosen in subsequence((0..8).collect_vec(), 1..8).prop_shuffle()) {
        let snapshot = machine(&["nvidia"; 8]);
        let found = target::resolve(&[device::ranges(&chosen)], &snapshot.gpus).unwrap();
        prop_assert_eq!(indices(&found), chosen);
    }
}
