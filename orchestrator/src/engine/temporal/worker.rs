//! This replica's worker. Workflows cannot move between threads, so it has one of its own.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::RuntimeOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

use super::Replica;
use super::activities::{Activities, HEARTBEAT_INTERVAL};
use super::gate::GateWorkflow;
use super::workflow::RunWorkflow;

pub const MAX_CACHED_RUNS: usize = 1000;
const ACTIVITY_SLOTS: usize = 1000;
const STEP_SLOTS: usize = 100;

/// How long a run's next step waits for the replica that has the run cached, which may be dead.
const STICKY_TIMEOUT: Duration = Duration::from_secs(2);

const RESTART_DELAY: Duration = Duration::from_secs(5);

pub fn spawn(replica: Arc<Replica>) -> std::io::Result<()> {
    let (runtime, working) = (tokio::runtime::Handle::current(), replica.tasks.token());
    let thread = std::thread::Builder::new().name("temporal".into()).spawn(move || {
        let _working = working;
        runtime.block_on(async {
            while let Err(error) = work(&replica).await {
                tracing::error!(%error, "the Temporal worker failed; restarting it");
                if replica.stop.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await.is_none() {
                    break;
                }
            }
        });
    });
    thread.map(drop)
}

async fn work(replica: &Arc<Replica>) -> Result<(), Box<dyn Error>> {
    let slots = TunerHolder::builder()
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(STEP_SLOTS))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(STEP_SLOTS))
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(ACTIVITY_SLOTS))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
    let options = WorkerOptions::new(&replica.task_queue)
        .deployment_options(WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").to_owned()))
        .tuner(slots.build())
        .max_cached_workflows(MAX_CACHED_RUNS)
        .sticky_queue_schedule_to_start_timeout(STICKY_TIMEOUT)
        .max_heartbeat_throttle_interval(HEARTBEAT_INTERVAL)
        .register_activities(Activities(replica.clone()))
        .register_workflow::<RunWorkflow>()?
        .register_workflow::<GateWorkflow>()?;
    let runtime = Runtime::from_current_tokio(RuntimeOptions::builder().heartbeat_interval(None).build()?)?;
    let mut worker = Worker::new(&runtime, replica.client.clone(), options.build())?;
    let shut_down = worker.shutdown_handle();
    let mut running = pin!(worker.run());
    tokio::select! {
        ended = &mut running => return Ok(ended?),
        () = replica.stop.cancelled() => shut_down(),
    }
    Ok(running.await?)
}
