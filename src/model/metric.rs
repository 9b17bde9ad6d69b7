//! The one table of per-GPU numbers. JSON, CSV, Prometheus, the details view, the polling
//! schedule and the manual all derive from it.

use enum_map::Enum;
use enumset::EnumSetType;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Text, Unit};

/// How often a metric is worth asking the driver for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Every interval.
    Live,
    /// Every interval, but only for the GPU whose detail is on screen.
    Focus,
    /// Every few seconds.
    Slow,
    /// Once.
    Fixed,
}

macro_rules! metrics {
    ($($name:ident: $key:literal, $unit:ident, $pace:ident, $label:literal, $help:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enum, EnumSetType)]
        #[enumset(no_super_impls)]
        pub enum Metric { $(#[doc = $help] $name),* }

        impl Metric {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The JSON key and CSV column, which ends in the unit.
            pub fn key(self) -> &'static str { match self { $(Self::$name => $key),* } }
            pub fn unit(self) -> Unit { match self { $(Self::$name => Unit::$unit),* } }
            pub fn pace(self) -> Pace { match self { $(Self::$name => Pace::$pace),* } }
            pub fn label(self) -> &'static str { match self { $(Self::$name => $label),* } }
            pub fn help(self) -> &'static str { match self { $(Self::$name => $help),* } }

            pub fn from_key(key: &str) -> Option<Self> {
                match key { $($key => Some(Self::$name),)* _ => None }
            }
        }
    };
}

metrics! {
    Utilization: "utilization_percent", Percent, Live, "load", "Share of time with any kernel running, however small";
    SmActivity: "sm_activity_percent", Percent, Focus, "SM activity", "Share of multiprocessors that had work";
    Occupancy: "sm_occupancy_percent", Percent, Focus, "occupancy", "Share of the multiprocessors' warp slots in use";
    TensorActivity: "tensor_activity_percent", Percent, Focus, "tensor activity", "Share of time the tensor cores were working";
    Fp16Activity: "fp16_activity_percent", Percent, Focus, "FP16 activity", "Share of time the FP16 units were working, apart from the tensor cores";
    Fp32Activity: "fp32_activity_percent", Percent, Focus, "FP32 activity", "Share of time the FP32 units were working";
    Fp64Activity: "fp64_activity_percent", Percent, Focus, "FP64 activity", "Share of time the FP64 units were working";
    IntegerActivity: "integer_activity_percent", Percent, Focus, "integer activity", "Share of time the integer units were working";
    MemoryActivity: "memory_activity_percent", Percent, Focus, "memory bus", "How busy the memory bus was";
    Encoder: "encoder_percent", Percent, Focus, "encoder", "Video encoder load";
    Decoder: "decoder_percent", Percent, Focus, "decoder", "Video decoder load";
    MemoryTotal: "memory_total_bytes", Bytes, Live, "memory total", "Memory on the GPU, or the host's where it is shared";
    MemoryUsed: "memory_used_bytes", Bytes, Live, "memory used", "Memory that programs hold";
    MemoryReserved: "memory_reserved_bytes", Bytes, Live, "memory reserved", "Memory that the driver keeps for itself";
    MemoryFree: "memory_free_bytes", Bytes, Live, "memory free", "Memory left to allocate";
    MemoryUnattributed: "memory_unattributed_bytes", Bytes, Live, "unattributed", "Used memory that no visible process accounts for";
    GttTotal: "gtt_total_bytes", Bytes, Fixed, "GTT total", "Host memory that the GPU may map";
    GttUsed: "gtt_used_bytes", Bytes, Live, "GTT used", "Host memory that the GPU has mapped";
    Temperature: "temperature_celsius", Celsius, Live, "temperature", "Temperature of the chip";
    TemperatureLimit: "temperature_limit_celsius", Celsius, Fixed, "temp limit", "Temperature at which the chip slows itself down";
    MemoryTemperature: "memory_temperature_celsius", Celsius, Focus, "memory temp", "Temperature of the memory";
    Power: "power_watts", Watts, Live, "power", "Power drawn by the board";
    PowerLimit: "power_limit_watts", Watts, Slow, "power limit", "Power above which clocks are lowered";
    PowerLimitDefault: "power_limit_default_watts", Watts, Fixed, "default limit", "The power limit that the card came with";
    Fan: "fan_percent", Percent, Focus, "fan", "Fan setting";
    FanSpeed: "fan_speed_rpm", Rpm, Focus, "fan speed", "Measured fan speed";
    CoreClock: "core_clock_mhz", Megahertz, Focus, "core clock", "Clock of the multiprocessors";
    CoreClockMax: "core_clock_max_mhz", Megahertz, Fixed, "core clock max", "Highest core clock";
    MemoryClock: "memory_clock_mhz", Megahertz, Focus, "memory clock", "Clock of the memory";
    MemoryClockMax: "memory_clock_max_mhz", Megahertz, Fixed, "memory clock max", "Highest memory clock";
    PerformanceState: "performance_state", Count, Focus, "P-state", "Performance state, from 0 (fastest) to 15";
    PcieSent: "pcie_tx_bytes_per_second", BytesPerSecond, Focus, "PCIe sent", "Data from the GPU over PCIe";
    PcieReceived: "pcie_rx_bytes_per_second", BytesPerSecond, Focus, "PCIe received", "Data to the GPU over PCIe";
    NvlinkSent: "nvlink_tx_bytes_per_second", BytesPerSecond, Focus, "NVLink sent", "Data from the GPU over all NVLinks";
    NvlinkReceived: "nvlink_rx_bytes_per_second", BytesPerSecond, Focus, "NVLink received", "Data to the GPU over all NVLinks";
    PcieGeneration: "pcie_generation", Count, Focus, "PCIe gen", "PCIe generation now; it drops while the GPU is idle";
    PcieGenerationMax: "pcie_generation_max", Count, Fixed, "PCIe gen max", "Best PCIe generation";
    PcieWidth: "pcie_lanes", Count, Slow, "PCIe lanes", "PCIe lanes in use";
    PcieWidthMax: "pcie_lanes_max", Count, Fixed, "PCIe lanes max", "PCIe lanes that the GPU could use";
    NumaNode: "numa_node", Count, Fixed, "NUMA node", "The host's memory node nearest to the GPU";
    DisplayAttached: "display_attached", Flag, Slow, "display attached", "A monitor is plugged in; some headless cards claim one";
    DisplayActive: "display_active", Flag, Slow, "display active", "The GPU has a display set up, with or without a monitor";
    Watchdog: "watchdog", Flag, Slow, "watchdog", "The driver ends kernels that run too long";
    WatchdogTimeout: "watchdog_timeout_ms", Milliseconds, Slow, "watchdog timeout", "How long a kernel may run, where the driver says";
    MaxAllocation: "max_allocation_bytes", Bytes, Fixed, "OpenCL buffer", "Largest single buffer that OpenCL reports; CUDA has no such limit";
    ConstantMemory: "constant_memory_bytes", Bytes, Fixed, "constant memory", "Largest constant buffer";
    LocalMemory: "local_memory_bytes", Bytes, Fixed, "local memory", "Local (shared) memory of one work-group";
    Bar1Total: "bar1_total_bytes", Bytes, Fixed, "BAR1 total", "GPU memory that the host can map at once";
    Bar1Used: "bar1_used_bytes", Bytes, Slow, "BAR1 used", "GPU memory that the host has mapped";
    Cores: "cores", Count, Fixed, "cores", "FP32 lanes";
    MemoryBusWidth: "memory_bus_bits", Count, Fixed, "memory bus bits", "Width of the memory bus";
    EccCorrected: "ecc_corrected_errors", Count, Slow, "ECC corrected", "Memory errors corrected since the driver loaded";
    EccUncorrected: "ecc_uncorrected_errors", Count, Slow, "ECC uncorrected", "Memory errors not corrected since the driver loaded";
    RemappedRows: "remapped_rows", Count, Slow, "remapped rows", "Faulty memory rows replaced by spares";
    RemapPending: "row_remap_pending", Flag, Slow, "remap pending", "A faulty row stays in use until the GPU is reset";
    RemapFailed: "row_remap_failed", Flag, Slow, "remap failed", "A faulty row could not be replaced";
    RetirementPending: "page_retirement_pending", Flag, Slow, "retirement due", "A faulty page stays in use until the GPU is reset (before Ampere)";
    SwitchLinksUp: "nvswitch_links_up", Count, Slow, "NVLinks up", "Its links to NVSwitch that are up";
    SwitchLinksDown: "nvswitch_links_down", Count, Slow, "NVLinks down", "Its links to NVSwitch that are down";
    OutsideFabric: "outside_fabric", Flag, Slow, "outside fabric", "It has not joined the NVSwitch fabric, so CUDA cannot use it";
}

impl Metric {
    /// Whether a working GPU can read zero. Drivers also write 0 for "no such reading".
    pub fn can_be_zero(self) -> bool {
        use Metric::*;
        let clocks = CoreClock | CoreClockMax | MemoryClock | MemoryClockMax;
        let link = PcieGeneration | PcieGenerationMax | PcieWidth | PcieWidthMax;
        let sizes =
            MemoryTotal | Bar1Total | Cores | MemoryBusWidth | PowerLimit | PowerLimitDefault;
        !(clocks | link | sizes).contains(self)
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key())
    }
}

impl<'de> Deserialize<'de> for Metric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = Text::deserialize(deserializer)?;
        Self::from_key(&key).ok_or_else(|| de::Error::custom("no such reading"))
    }
}
