//! `orkas-gateway usage`. It reads the stored usage, so it needs no running gateway.

use std::error::Error;

use jiff::civil::Date;

use super::state::{OpenState, StateFlags, print};
use crate::print::Format;
use crate::quota;
use crate::statement::{UsageStatement, parse_day};
use crate::usage::{Dimension, Filter};

#[derive(clap::Args)]
pub struct Usage {
    /// What to group by; separate several with commas
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "key")]
    by: Vec<Dimension>,
    /// Only this key's calls
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Only this task's calls
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only calls that this `provider/model`, or this model of any provider, answered
    #[arg(long)]
    model: Option<String>,
    /// The first day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_day)]
    since: Option<Date>,
    /// The last day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_day)]
    until: Option<Date>,
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Format,
    #[command(flatten)]
    flags: StateFlags,
}

impl Usage {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let Self { by, key, task, model, since, until, format, flags } = self;
        let OpenState { state, .. } = flags.open(false)?;
        let filter = Filter { key, task, model, since, until };
        let rows = quota::stored_report(&state, filter, &by)?;
        Ok(print(&UsageStatement { by, rows }.render(format))?)
    }
}
