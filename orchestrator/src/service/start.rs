//! Turns a request into a durable run: checks the flow, freezes it, and starts it once.

use std::sync::Arc;

use orkas_core::flow::{self, CheckContext, CheckedWork, Library, Planner};
use orkas_core::run::{Grant, MemoryBinding, RunId, RunSpec, TraceContext, digest};
use orkas_shared::config::{Source, did_you_mean};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{RequestError, Result, Service, ServiceError, require, require_scope};
use crate::access::{Caller, Role};
use crate::engine::EngineError;
use crate::id::new_run_id;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunRequest {
    /// A flow, or the name of one that the daemon has, as `NAME` or `NAME@VERSION`.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub flow: Value,
    /// In place of `flow`, the text of a flow's file. Errors then have line numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yaml: Option<String>,
    /// What to call that file in an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// In place of `flow`, an agent's name. The inputs are then a `prompt`, or chat `messages`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Value::is_null")]
    pub inputs: Value,
    /// Narrows the caller's grant for this run.
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "Grant::narrowing")]
    pub grant: Option<Grant>,
    #[serde(skip_serializing_if = "MemoryBinding::is_unnamed")]
    pub memory: MemoryBinding,
    /// In place of `flow`, what a model is to plan a flow for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    /// Goes with `goal`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planner: Option<Planner>,
}

impl RunRequest {
    fn check_fields(&self) -> Result<()> {
        if self.file.is_some() && self.yaml.is_none() {
            return Err(RequestError::FileWithoutYaml.into());
        }
        let scope = self.memory.scope.as_ref().map(|scope| scope.as_str());
        for (key, text) in [("scope", scope), ("session", self.memory.session.as_deref())] {
            flow::refuse_tags(text.unwrap_or_default()).map_err(|error| RequestError::Memory(key, error))?;
        }
        Ok(())
    }

    fn take_grant(&mut self, caller: &Caller) -> Grant {
        self.grant.take().map_or_else(|| caller.grant.clone(), |grant| grant.narrowed(&caller.grant))
    }

    /// The same text is the same request, whatever its file is called.
    fn digest(&self) -> String {
        let mut request = json!(self);
        request.as_object_mut().and_then(|request| request.shift_remove("file"));
        digest(request).iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Service {
    /// Returns the run's id, and whether this call started it.
    pub async fn start(
        &self,
        caller: &Caller,
        request: RunRequest,
        key: Option<&str>,
        trace: Option<TraceContext>,
    ) -> Result<(RunId, bool)> {
        require(caller, Role::Runner)?;
        let id = key.map_or_else(new_run_id, |key| RunId::keyed(&caller.name, key));
        let digest = key.map(|_| request.digest());
        // This comes first, since a flow that was valid at the first request may be invalid now.
        if key.is_some() && self.was_started(&id, &digest).await? {
            return Ok((id, false));
        }
        let mut spec = self.build_spec(caller, &id, request).await?;
        (spec.trace, spec.request) = (trace.unwrap_or(spec.trace), digest.clone());
        let is_new = self.engine.start(&id, Arc::new(spec)).await?;
        if !is_new {
            self.was_started(&id, &digest).await?;
        }
        Ok((id, is_new))
    }

    /// Validates a request and builds its spec, without starting a run.
    pub async fn build_spec(&self, caller: &Caller, id: &RunId, mut request: RunRequest) -> Result<RunSpec> {
        let (memory, inputs) = (request.memory.clone(), request.inputs.take());
        request.check_fields()?;
        let spec = if request.goal.is_some() || request.planner.is_some() {
            require(caller, Role::Viewer)?;
            let (config, grant) = (self.config(), request.take_grant(caller));
            let RunRequest { goal: Some(goal), flow: Value::Null, yaml: None, agent: None, .. } = request
            else {
                return Err(RequestError::MisplacedGoal.into());
            };
            let world = CheckContext { tools: &config.tools.describe(), flows: &config.flows, grant: &grant };
            let planner = request.planner.unwrap_or_default().over(&config.planner);
            flow::goal_spec(id, (goal, planner), inputs, &world, &caller.name)
        } else {
            let (checked, grant) = self.check(caller, request).await?;
            checked.spec(id, inputs, grant, &caller.name)
        };
        let spec = spec.map_err(RequestError::Spec)?;
        require_scope(&spec.grant, memory.scope.as_ref())?;
        Ok(RunSpec { memory, ..spec })
    }

    /// Starts a run from a spec that the caller has already validated.
    pub async fn launch(&self, caller: &Caller, id: &RunId, spec: RunSpec) -> Result<()> {
        require(caller, Role::Admin)?;
        Ok(self.engine.start(id, Arc::new(spec)).await.map(drop)?)
    }

    /// Returns the checked flow, and the grant that its run would have.
    pub async fn check(&self, caller: &Caller, mut request: RunRequest) -> Result<(CheckedWork, Grant)> {
        require(caller, Role::Viewer)?;
        request.check_fields()?;
        let grant = request.take_grant(caller);
        require_scope(&grant, request.memory.scope.as_ref())?;
        let config = self.config();
        // A large flow takes long enough to hold up other requests.
        let checked = tokio::task::spawn_blocking(move || {
            let (registry, flows) = (&config.tools, &config.flows);
            let world = CheckContext { tools: &registry.describe(), flows, grant: &grant };
            let mut checked = match (request.flow, request.yaml, request.agent) {
                (Value::Null, None, Some(agent)) => flow::check_agent(&agent, &world),
                (Value::String(name), None, None) => flow::check(find_flow(flows, &name)?, &world),
                (flow @ Value::Object(_), None, None) => flow::check(&Source::of_tree("flow", flow), &world),
                (Value::Null, Some(yaml), None) => {
                    flow::parse(request.file.as_deref().unwrap_or("flow"), &yaml)
                        .map_err(|bad| vec![bad])
                        .and_then(|flow| flow::check(&flow, &world))
                }
                _ => return Err(RequestError::AmbiguousWork.into()),
            };
            if let Err(errors) = &mut checked {
                registry.explain(errors);
            }
            Ok((checked.map_err(ServiceError::InvalidFlow)?, grant))
        });
        checked.await.map_err(RequestError::CheckPanicked)?
    }

    async fn was_started(&self, id: &RunId, digest: &Option<String>) -> Result<bool> {
        match self.engine.spec(id).await {
            Ok(spec) if spec.request == *digest => Ok(true),
            Ok(_) => Err(ServiceError::KeyReused),
            Err(EngineError::NoSuchRun(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

pub fn find_flow<'a>(flows: &'a Library, name: &str) -> Result<&'a Source> {
    let unknown =
        || RequestError::UnknownFlow { name: name.into(), suggestion: did_you_mean(name, flows.names()) };
    Ok(&flows.find(name).ok_or_else(unknown)?.source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runs_memory_takes_no_template() {
        let check =
            |memory| serde_json::from_value::<RunRequest>(json!({"memory": memory})).unwrap().check_fields();
        for (memory, key) in [
            (json!({"scope": "{{ inputs.x }}"}), "memory.scope: "),
            (json!({"scope": "ann", "session": "s-{{id}}"}), "memory.session: "),
        ] {
            assert!(check(memory).unwrap_err().to_string().starts_with(key), "{key}");
        }
        assert!(check(json!({"scope": "ann", "session": "s"})).is_ok());
    }
}
