//! Starts the engine and the reporter, and stops everything in the order that loses nothing.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use prometheus::core::Collector;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Service, erasure};
use crate::config::{ActiveConfig, RunsConfig};
use crate::effect::{DefaultExecutor, Effects};
use crate::gateway::GatewayClient;
use crate::memory::{Memory, MemoryConfig};
use crate::report::{Metrics, Reporter};

pub struct ServiceParts {
    pub config: ActiveConfig,
    pub gateway: GatewayClient,
    pub memory: MemoryConfig,
}

#[derive(Default)]
pub struct BackgroundTasks {
    stop: CancellationToken,
    stop_sweeping: CancellationToken,
    task: TaskTracker,
}

impl Service {
    /// The open runs in `data` resume at once.
    pub async fn open(
        ServiceParts { config, gateway, memory }: ServiceParts,
        runs: &RunsConfig,
        data: &Path,
    ) -> Result<Self, Box<dyn Error>> {
        let metrics = Arc::new(Metrics::new()?);
        let (reporter, observer) = Reporter::new(metrics.clone());
        let folder = memory.folder.clone().unwrap_or_else(|| data.to_owned());
        let memory = Memory::open(&memory, &folder, &gateway)?;
        memory.probe().await?;
        let config = Arc::new(ArcSwap::from_pointee(config));
        let executor = Box::new(DefaultExecutor { config: config.clone(), gateway, memory: memory.clone() });
        let effects = Arc::new(Effects { config: config.clone(), executor });
        let engine = crate::engine::open(runs, data, effects, observer).await?;
        memory.start_consolidating();
        metrics.include(memory.collectors())?;
        let background = BackgroundTasks::default();
        background.task.spawn(reporter.run(engine.clone(), background.stop.clone().cancelled_owned()));
        let sweeping = erasure::sweep_forever(engine.clone(), runs.keep);
        background.task.spawn(background.stop_sweeping.clone().run_until_cancelled_owned(sweeping));
        background.task.close();
        Ok(Self { engine, config, memory, metrics, data: folder, background })
    }

    pub fn include_metrics(
        &self,
        collectors: impl IntoIterator<Item = Box<dyn Collector>>,
    ) -> prometheus::Result<()> {
        self.metrics.include(collectors)
    }

    /// Starts no more calls, and returns once those in flight have ended. [`Self::stop`] must follow.
    pub async fn finish_calls(&self) {
        self.engine.finish_calls().await;
    }

    /// Returns whether other daemons serve the same runs.
    pub fn has_replicas(&self) -> bool {
        self.engine.is_shared()
    }

    /// The caller must stop the tools afterwards.
    pub async fn stop(&self) {
        self.background.stop_sweeping.cancel();
        self.engine.stop().await;
        self.memory.stop().await;
        self.background.stop.cancel();
        self.background.task.wait().await;
    }
}
