//! AMD and Intel GPUs, from small trees under a sysroot.

use serde_json::json;

use crate::assert_has;
use crate::support::sysroot::{INTEL, NVIDIA};
use crate::support::{Machine, eventually};

#[test]
fn a_radeon_follows_the_nvidia_gpus_with_its_readings() {
    let machine = Machine::named("dual-board");
    let card = machine.add_radeon(0, "00:09.0");
    machine.fill(&card, "card0-DP-1/status=connected\ncard0-DP-1/enabled=enabled");
    machine.fill("sys/module/amdgpu/parameters", "lockup_timeout=10000,60000");
    let wanted = json!({
        "index": 2, "vendor": "amd", "name": "Radeon PRO W7800", "pci": "0000:00:09.0",
        "utilization_percent": 37, "temperature_celsius": 53, "power_watts": 68.0,
        "memory_free_bytes": 31927042048u64, "gtt_used_bytes": 1048576, "core_clock_mhz": 1200,
        "core_clock_max_mhz": 2500, "pcie_generation": 4, "display_active": true,
        "watchdog": true, "watchdog_timeout_ms": 60000, "connectors": [{"name": "DP-1"}],
    });
    assert_has(&machine.snapshot()["gpus"][2], wanted);
}

#[test]
fn intel_and_unknown_drivers_get_what_is_known() {
    let machine = Machine::bare();
    let i915 = machine.add_card(0, "03:00.0", INTEL, "i915");
    machine.fill(
        &i915,
        "gt_act_freq_mhz=600\ngt/gt0/rc6_residency_ms=5\nengine/rcs0/preempt_timeout_ms=640",
    );
    let xe = machine.add_card(1, "04:00.0", INTEL, "xe");
    machine.fill(
        &xe,
        "device/tile0/gt0/freq0/act_freq=2850\ndevice/tile0/gt0/engines/ccs/job_timeout_ms=5000\n\
         device/tile0/gt0/freq0/throttle/reason_mem_thermal=1\ndevice/tile0/gt0/freq0/throttle/reason_pl1=0",
    );
    machine.add_card(2, "05:00.0", "1ED5:0100", "mtgpu");
    machine.add_card(3, "06:00.0", "1A03:2000", "ast");
    let second = machine.run("gputop stream -i 0.2 --count 2").json_lines().remove(1);
    let wanted = json!([
        {"driver": "i915", "core_clock_mhz": 600, "utilization_percent": 100, "watchdog_timeout_ms": 640},
        {"driver": "xe", "core_clock_mhz": 2850, "utilization_percent": null, "watchdog_timeout_ms": 5000, "throttle": ["thermal"]},
        {"vendor": "other", "memory_total_bytes": null},
    ]);
    assert_has(&second["gpus"], wanted);
}

#[test]
fn a_file_that_is_garbled_or_holds_a_placeholder_costs_one_reading() {
    let machine = Machine::bare();
    let card = machine.add_radeon(0, "03:00.0");
    machine
        .fill(&card, "device/gpu_busy_percent=\u{fffd}x\ndevice/hwmon/hwmon3/temp1_input=-273000");
    machine.fill(&card, "device/pp_dpm_sclk=0: 0Mhz *|1: 0Mhz");
    let wanted = json!({
        "state": "ok", "power_watts": 68.0, "utilization_percent": null,
        "core_clock_mhz": null, "core_clock_max_mhz": null,
        "missing": {"utilization_percent": "failed", "temperature_celsius": "failed"},
    });
    assert_has(&machine.snapshot()["gpus"][0], wanted);
}

#[test]
fn a_slow_file_costs_its_reading_and_one_that_never_answers_costs_its_card() {
    let machine = Machine::bare();
    machine.add_radeon(0, "03:00.0");
    machine.add_radeon(1, "04:00.0");
    let stream = |delay| {
        let delayed = machine.on_opening("card0/device/mem_info_gtt_used", delay);
        machine.run(&format!("{delayed} gputop stream -i 0.5 --count 3")).json_lines().remove(2)
    };
    let sound = json!({"state": "ok", "gtt_used_bytes": 1048576});
    let slow = json!({"state": "ok", "power_watts": 68.0, "missing": {"gtt_used_bytes": "stale"}});
    assert_has(&stream("usleep(300000)")["gpus"], json!([slow, sound]));
    let stuck = json!({"state": "stale", "power_watts": null});
    assert_has(&stream("for (;;) pause()")["gpus"], json!([stuck, sound]));
}

