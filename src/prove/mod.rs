//! Runs test kernels on GPUs: decides where, watches the children, and judges the rates.

pub mod acceptance;
mod assess;
pub mod kernel;
mod runner;
mod subject;
mod watch;

pub use runner::{Step, TestPlan, run};
pub use subject::{Subject, concern};
