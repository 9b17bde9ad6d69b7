//! A cache of answers that can take for ever, such as user names and command lines.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, mpsc};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, timeout_at};

/// A stuck lookup costs one of these threads, and no more are ever started.
const MOST_THREADS: usize = 4;
const MOST_QUEUED: usize = 50_000;

pub struct Lookup<K, V> {
    /// `None` both while the answer is awaited and where there is none.
    answers: HashMap<K, Option<V>>,
    questions: mpsc::Sender<K>,
    answered: UnboundedReceiver<(K, Option<V>)>,
    start_thread: Box<dyn Fn()>,
    threads: usize,
    outstanding: usize,
    /// How many of the outstanding have been waited for already.
    stuck: usize,
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Send + 'static> Lookup<K, V> {
    pub fn new(find: impl Fn(&K) -> Option<V> + Clone + Send + 'static) -> Self {
        let (questions, queue) = mpsc::channel::<K>();
        let queue = Arc::new(Mutex::new(queue));
        let (sender, answered) = unbounded_channel();
        let start_thread = Box::new(move || {
            let (queue, sender, find) = (queue.clone(), sender.clone(), find.clone());
            std::thread::spawn(move || {
                for key in std::iter::from_fn(|| queue.lock().ok()?.recv().ok()) {
                    let value = find(&key);
                    let _ = sender.send((key, value));
                }
            });
        });
        Self {
            answers: HashMap::new(),
            questions,
            answered,
            start_thread,
            threads: 0,
            outstanding: 0,
            stuck: 0,
        }
    }

    /// The answer if it is known. An unknown key is looked up in the background, once.
    pub fn get(&mut self, key: &K) -> Option<&V> {
        if !self.answers.contains_key(key) && self.outstanding < MOST_QUEUED {
            self.answers.insert(key.clone(), None);
            self.outstanding += 1;
            let _ = self.questions.send(key.clone());
            if self.threads < self.outstanding.min(MOST_THREADS) {
                self.threads += 1;
                (self.start_thread)();
            }
        }
        self.answers.get(key)?.as_ref()
    }

    /// Takes in answers, waiting until `due` for those that were asked since the last call.
    pub async fn settle(&mut self, due: Instant) {
        while self.outstanding > 0 {
            let answer = if self.outstanding > self.stuck {
                timeout_at(due, self.answered.recv()).await.ok().flatten()
            } else {
                self.answered.try_recv().ok()
            };
            let Some((key, value)) = answer else { break };
            self.outstanding -= 1;
            self.answers.entry(key).and_modify(|slot| *slot = value);
        }
        self.stuck = self.outstanding;
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K) -> bool) {
        self.answers.retain(|key, _| keep(key));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_lookup_that_never_returns_costs_only_its_own_answer() {
        let mut names = Lookup::new(|&uid: &u32| {
            if uid == 999 {
                std::thread::sleep(std::time::Duration::MAX);
            }
            Some(uid + 1)
        });
        assert_eq!(names.get(&999), None);
        names.settle(Instant::now()).await;
        assert_eq!(names.get(&1), None);
        names.settle(Instant::now() + Duration::from_secs(3600)).await;
        assert_eq!((names.get(&1).copied(), names.get(&999).copied()), (Some(2), None));
    }
}
