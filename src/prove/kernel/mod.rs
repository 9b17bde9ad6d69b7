//! The test kernels. All of this runs in a child, which carries out one order after another.
//!
//! A rate is reported only for work whose every result was compared with what it should be.

mod arithmetic;
mod bench;
mod cl;
mod cuda;
mod flops;
mod format;
mod latency;
mod load;
mod memory;
mod order;
mod pattern;
mod peers;
mod product;
mod sampler;
mod socket;
#[cfg(test)]
mod stuck_bits;
mod tally;
mod tensor;
mod transfer;

use std::io::{self, BufRead};
use std::sync::mpsc;

use anyhow::{Result, bail};

use self::bench::{Bench, Stop};
use self::cl::ClQueue;
use self::order::report;
pub use self::order::{Order, Report, TensorPath};
use self::peers::Peers;
use crate::helper;
use crate::model::{Finding, Test, Verdict};
use crate::source::sysfs::Dir;

/// Takes orders on standard input, and exits at once when that closes.
pub fn serve(root: &Dir) -> Result<()> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        for line in io::stdin().lock().lines().map_while(Result::ok) {
            let _ = sender.send(line);
        }
        helper::exit_now(0);
    });
    // Making a context takes longer than most tests, so each is kept for the next order.
    let (mut queue, mut peers) = (None, Peers::default());
    for line in orders {
        let order: Order = serde_json::from_str(&line)?;
        let finding = match &order.peer {
            Some(peer) => peers.copy(&order, peer),
            None => carry_out(&order, &mut queue, root),
        };
        report(&match finding {
            Ok(finding) => Report::Done(Verdict::Pass, finding),
            Err(error) => {
                let verdict = error.downcast_ref().map_or(Verdict::Error, Stop::verdict);
                Report::Done(verdict, Finding::saying(error))
            }
        })?;
    }
    Ok(())
}

fn carry_out(order: &Order, queue: &mut Option<ClQueue>, root: &Dir) -> Result<Finding> {
    let queue = match queue {
        Some(queue) => queue,
        None => {
            if let Some(address) = order.device.pci {
                socket::move_near(root, address);
            }
            queue.insert(ClQueue::open(&order.device)?)
        }
    };
    let bench = Bench::new(queue, order);
    match order.test {
        Test::Fp32 => arithmetic::rate(&bench, flops::load::<f32>(&bench)?),
        Test::Fp64 => arithmetic::rate(&bench, flops::load::<f64>(&bench)?),
        Test::Tensor => arithmetic::tensor(&bench),
        Test::Repeat => arithmetic::repeat(&bench),
        Test::Burn => arithmetic::burn(&bench),
        Test::Bandwidth => memory::bandwidth(&bench),
        Test::Memory => memory::patterns(&bench),
        Test::Alloc => memory::largest_buffer(&bench),
        Test::Transfer => transfer::measure(&bench),
        Test::Latency => latency::measure(&bench),
        Test::P2p | Test::Accept | Test::Doctor => bail!("{} is no test of one GPU", order.test),
    }
}
