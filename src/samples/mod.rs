//! In-memory A2A agents, each made from one async closure, for the demo and for tests.
//!
//! They are real HTTP servers on the gateway's own bindings, so they speak all four dialects.
//!
//! ```no_run
//! use a2a_gateway::internals::a2a::Part;
//! use a2a_gateway::internals::samples::Agent;
//!
//! # async fn example() -> std::io::Result<()> {
//! let agent = Agent::new("tailor", |job| async move {
//!     let size = job.ask("Which size?").await;
//!     job.complete(Part::text(format!("One shirt, size {}", size.text())));
//! })
//! .start()
//! .await?;
//! println!("listening at {}", agent.url());
//! # Ok(()) }
//! ```

mod agent;
mod backend;
mod card;
mod job;
mod list;
pub mod partners;
mod running;
mod sample_task;

pub use agent::Agent;
pub use backend::Received;
pub use job::Job;
pub use running::Running;

pub use crate::server::Dialect;
