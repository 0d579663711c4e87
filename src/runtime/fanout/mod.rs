//! Drives the task of a flow.

use super::journal::{Halt, Journal};

pub(super) async fn drive(journal: &mut Journal) -> Result<(), Halt> {
    journal.draft.end(crate::tasks::Reason::FlowError, "Flows have no driver.", crate::units::Timestamp::now());
    journal.commit().await
}
