//! A Messages client on an OpenAI-compatible target.

mod blocks;
mod history;
mod reply;
mod request;

pub use reply::Message;
pub use request::request;
