//! Says whether each GPU is sound, and follows it from the PCI bus to a program's environment.
//!
//! `evidence` reads the machine and changes nothing; the checks are pure functions of it.

mod evidence;
mod hardware;
mod health;
mod masks;
mod opencl;

pub use evidence::Evidence;

use crate::model::{Check, Diagnosis, Gpu, Severity, Text};

const FABRIC_REMEDY: &str =
    "`systemctl status nvidia-fabricmanager` says why; its version must be the driver's";

pub fn diagnose(evidence: &Evidence, expected_gpus: Option<usize>) -> Diagnosis {
    let mut found = Findings::default();
    if let Some(expected) = expected_gpus {
        health::count(&evidence.snapshot.gpus, expected, &mut found);
    }
    health::check(evidence, &mut found);
    hardware::check(evidence, &mut found);
    opencl::check(evidence, &mut found);
    masks::check(evidence, &mut found);
    hardware::explain_barring(&evidence.snapshot, &mut found);
    Diagnosis { checks: found.0 }
}

/// What is known of a host whose doctor could not be asked.
pub fn unreached(error: anyhow::Error) -> Diagnosis {
    let mut found = Findings::default();
    found.say(Severity::Error, "host-unreached", error);
    Diagnosis { checks: found.0 }
}

#[derive(Default)]
struct Findings(Vec<Check>);

impl Findings {
    fn ok(&mut self, id: &str, message: impl Into<Text>) {
        self.say(Severity::Ok, id, message);
    }

    fn say(&mut self, severity: Severity, id: &str, message: impl Into<Text>) {
        self.0.push(Check {
            id: id.into(),
            gpu: None,
            severity,
            message: message.into(),
            remedy: None,
        });
    }

    /// What `check` finds is about this GPU alone.
    fn about(&mut self, gpu: &Gpu, check: impl FnOnce(&mut Self)) {
        let mut own = Self::default();
        check(&mut own);
        self.0.extend(own.0.into_iter().map(|check| Check { gpu: Some(gpu.index), ..check }));
    }

    fn has_error(&self) -> bool {
        self.0.iter().any(|check| check.severity == Severity::Error)
    }

    fn add(
        &mut self,
        severity: Severity,
        id: &str,
        message: impl Into<Text>,
        remedy: impl Into<Text>,
    ) {
        let (id, message, remedy) = (id.into(), message.into(), Some(remedy.into()));
        self.0.push(Check { id, gpu: None, severity, message, remedy });
    }
}
