//! Flows: stages of branches, and the reducers that make one value of many. No I/O, and no clock.

mod check;
pub(crate) mod number;
mod reduce;
mod spec;
mod template;

pub use check::{Problem, check};
pub use spec::{Branch, Flow, Kind, MAX_DEPTH, MAX_DESCENDANTS, MAX_WIDTH, OnAsk, Reduce, Require, Stage};
pub use template::{Expression, Template};