#[test]
fn a_client_counts_once_for_each_gpu_with_vram_and_gtt_apart() {
    let machine = Machine::bare();
    machine.add_radeon(0, "03:00.0");
    machine.add_radeon(1, "04:00.0");
    let client = |bus, engine| {
        format!(
            "drm-pdev:\t0000:{bus}:00.0|drm-client-id:\t7|drm-memory-vram:\t2 MiB|drm-resident-vram:\t2048 KiB|drm-memory-gtt:\t4096|drm-engine-{engine}:\t9 ns"
        )
    };
    machine.add_client(40, "systemd", &[&client("03", "gfx")]);
    machine.add_client(
        900,
        "game",
        &[&client("03", "gfx"), &client("03", "gfx"), &client("04", "compute")],
    );
    let on = |role| json!({"processes": [{"pid": 900, "role": role, "memory_bytes": 2 << 20, "gtt_bytes": 4096, "command": "game --flag"}]});
    assert_has(&machine.snapshot()["gpus"], json!([on("G"), on("C")]));
}

#[test]
fn rocm_work_is_found_through_kfd_and_its_load_is_unknown() {
    let machine = Machine::bare();
    machine.add_radeon(0, "03:00.0");
    machine.add_kfd_node(1, 0, 3, 0, &[]);
    machine.fill("sys/class/kfd/kfd/proc/77", "vram_1001=5000");
    let wanted =
        json!([{"pid": 77, "role": "C", "memory_bytes": 5000, "utilization_percent": null}]);
    assert_has(&machine.snapshot()["gpus"][0]["processes"], wanted);
}

#[test]
fn a_partial_process_list_says_why() {
    let machine = Machine::bare();
    machine.add_radeon(0, "03:00.0");
    machine.add_client(900, "old", &["pos:\t0"]);
    assert!(machine.run("gputop list").ok().contains("this kernel reports no known figures"));
    // As with `hidepid=2`.
    machine.run("rm -r root/proc/1").ok();
    assert!(machine.run("gputop list").ok().contains("some processes need root"));
}

#[test]
fn hives_are_groups_and_masks_use_rocms_own_order() {
    let machine = Machine::named("h100");
    for (node, card, bus, hive, peer) in
        [(2, 3, 0x14, 7, 3), (3, 2, 0x13, 7, 2), (4, 0, 0x11, 9, 5), (5, 1, 0x12, 9, 4)]
    {
        machine.add_radeon(card, &format!("{bus:x}:00.0"));
        machine.add_kfd_node(node, card, bus, hive, &[peer]);
    }
    let groups = json!([{"kind": "xgmi", "gpus": [1, 2]}, {"kind": "xgmi", "gpus": [3, 4]}]);
    assert_has(&machine.snapshot()["groups"], groups);
    assert!(machine.run("gputop topology").ok().contains("The amdgpu driver has no CrossFire"));
    machine.run("gputop pin 1 4").fails(0, "programs see 1,4 as hip:0,1");
    let show = "sh -c 'echo $ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$GPU_DEVICE_ORDINAL/$CUDA_VISIBLE_DEVICES'";
    assert_eq!(machine.run(&format!("gputop run -- {show}")).ok(), "2,0/0,1/0,1/");
}

#[test]
fn a_sleeping_gpu_is_not_woken_and_an_idle_one_is_let_go() {
    let mut machine = Machine::playing("[[gpu]]");
    machine.log_calls();
    let nvidia = machine.add_pci("01:00.0", NVIDIA, Some("nvidia"));
    let radeon = machine.add_radeon(0, "03:00.0") + "/device";
    for device in [&nvidia, &radeon] {
        machine.fill(
            device,
            "power/runtime_status=suspended\npower/control=auto\npower/runtime_suspended_time=9",
        );
    }
    let asleep = json!({"state": "asleep", "utilization_percent": null, "missing": {"power_watts": "asleep"}});
    assert_has(&machine.snapshot()["gpus"], json!([asleep, asleep]));
    machine.run("gputop doctor");
    assert_eq!(machine.read("calls"), "");

    machine.fill(&nvidia, "power/runtime_status=active");
    let _stream = machine.start("gputop stream -i 0.2 >/dev/null");
    eventually("NVML to be closed", || {
        machine.read("calls").contains("nvmlShutdown").then_some(())
    });
}

