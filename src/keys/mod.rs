//! Cryptographic keys: the gateway's own, and the public keys of others.

mod gateway;
mod set;

use anyhow::Context;
pub use gateway::{GatewayKey, write_private};
pub use set::KeySet;

/// A SHA-256 digest.
pub type Sha256 = [u8; 32];

/// The SHA-256 digest of `bytes`.
pub fn sha256(bytes: &[u8]) -> Sha256 {
    let mut digest = Sha256::default();
    digest.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref());
    digest
}

/// Seeds the random generator. That takes some 50 ms of CPU, which no request should wait for.
pub fn seed_randomness() -> anyhow::Result<()> {
    aws_lc_rs::rand::fill(&mut [0]).context("the system has no source of randomness")
}
