//! An A2A gateway that owns the task.
//!
//! `docs/architecture.md` has the map of the modules, and the invariants that they keep. Users call the program, so
//! only [`cli`] is public, and the compiler finds whatever the program does not use.
#![forbid(unsafe_code)]

mod a2a;
mod access;
mod admin;
pub mod cli;
mod config;
mod directory;
mod driver;
mod egress;
mod flows;
mod gateway;
mod keys;
mod push;
mod runtime;
#[cfg_attr(not(feature = "internals"), expect(dead_code, reason = "tests use the rest of it"))]
mod samples;
mod server;
#[cfg(test)]
mod simulation;
mod store;
mod tasks;
mod telemetry;
mod trust;
mod units;
mod upstream;
mod verifier;
mod views;

/// The modules that this repository's tests, benchmarks and examples use. They are no stable interface.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! export {
        ($($module:ident),*) => {
            $(pub mod $module {
                pub use crate::$module::*;
            })*
        };
    }
    export!(a2a, access, config, directory, egress, gateway, keys, samples, server, store, tasks, units, upstream);
}