#[test]
fn an_apu_has_its_gtt_too() {
    let machine = Machine::bare();
    let card = machine.add_radeon(0, "c1:00.0");
    let files = "hwmon/hwmon3/in1_label=vddnb\nmem_info_vram_total=536870912
        mem_info_gtt_total=51539607552\ngpu_busy_percent=0";
    machine.fill(&format!("{card}/device"), files);
    machine.add_kfd_node(1, 0, 0xc1, 0, &[]);
    let pool = json!({ "memory_total_bytes": (48_u64 << 30) + (512 << 20), "memory_used_bytes": 257 << 20 });
    assert_has(&machine.snapshot()["gpus"][0], pool);
    machine.run("gputop run --free 600M -- true").ok();
}

#[test]
fn the_link_is_the_slots_and_not_that_of_the_cards_own_switch() {
    let machine = Machine::bare();
    let mut folder = "sys/devices/pci0000:00".to_owned();
    for (address, ids, speed, lanes) in [
        ("00:01.0", "8086:A70D", "32.0", 16),
        ("01:00.0", "8086:4FA1", "16.0", 8),
        ("02:01.0", "8086:4FA4", "2.5", 1),
        ("03:00.0", INTEL, "2.5", 1),
    ] {
        folder += &format!("/0000:{address}");
        machine
            .fill(&folder, &format!("uevent=DRIVER=xe|PCI_ID={ids}|PCI_SLOT_NAME=0000:{address}"));
        for which in ["current", "max"] {
            machine.fill(
                &folder,
                &format!("{which}_link_speed={speed} GT/s PCIe\n{which}_link_width={lanes}"),
            );
        }
    }
    machine.link("sys/class/drm/card0/device", &folder);
    let link = json!({ "pcie_generation": 4, "pcie_lanes": 8, "pcie_lanes_max": 8 });
    assert_has(&machine.snapshot()["gpus"][0], link);
}

#[test]
fn xe_and_radeon_have_their_own_sensors() {
    let machine = Machine::bare();
    let xe = machine.add_card(0, "03:00.0", INTEL, "xe");
    let sensors = "energy2_input=5000000\npower2_max=190000000\npower2_cap=400000000
        fan1_input=0\nfan2_input=1350";
    machine.fill(&format!("{xe}/device/hwmon/hwmon2"), sensors);
    let radeon = machine.add_card(1, "04:00.0", "1002:6798", "radeon");
    machine.fill(&radeon, "device/hwmon/hwmon3/freq1_input=925000000");
    let xe = json!({ "power_watts": 0.0, "power_limit_watts": 190.0, "fan_speed_rpm": 1350 });
    let snapshots = machine.run("gputop stream -i 0.2 --count 2").json_lines();
    assert_has(&snapshots[1]["gpus"], json!([xe, { "core_clock_mhz": 925 }]));
}

#[test]
fn amdgpu_reports_throttling_and_memory_errors() {
    let machine = Machine::bare();
    let device = machine.add_radeon(0, "03:00.0") + "/device";
    let throttle = |bits: u64| {
        let table = [[120, 0, 1, 3].as_slice(), &[0xff; 108], &bits.to_le_bytes()].concat();
        machine.write(&format!("root/{device}/gpu_metrics"), table);
        machine.snapshot()["gpus"][0].clone()
    };
    const PACKAGE_POWER: u64 = 1;
    const HOTSPOT: u64 = 1 << 36;
    assert_has(&throttle(PACKAGE_POWER), json!({ "throttle": ["power_cap"] }));
    assert_has(&throttle(HOTSPOT), json!({ "throttle": ["thermal"], "status": "thermal" }));
    machine.fill(&device, "hwmon/hwmon3/temp1_crit=100000");
    assert_has(&throttle(HOTSPOT), json!({ "throttle": [] }));
    machine.fill(&device, "hwmon/hwmon3/temp2_crit=110000\nhwmon/hwmon3/temp2_input=100000");
    assert_has(&throttle(HOTSPOT), json!({ "throttle": [] }));
    machine.fill(&device, "hwmon/hwmon3/temp2_input=109000");
    assert_has(&throttle(HOTSPOT), json!({ "throttle": ["thermal"] }));

    let counts =
        "umc_err_count=ue: 1|ce: 4\ngfx_err_count=ue: 0|ce: 1\npcie_bif_err_count=ue: 7|ce: 7";
    machine.fill(&format!("{device}/ras"), counts);
    let errors = json!({ "ecc_uncorrected_errors": 1, "ecc_corrected_errors": 5, "status": "memory_errors" });
    assert_has(&throttle(0), errors);
}
