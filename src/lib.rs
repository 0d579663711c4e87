//! An A2A gateway that owns the task.
//!
//! `docs/architecture.md` has the map of the modules, and the invariants that they keep.
#![forbid(unsafe_code)]

pub mod a2a;
pub mod access;
pub mod admin;
pub mod cli;
pub mod config;
pub mod directory;
mod driver;
pub mod egress;
pub mod flows;
pub mod gateway;
pub mod keys;
pub mod push;
pub mod runtime;
pub mod samples;
pub mod server;
#[cfg(test)]
mod simulation;
pub mod store;
pub mod tasks;
pub mod telemetry;
pub mod trust;
pub mod units;
pub mod upstream;
pub mod verifier;
pub mod views;
