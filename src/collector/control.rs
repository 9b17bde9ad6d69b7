//! Reads the reader's requests, and ends the collector when the reader goes away.

use std::io::{self, BufRead};
use std::sync::mpsc;

use anyhow::{Result, anyhow};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::actions;
use crate::helper;
use crate::protocol::{Demand, Reply, Request};
use crate::select::store::Store;

pub enum Incoming {
    Demand(Demand),
    Reply(Reply),
}

/// Requests are carried out in order on a thread of their own, so they work while a driver
/// hangs, and those sent just before the reader quit still take effect.
pub fn listen(store: Result<Store>) -> UnboundedReceiver<Incoming> {
    let (sender, receiver) = unbounded_channel();
    std::thread::spawn(move || {
        let mut inspector = None;
        for line in io::stdin().lock().lines().map_while(Result::ok) {
            // A newer reader may know requests that this release does not.
            let Ok(request) = serde_json::from_str(&line) else { continue };
            let incoming = match request {
                Request::Demand(demand) => Incoming::Demand(demand),
                Request::Select(change) => {
                    let kept = store
                        .as_ref()
                        .map_err(|error| anyhow!("{error:#}"))
                        .and_then(|store| store.change(&change));
                    let note = |kept: std::path::PathBuf| {
                        format!("the damaged file is kept as {}", kept.display()).into()
                    };
                    Incoming::Reply(Reply::Selected(
                        kept.map(|kept| kept.map(note)).map_err(Into::into),
                    ))
                }
                Request::Signal(signal, processes) => {
                    Incoming::Reply(Reply::Signalled(actions::signal(signal, &processes)))
                }
                // This blocks for as long as the process is stuck, so it has its own thread.
                Request::Inspect { process, whole_environment } => {
                    let queue = inspector.get_or_insert_with(|| {
                        let (sender, (queue, requests)) = (sender.clone(), mpsc::sync_channel(4));
                        std::thread::spawn(move || {
                            for (process, whole) in requests {
                                let reply = Reply::Inspected(
                                    process,
                                    actions::inspect(process, whole).map_err(Into::into),
                                );
                                let _ = sender.send(Incoming::Reply(reply));
                            }
                        });
                        queue
                    });
                    let _ = queue.try_send((process, whole_environment));
                    continue;
                }
            };
            let _ = sender.send(incoming);
        }
        helper::exit_now(0);
    });
    receiver
}
