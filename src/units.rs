//! Time and money, in the forms that configs, records and replies share.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, AddAssign, Deref, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since the Unix epoch. Stored as that number; displayed and parsed as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The wall clock. Pure modules take the time as an argument instead.
    pub fn now() -> Self {
        #[cfg(test)]
        if let Some(now) = simulated::now() {
            return now;
        }
        Self(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

/// The clock of a thread that runs a simulation. Other threads keep the wall clock.
#[cfg(test)]
pub(crate) mod simulated {
    use std::cell::Cell;

    use tokio::time::Instant;

    use super::Timestamp;

    thread_local! {
        static START: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
    }

    /// Sets this thread's clock to `time`. From then on it follows tokio's clock, which a test can pause.
    pub fn start_clock(time: Timestamp) {
        START.set(Some((time, Instant::now())));
    }

    /// The time, if this thread runs a simulation.
    pub fn now() -> Option<Timestamp> {
        START.get().map(|(time, instant)| time + instant.elapsed())
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX);
        write!(f, "{time:.3}")
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.parse::<jiff::Timestamp>()?.as_millisecond()))
    }
}

/// Pauses between attempts, which double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The pause after `retries` earlier pauses.
    pub fn pause(self, retries: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(retries)).min(self.longest)
    }

    /// The same, shortened by up to a quarter, so that those with different values of `spread` do not retry together.
    pub fn spread_pause(self, retries: u32, spread: u8) -> Duration {
        self.pause(retries).mul_f64(0.75 + f64::from(spread) / 1024.0)
    }
}

/// A duration as configs write it: `"30s"`, `"1h 30m"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    /// The longest span accepted, so that adding one to a clock cannot overflow.
    const MAX: Duration = Duration::from_secs(100 * 366 * 86_400);

    /// A span of whole seconds.
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl Deref for Span {
    type Target = Duration;
    fn deref(&self) -> &Duration {
        &self.0
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err(format!("{text:?} is longer than 100 years")),
            Err(error) => Err(format!("{text:?} is not a duration such as \"30s\": {error}")),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::deserialize(deserializer)?.parse()
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["30s", "5m", "7d"] })
    }
}

/// An exact amount, in millionths of whatever unit the operator counts costs in.
///
/// Read from a number or a decimal string, and written as a decimal string. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(pub i64);

impl Amount {
    const DECIMALS: i64 = 6;
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BigDecimal::new(self.0.into(), Self::DECIMALS).normalized().write_plain_string(f)
    }
}

impl FromStr for Amount {
    type Err = String;
    /// Rounds up past six decimals, so that small costs never count as free.
    fn from_str(text: &str) -> Result<Self, String> {
        // Length and exponent are bounded first: rescaling "1e999999999" would take minutes.
        Some(text.trim())
            .filter(|text| text.len() <= 64)
            .and_then(|text| text.parse::<BigDecimal>().ok())
            .filter(|number| number.fractional_digit_count().unsigned_abs() <= 64)
            .map(|number| number.with_scale_round(Self::DECIMALS, RoundingMode::Up))
            .and_then(|number| number.into_bigint_and_scale().0.to_i64())
            .filter(|millionths| *millionths >= 0)
            .map(Self)
            .ok_or_else(|| "expected an amount from 0 to 9,000,000,000,000, such as 0.02".into())
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::deserialize(deserializer)?.parse()
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["number", "string"], "minimum": 0 })
    }
}

/// Either way of writing a quantity, so that `30` gets the same helpful error as `"30"`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a number")]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
}

impl Scalar {
    fn parse<T: FromStr<Err = String>, E: de::Error>(self) -> Result<T, E> {
        match self {
            Self::Text(text) => text.parse(),
            Self::Number(number) => number.to_string().parse(),
        }
        .map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_add_exactly_and_refuse_nonsense() {
        let amount = |json| serde_json::from_str::<Amount>(json);
        assert_eq!((amount("0.1").unwrap() + amount("\"0.2\"").unwrap()).to_string(), "0.3");
        assert_eq!(amount("100").unwrap().to_string(), "100");
        assert_eq!(amount("1e-9").unwrap(), Amount(1));
        for bad in ["-1", "\"1e999999999\"", "\"ten\"", "1e13", "[]"] {
            assert!(amount(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn timestamps_read_any_offset_and_write_utc() {
        let time: Timestamp = "2027-01-02T04:00:00.5+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2027-01-02T03:00:00.500Z");
    }
}
