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

pub use check::{Problem, check};
pub use run::{Action, DesiredState, Run};
pub use spec::{Branch, Flow, Kind, MAX_DEPTH, MAX_DESCENDANTS, MAX_WIDTH, OnAsk, Reduce, Require, Stage};
pub use step::{Child, Step};
pub use template::{Expression, Template};
