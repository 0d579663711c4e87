//! The calls that a relay makes to an agent.

/// Which call to an agent brought an event or a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// SendMessage.
    Send,
    /// SendStreamingMessage.
    SendStream,
    /// SubscribeToTask.
    Subscription,
    /// GetTask.
    Poll,
    /// CancelTask.
    Cancel,
}
