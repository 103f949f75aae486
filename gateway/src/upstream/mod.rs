//! Makes one attempt on a provider, and reads its reply.

mod attempt;
mod client;
mod download;
mod events;
mod outgoing;

pub use attempt::{ProviderReply, ReplyContent, attempt, fetch, open, request};
pub use client::Clients;
pub use download::Download;
pub use events::Events;
pub use outgoing::Outgoing;
