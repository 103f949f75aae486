//! Makes new run ids. That takes a clock and randomness, so `orkas_core` cannot do it.

use orkas_core::run::RunId;

pub fn new_run_id() -> RunId {
    RunId(uuid::Uuid::now_v7().to_string().into())
}
