//! An external processor for Damocles. Its parent starts one for each stage, writes a task on each line of its standard
//! input, and reads the replies, in any order, from its standard output.

mod lines;
mod replicas;
mod stage;
mod tasks;

use std::io::{self, BufReader, Write, stdin, stdout};
use std::sync::Arc;
use std::time::Duration;

use cuzk_rpc::ProofClient;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::Error;
use lines::{Line, reply};
use replicas::Replicas;
pub use stage::Stage;
use tasks::Task;

/// How long tasks may still take once the input has ended. The parent has then usually gone.
const FAREWELL: Duration = Duration::from_secs(5);

/// Serves `stage` on this process's standard input and output, until the input ends. A sector whose files take longer
/// than `read_timeout` is faulty.
pub async fn run(stage: Stage, daemon: ProofClient, read_timeout: Duration) -> Result<(), Error> {
    let replicas = Arc::new(Replicas::new(read_timeout));
    writeln!(stdout(), "{stage} processor ready").map_err(Error::Pipe)?;
    let reader = tokio::task::spawn_blocking(move || start_tasks(stage, &daemon, &replicas));
    let tasks = reader.await.unwrap_or_else(|error| Err(error.into())).map_err(Error::Pipe)?;
    tokio::time::timeout(FAREWELL, tasks.join_all()).await.ok();
    Ok(())
}

/// Returns the tasks that are under way when the input ends. Lines are parsed in turn, so only one is in memory.
fn start_tasks(
    stage: Stage,
    daemon: &ProofClient,
    replicas: &Arc<Replicas>,
) -> io::Result<JoinSet<()>> {
    let mut input = BufReader::with_capacity(1 << 20, stdin().lock());
    let mut tasks = JoinSet::new();
    while let Some(line) = Line::read(&mut input, stage.longest_line())? {
        let id = line.id();
        let span = tracing::info_span!("task", %stage, id);
        match line.json().and_then(|json| Task::parse(stage, json)) {
            Ok(task) => {
                let (daemon, replicas) = (daemon.clone(), replicas.clone());
                let work = async move { reply(id, task.run(&daemon, &replicas).await) };
                tasks.spawn(work.instrument(span));
            }
            Err(fault) => span.in_scope(|| reply(id, Err(fault))),
        }
        line.finish(&mut input)?;
        while tasks.try_join_next().is_some() {}
    }
    Ok(tasks)
}
