//! This replica's worker. Workflows cannot move between threads, so it has one of its own.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::RuntimeOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

use super::Shared;
use super::activities::{Activities, HEARTBEAT};
use super::gate::GateWorkflow;
use super::workflow::RunWorkflow;

pub const RUNS_IN_MEMORY: usize = 1000;
const CALLS_AT_ONCE: usize = 1000;
const TURNS_AT_ONCE: usize = 100;

/// How long a run's next turn waits for the replica that has it in memory, which may be dead.
const WAIT_FOR_OWN_REPLICA: Duration = Duration::from_secs(2);

const START_AGAIN: Duration = Duration::from_secs(5);

pub fn spawn(shared: Arc<Shared>) -> std::io::Result<()> {
    let (runtime, working) = (tokio::runtime::Handle::current(), shared.tasks.token());
    let thread = std::thread::Builder::new().name("temporal".into()).spawn(move || {
        let _working = working;
        runtime.block_on(async {
            while let Err(error) = work(&shared).await {
                tracing::error!(%error, "the Temporal worker failed, and starts again");
                if shared.stop.run_until_cancelled(tokio::time::sleep(START_AGAIN)).await.is_none() {
                    break;
                }
            }
        });
    });
    thread.map(drop)
}

async fn work(shared: &Arc<Shared>) -> Result<(), Box<dyn Error>> {
    let slots = TunerHolder::builder()
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(TURNS_AT_ONCE))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(TURNS_AT_ONCE))
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(CALLS_AT_ONCE))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
    let options = WorkerOptions::new(&shared.task_queue)
        .deployment_options(WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").to_owned()))
        .tuner(slots.build())
        .max_cached_workflows(RUNS_IN_MEMORY)
        .sticky_queue_schedule_to_start_timeout(WAIT_FOR_OWN_REPLICA)
        .max_heartbeat_throttle_interval(HEARTBEAT)
        .register_activities(Activities(shared.clone()))
        .register_workflow::<RunWorkflow>()?
        .register_workflow::<GateWorkflow>()?;
    let runtime = Runtime::from_current_tokio(RuntimeOptions::builder().heartbeat_interval(None).build()?)?;
    let mut worker = Worker::new(&runtime, shared.client.clone(), options.build())?;
    let shut_down = worker.shutdown_handle();
    let mut running = pin!(worker.run());
    tokio::select! {
        ended = &mut running => return Ok(ended?),
        () = shared.stop.cancelled() => shut_down(),
    }
    Ok(running.await?)
}
