//! The body of a request to a provider.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::json::Spliced;

use crate::overload::Upload;

pub enum Outgoing {
    Held(Spliced),
    /// The client's, handed on as it comes.
    Arriving(Upload),
    /// The same, with a function that sees each chunk before it is sent.
    Inspected(Box<(Upload, Inspector)>),
}

type Inspector = Box<dyn FnMut(&[u8]) + Send + Sync>;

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
            Self::Inspected(inspected) => Pin::new(&mut inspected.0).poll_frame(cx).map_ok(|frame| {
                if let Some(chunk) = frame.data_ref() {
                    inspected.1(chunk);
                }
                frame
            }),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Held(body) => body.is_end_stream(),
            Self::Arriving(body) => body.is_end_stream(),
            Self::Inspected(inspected) => inspected.0.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Held(body) => body.size_hint(),
            Self::Arriving(body) => body.size_hint(),
            Self::Inspected(inspected) => inspected.0.size_hint(),
        }
    }
}
