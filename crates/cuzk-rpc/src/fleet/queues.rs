//! A worker's view of the work queues: which it pulls from, and in what order.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use cuzk_filecoin::{CircuitId, Priority};
use tokio_stream::StreamExt;

use super::Result;
use super::broker::Broker;

/// A task that has not been acknowledged or reported on for this long goes to another worker.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(12);
/// Every so many pulls go through the queues backwards, so that none starves.
const BACKWARDS_EVERY: usize = 16;
/// How long a worker leaves alone a circuit that it has failed at.
const REST: Duration = Duration::from_secs(60);
/// A server that holds a task for a pull that was given up keeps it until `ACK_WAIT` has passed.
const PULL_TIMEOUT: Duration = Duration::from_secs(5);

/// What a worker knows of a circuit whose key file it has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Opening,
    Open,
    RestingSince(Instant),
}

impl Standing {
    /// `None` is a circuit that has not been tried since its last rest.
    pub(super) fn current(known: Option<&Self>) -> Option<Self> {
        known.copied().filter(
            |standing| !matches!(standing, Self::RestingSince(start) if start.elapsed() >= REST),
        )
    }
}

/// The queues of some priorities, highest first.
pub(super) struct Queues {
    priorities: &'static [Priority],
    consumers: BTreeMap<(Priority, CircuitId), PullConsumer>,
    pulls: usize,
}

impl Queues {
    pub(super) fn new(priorities: &'static [Priority]) -> Self {
        Self { priorities, consumers: BTreeMap::new(), pulls: 0 }
    }

    /// The most urgent task for any of `circuits`, of which the first are preferred.
    pub(super) async fn pull(
        &mut self,
        broker: &Broker,
        circuits: &[CircuitId],
    ) -> Result<Option<(CircuitId, Message)>> {
        let of_priority = |&priority| circuits.iter().map(move |&circuit| (priority, circuit));
        let mut order = Vec::from_iter(self.priorities.iter().flat_map(of_priority));
        if self.pulls % BACKWARDS_EVERY == BACKWARDS_EVERY - 1 {
            order.reverse();
        }
        for queue in order {
            let pulled = tokio::time::timeout(PULL_TIMEOUT, self.pull_from(broker, queue)).await;
            if let Some(message) = pulled
                .unwrap_or_else(|late| Err(late.into()))
                .inspect_err(|_| self.consumers.clear())?
            {
                self.pulls += 1;
                return Ok(Some((queue.1, message)));
            }
        }
        Ok(None)
    }

    async fn pull_from(
        &mut self,
        broker: &Broker,
        queue: (Priority, CircuitId),
    ) -> Result<Option<Message>> {
        let stores = broker.stores().await?;
        let consumer = match self.consumers.entry(queue) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let subjects = broker.queue(queue.0, queue.1);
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
