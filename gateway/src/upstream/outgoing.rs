//! The body of a request to a provider.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::overload::Upload;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::json::Spliced;

pub enum Outgoing {
    Held(Spliced),
    /// The client's, handed on as it comes.
    Arriving(Upload),
}

impl From<Spliced> for Outgoing {
    fn from(body: Spliced) -> Self {
        Self::Held(body)
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = GatewayError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, GatewayError>>> {
        match self.get_mut() {
            Self::Held(body) => Pin::new(body).poll_frame(cx).map_err(|never| match never {}),
            Self::Arriving(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Held(body) => body.is_end_stream(),
            Self::Arriving(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Held(body) => body.size_hint(),
            Self::Arriving(body) => body.size_hint(),
        }
    }
}
