//! Flows: stages of branches, and the reducers that make one value of many. No I/O, and no clock.

mod adhoc;
mod agreement;
mod branch_state;
mod check;
mod doubt;
mod input;
pub(crate) mod number;
mod payload;
mod reduce;
mod run;
mod spec;
mod stage_ref;
mod step;
mod template;

pub use check::check;
pub use run::{Action, DesiredState, Run};
pub use spec::{Branch, Flow, MAX_DEPTH, MAX_DESCENDANTS, MAX_WIDTH, Require};
pub use step::{Child, Step};
pub use template::Template;
