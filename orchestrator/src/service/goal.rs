//! From a goal to a run's spec. Here is decided, once, all that its plans may ever call.

use orkas_core::flow::{self, CheckContext};
use orkas_core::run::{RunId, RunSpec};
use serde_json::Value;

use super::{RunRequest, Service, ServiceError, require};
use crate::access::{Caller, Role};

impl Service {
    pub(super) fn build_goal_spec(
        &self,
        caller: &Caller,
        id: &RunId,
        request: RunRequest,
    ) -> Result<RunSpec, ServiceError> {
        require(caller, Role::Viewer)?;
        let RunRequest { goal: Some(text), flow: Value::Null, yaml: None, agent: None, .. } = request else {
            return Err(ServiceError::Invalid(
                "`planner` goes with `goal`, and neither goes with a flow or an agent".into(),
            ));
        };
        let grant = request.grant.map_or_else(|| caller.grant.clone(), |asked| asked.narrowed(&caller.grant));
        let config = self.config();
        let world = CheckContext { tools: &config.tools.describe(), flows: &config.flows, grant: &grant };
        let planner = request.planner.unwrap_or_default().over(&config.planner);
        flow::goal_spec(id, (text, planner), request.inputs, &world, &caller.name)
            .map_err(ServiceError::Invalid)
    }
}
