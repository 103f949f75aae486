//! A chat-completions client on an Anthropic target.

mod history;
mod reply;
mod request;

pub use reply::Completion;
pub use request::request;
