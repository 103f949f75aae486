//! Teams: keys that share budgets, besides having their own.

use std::sync::Arc;

use orkas_shared::config::did_you_mean;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Budgets;
use crate::settings::{FieldError, check_name};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Team {
    pub name: String,
    #[serde(default)]
    pub budget: Budgets,
}

#[derive(Debug, Default)]
pub struct Teams(foldhash::HashMap<String, Arc<Team>>);

impl Teams {
    pub fn check(entries: Vec<Team>) -> Result<Self, FieldError> {
        let mut teams = Self::default();
        for (index, team) in entries.into_iter().enumerate() {
            let at = format!("teams[{index}].name");
            check_name(&at, &team.name)?;
            if let Some(twin) = teams.0.insert(team.name.clone(), Arc::new(team)) {
                return Err(FieldError::new(at, format!("two teams are named {:?}", twin.name)));
            }
        }
        Ok(teams)
    }

    pub fn find(&self, name: &str) -> Result<&Arc<Team>, String> {
        self.0.get(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.0.keys().map(String::as_str));
            format!("names team {name:?}, which is not under `teams`{hint}")
        })
    }
}
