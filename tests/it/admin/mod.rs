//! The admin API. The console is tested in a browser, in tests/console.

mod access;
mod activity;
mod tasks;

use a2a_gateway::internals::a2a::{Part, TaskState};
use http::Method;
use serde_json::{Value, json};

use crate::support::*;

/// The value of `field` in each object of a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(|item| &item[field]).collect()
}
