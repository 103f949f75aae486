//! Reports for a command, which must neither load a running gateway's ledger nor write to it.

use super::local::UsageDatabase;
use super::{Clock, Quota};
use crate::state::{OpenError, State, Store};
use crate::usage::{Dimension, Filter, ReportBuilder, Row};

/// Returns the same rows as [`Quota::report`]. Call it outside any runtime.
pub fn stored_report(state: &State, filter: Filter, group_by: &[Dimension]) -> Result<Vec<Row>, OpenError> {
    let rows = match &state.store {
        Store::Folder(folder) => {
            let mut report = ReportBuilder::new(filter, group_by);
            UsageDatabase::open(folder)?.report(&mut report).map(|()| report.rows())
        }
        Store::Redis(_) => {
            state.background.block_on(Quota::with_clock(state, Clock::system())?.report(filter, group_by))
        }
    };
    Ok(rows?)
}
