//! A worker's view of the work queues: which it pulls from, and in what order.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use cuzk_core::Lane;
use cuzk_filecoin::{CircuitId, Priority, Request};
use tokio_stream::StreamExt;

use super::Result;
use super::broker::Broker;

/// A task that has not been acknowledged or reported on for this long goes to another worker.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(12);
/// One pull in this many goes through the queues backwards, so that none starves.
const BACKWARDS_EVERY: usize = 16;
/// How long a worker leaves alone a circuit that it has failed at.
const REST_PERIOD: Duration = Duration::from_secs(60);
/// The time limit for one pull. If the server has given a task to a pull that timed out, no worker gets that task until
/// [`ACK_WAIT`] has passed.
const PULL_TIMEOUT: Duration = Duration::from_secs(5);

/// What a worker knows of a circuit whose key file it has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyState {
    /// The key is being checked, and the worker pulls none of the circuit's tasks meanwhile.
    Opening,
    /// The key is sound and fits.
    Open,
    /// The key did not open, or a front has rejected an answer. This lasts for [`REST_PERIOD`].
    RestingSince(Instant),
}

impl KeyState {
    /// Whether this is a rest that is over, so that the key should be tried again.
    pub(super) fn has_expired(self) -> bool {
        matches!(self, Self::RestingSince(start) if start.elapsed() >= REST_PERIOD)
    }
}

/// The lane of the tasks in one queue.
fn lane_of(priority: Priority, circuit: CircuitId) -> Lane {
    let mut request = Request::new(circuit.kind, 0);
    request.priority = priority;
    request.lane()
}

/// A lane's queues of some priorities, highest first.
pub(super) struct Queues {
    lane: Lane,
    priorities: &'static [Priority],
    consumers: BTreeMap<(Priority, CircuitId), PullConsumer>,
    /// How many pulls have returned a task.
    pulls: usize,
}

impl Queues {
    pub(super) fn new(lane: Lane, priorities: &'static [Priority]) -> Self {
        Self { lane, priorities, consumers: BTreeMap::new(), pulls: 0 }
    }

    /// The most urgent task for any of `circuits`, of which the first are preferred.
    pub(super) async fn pull(
        &mut self,
        broker: &Broker,
        circuits: &[CircuitId],
    ) -> Result<Option<(CircuitId, Message)>> {
        let of_priority = |&priority| circuits.iter().map(move |&circuit| (priority, circuit));
        let mut order = Vec::from_iter(self.priorities.iter().flat_map(of_priority));
        order.retain(|&(priority, circuit)| lane_of(priority, circuit) == self.lane);
        if self.pulls % BACKWARDS_EVERY == BACKWARDS_EVERY - 1 {
            order.reverse();
        }
        for (priority, circuit) in order {
            let pull = self.pull_from(broker, priority, circuit);
            let pulled = tokio::time::timeout(PULL_TIMEOUT, pull).await;
            match pulled.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(None) => {}
                Ok(Some(message)) => {
                    self.pulls += 1;
                    return Ok(Some((circuit, message)));
                }
                Err(error) => {
                    // The server may have lost its consumers.
                    self.consumers.clear();
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    async fn pull_from(
        &mut self,
        broker: &Broker,
        priority: Priority,
        circuit: CircuitId,
    ) -> Result<Option<Message>> {
        let stores = broker.stores().await?;
        let consumer = match self.consumers.entry((priority, circuit)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let subjects = broker.queue_subject(priority, circuit);
                let name = subjects.replace('.', "_");
                let config = pull::Config {
                    durable_name: Some(name.clone()),
                    filter_subject: format!("{subjects}.>"),
                    ack_wait: ACK_WAIT,
                    ..Default::default()
                };
                unknown.insert(stores.work.get_or_create_consumer(&name, config).await?)
            }
        };
        consumer.fetch().max_messages(1).messages().await?.next().await.transpose()
    }
}
