//! The one integration-test binary. Its tests of the gateway go through real sockets.

mod access;
mod admin;
mod as_messages;
mod bad_input;
mod cards;
mod config;
mod crash;
mod demo;
mod dialects;
mod egress;
mod faults;
mod flows;
mod guides;
mod layers;
mod lifecycle;
mod push;
mod replicas;
mod security;
mod store;
mod streams;
mod support;
mod telemetry;
mod upstream;
mod verification;
mod views;
mod zoo;
