//! Generates and uploads a pending witness a chunk at a time, while the card takes the MSMs of the chunks before.

use std::cell::Cell;
use std::sync::{Arc, mpsc};
use std::thread;

use super::chunks::ColumnChunk;
use super::plan::Plan;
use crate::Error;
use crate::base::threads::Stop;
use crate::driver::{Context, Stream};
use crate::kernels::{CardWitness, first_aux_column};
use crate::proof::pending::PendingWitness;

/// The kernels' end of the thread that generates a witness.
pub(super) struct Arrivals {
    /// The words of columns that are known to be on the card.
    words: Cell<usize>,
    /// After each chunk, the word at which it ends.
    uploaded: mpsc::Receiver<Result<usize, Error>>,
}

impl Arrivals {
    /// Runs `prove` while a thread fills `on_card` from `pending`. The plan must be for that one witness.
    pub(super) fn during<T>(
        context: &Arc<Context>,
        plan: Plan<'_>,
        pending: &mut PendingWitness<'_>,
        on_card: &CardWitness<'_>,
        stop: Stop<'_>,
        prove: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let stream = Stream::new(context)?;
        on_card.upload_outline(&stream, &pending.outline.inputs, &pending.outline.wide)?;
        let mut upload = move |chunk: ColumnChunk<'_>| {
            stop.check()?;
            let end_column = 64 * chunk.words().end;
            let witness = pending
                .generate(end_column.saturating_sub(first_aux_column(plan.layout.inputs)))?;
            on_card.upload_part(
                &stream,
                plan.layout.inputs,
                witness,
                chunk.words(),
                chunk.elements(0),
            )?;
            Ok(chunk.words().end)
        };
        let (sender, uploaded) = mpsc::channel();
        let upload_all = move || {
            for outcome in plan.column_chunks().map(&mut upload) {
                let has_failed = outcome.is_err();
                if sender.send(outcome).is_err() || has_failed {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("cuzk-witness".into());
            thread.spawn_scoped(scope, upload_all).map_err(Error::Thread)?;
            // Dropping it ends the thread, also after an error.
            let arrivals = Self { words: Cell::new(0), uploaded };
            prove(&arrivals)
        })
    }

    /// Returns once the columns are on the card up to word `end`.
    pub(super) fn wait_for(&self, end: usize) -> Result<(), Error> {
        while self.words.get() < end {
            self.words.set(self.uploaded.recv().map_err(|_| Error::Stopped)??);
        }
        Ok(())
    }
}
