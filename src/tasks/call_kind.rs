//! The calls that a relay makes to an agent.

/// Which call to an agent brought an event or a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// SendMessage.
    Send,
    /// SendStreamingMessage.
    SendStream,
    /// SendMessage with a follow-up, beside a stream that stays open.
    SideSend,
    /// SubscribeToTask.
    Subscription,
    /// GetTask.
    Poll,
    /// ListTasks, to find a task whose first message is in doubt.
    List,
    /// CancelTask.
    Cancel,
}

impl CallKind {
    /// Whether it carries a message.
    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendStream | Self::SideSend)
    }

    /// Whether it is a control call.
    pub fn is_control(self) -> bool {
        matches!(self, Self::Poll | Self::List | Self::Cancel)
    }
}
