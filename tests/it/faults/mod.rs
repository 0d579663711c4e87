//! One thing goes wrong at a time: the store, an agent, or the gateway itself.

mod agents;
mod database;
mod doubts;
mod outages;
mod reloads;
mod restarts;
mod stop;
mod storage;
mod unreadable;

pub use self::database::Database;
