//! Moves a request with a large body from its serving thread to a pool of workers.
//!
//! Even a plain scan of such a body would hold up the thread's other connections. Moving the whole request covers
//! every step, so only work that takes much time or memory still has to be a job of `offload`.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Scanning a body of this size takes about a millisecond.
pub const LARGE_BODY_BYTES: usize = 1 << 20;
/// Even on a small machine, a few long scans must not occupy every worker.
const MIN_WORKERS: usize = 4;

/// It starts with the first large body. Without it, requests stay where they are.
static WORKERS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(0, usize::from).max(MIN_WORKERS);
    Builder::new_multi_thread().worker_threads(threads).thread_name("worker").enable_all().build().ok()
});

thread_local! {
    /// While this thread polls something that can move, whether that has asked to.
    static WANTS_TO_MOVE: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Is ready once the caller is not on a serving thread, or at once unless `is_large`.
pub fn poll_move_if(is_large: bool, cx: &mut Context<'_>) -> Poll<()> {
    if !is_large || WANTS_TO_MOVE.get().is_none() || WORKERS.is_none() {
        return Poll::Ready(());
    }
    WANTS_TO_MOVE.set(Some(true));
    cx.waker().wake_by_ref();
    Poll::Pending
}

pub async fn move_if(is_large: bool) {
    poll_fn(|cx| poll_move_if(is_large, cx)).await;
}

/// Fails with the workers if what `poll` polls has asked to move.
fn poll_here<T>(poll: impl FnOnce() -> Poll<T>) -> Result<Poll<T>, &'static Runtime> {
    WANTS_TO_MOVE.set(Some(false));
    let poll = poll();
    match (WANTS_TO_MOVE.take(), &poll) {
        (Some(true), Poll::Pending) => WORKERS.as_ref().map_or(Ok(poll), Err),
        _ => Ok(poll),
    }
}

/// A request's handler. Once it has moved, it stays with the workers, and dropping this still cancels it.
pub struct MovableFuture<T>(pub Pin<Box<dyn Future<Output = io::Result<T>> + Send>>);

impl<T: Send + 'static> Future for MovableFuture<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        poll_here(|| self.0.as_mut().poll(cx)).unwrap_or_else(|workers| {
            let handler = std::mem::replace(&mut self.0, Box::pin(std::future::pending()));
            let task = AbortOnDropHandle::new(workers.spawn(handler));
            self.0 = Box::pin(async { task.await? });
            self.0.as_mut().poll(cx)
        })
    }
}

type NextFrame = Option<io::Result<Frame<Bytes>>>;

/// A reply's body. It moves for one frame at a time, such as a stream's large event.
pub struct MovableBody<B> {
    /// `None` while it is with the workers.
    body: Option<B>,
    task: Option<AbortOnDropHandle<(NextFrame, B)>>,
}

impl<B> MovableBody<B> {
    pub fn new(body: B) -> Self {
        Self { body: Some(body), task: None }
    }
}

impl<B: Body<Data = Bytes, Error = io::Error> + Send + Unpin + 'static> Body for MovableBody<B> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(mut body) = self.body.take() {
            match poll_here(|| Pin::new(&mut body).poll_frame(cx)) {
                Ok(poll) => {
                    self.body = Some(body);
                    return poll;
                }
                Err(workers) => {
                    let task = workers.spawn(async { (body.frame().await, body) });
                    self.task = Some(AbortOnDropHandle::new(task));
                }
            }
        }
        let Some(task) = &mut self.task else { return Poll::Ready(None) };
        let done = ready!(Pin::new(task).poll(cx));
        self.task = None;
        let (frame, body) = done?;
        self.body = Some(body);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body_util::StreamBody;

    use super::*;

    async fn thread_after(is_large: bool) -> Bytes {
        move_if(is_large).await;
        if std::thread::current().name() == Some("worker") { "worker" } else { "here" }.into()
    }

    #[tokio::test]
    async fn only_what_has_a_large_body_leaves_its_thread() {
        let handler =
            async { Ok([thread_after(false).await, thread_after(true).await, thread_after(false).await]) };
        assert_eq!(MovableFuture(Box::pin(handler)).await.unwrap(), ["here", "worker", "worker"]);

        let frames = stream::unfold(0, async |count| {
            let frame = Frame::data(thread_after(count == 1).await);
            (count < 3).then_some((io::Result::Ok(frame), count + 1))
        });
        let body = MovableBody::new(StreamBody::new(Box::pin(frames))).collect().await.unwrap();
        assert_eq!(body.to_bytes(), "hereworkerhere");
    }

    #[tokio::test]
    async fn a_hang_up_cancels_a_request_that_has_moved() {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let request = MovableFuture::<()>(Box::pin(async move {
            sender.send(thread_after(true).await).await.unwrap();
            std::future::pending().await
        }));
        tokio::select! {
            _ = request => unreachable!(),
            thread = receiver.recv() => assert_eq!(thread.unwrap(), "worker"),
        }
        assert_eq!(receiver.recv().await, None);
    }
}
