//! The one reader of what agents say about tasks. It takes the shapes of both versions in any mix,
//! and notes each departure from the version that was asked for.
//!
//! Callers' requests are read strictly, by the model itself and by [`v03`](super::v03).

mod objects;
mod part;
mod repair;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};

use self::objects::{Bare, Wrapped};
pub use self::repair::{is_base64, repair, repair_task};
use super::{Departure, Departures, Event, Task, Version, counted};

/// An event as an agent wrote it.
#[derive(Debug)]
pub struct Reading {
    pub event: Event,
    /// It is marked `final`.
    pub is_final: bool,
    pub departures: Departures,
}

/// Where in a document its content stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It is the document.
    Top,
    /// It is the `result` of a JSON-RPC response.
    Result,
}

/// Reads one event, or the result of a send, from an agent that was spoken to in `version`.
pub fn read_event(json: &str, place: Place, version: Version) -> serde_json::Result<Reading> {
    read(json, place, version, version == Version::V1)
}

/// Reads the result of GetTask or CancelTask.
pub fn read_task(json: &str, place: Place, version: Version) -> serde_json::Result<(Task, Departures)> {
    let Reading { event, departures, .. } = read(json, place, version, false)?;
    match event {
        Event::Task(task) => Ok((task, departures)),
        _ => Err(serde_json::Error::custom("expected a task")),
    }
}

/// Tries the expected form (wrapped or bare) first, and the other only if that fails. An error is about the expected
/// form.
fn read(json: &str, place: Place, version: Version, expect_wrapper: bool) -> serde_json::Result<Reading> {
    let attempt = |wrapped: bool| {
        let mut reader = Reader { version, is_final: false, departures: Departures::default() };
        if wrapped != expect_wrapper {
            reader.note(Departure::MixedVersions);
        }
        let event = match wrapped {
            true => reader.wrapped(parse::<Wrapped>(json, place)?),
            false => reader.bare(parse::<Bare>(json, place)?),
        };
        let event = event.map_err(serde_json::Error::custom)?;
        Ok(Reading { event, is_final: reader.is_final, departures: reader.departures })
    };
    attempt(expect_wrapper).or_else(|error: serde_json::Error| attempt(!expect_wrapper).map_err(|_| error))
}

fn parse<T: DeserializeOwned>(json: &str, place: Place) -> serde_json::Result<T> {
    counted(|| match place {
        Place::Top => serde_json::from_str(json),
        Place::Result => read_rpc_result(json)?.ok_or_else(no_result),
    })
}

/// Reads the `result` of a JSON-RPC response, which may be `null` or absent. A response with an `error` fails.
pub fn read_rpc_result<'a, T: Deserialize<'a>>(json: &'a str) -> serde_json::Result<Option<T>> {
    #[derive(Deserialize)]
    #[serde(expecting = "a JSON-RPC response")]
    struct Envelope<T> {
        result: Option<T>,
        error: Option<IgnoredAny>,
    }

    match serde_json::from_str(json)? {
        Envelope { result, error: None } => Ok(result),
        Envelope { error: Some(_), .. } => Err(serde_json::Error::custom("its error is not a JSON-RPC error")),
    }
}

/// The error for a response that lacks its result.
pub fn no_result() -> serde_json::Error {
    serde_json::Error::custom("it has neither a result nor an error")
}

/// Turns what was written into the model, or says what is wrong with it.
struct Reader {
    version: Version,
    is_final: bool,
    departures: Departures,
}

type Read<T> = Result<T, &'static str>;

impl Reader {
    fn note(&mut self, departure: Departure) {
        self.departures.insert(departure);
    }

    /// Notes a departure if `version`, whose form was just seen, is not the one that was asked for.
    fn saw(&mut self, version: Version) {
        if version != self.version {
            self.note(Departure::MixedVersions);
        }
    }

    /// The `kind` that 0.3 requires, and 1.0 does not have.
    fn kind(&mut self, kind: &str) {
        match (kind.is_empty(), self.version) {
            (false, _) => self.saw(Version::V03),
            (true, Version::V03) => self.note(Departure::MissingField),
            (true, Version::V1) => {}
        }
    }
}
