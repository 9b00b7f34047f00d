//! Quantities as people write them in a scenario. Each refusal says what to write instead.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A finite length of time, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Span(pub Duration);

impl Span {
    /// The longest span, which keeps sums of spans and instants from overflowing.
    const MAX: Duration = Duration::from_secs(366 * 86_400);

    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(|number| number > 0.0 && number.is_finite()) {
            return Err(format!("`{text}` needs a unit: write `{text}s` for seconds or `{text}m` for minutes"));
        }
        if text.contains('M') {
            return Err(format!("`{text}` would mean months: write `{}`", text.to_lowercase()));
        }
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is longer than the limit of 366 days")),
            Err(_) => Err(format!("`{text}` is not a duration: write one like `500ms`, `90s` or `1h30m`")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string().replace(' ', ""))
    }
}

/// How long a step runs: for a span, or until it is interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Length {
    For(Span),
    Forever,
}

impl Length {
    pub const fn from_secs(seconds: u64) -> Self {
        Self::For(Span::from_secs(seconds))
    }

    pub fn finite(self) -> Option<Duration> {
        match self {
            Self::For(span) => Some(span.0),
            Self::Forever => None,
        }
    }
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim() == "forever" {
            return Ok(Self::Forever);
        }
        match text.parse::<Span>()? {
            span if span.0.is_zero() => Err("a duration must be above zero".into()),
            span => Ok(Self::For(span)),
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::For(span) => span.fmt(f),
            Self::Forever => f.pad("forever"),
        }
    }
}

/// A size above zero, such as `16MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Bytes(pub u64);

impl Bytes {
    const MAX: u64 = 1 << 50;

    pub const fn from_mib(mib: u64) -> Self {
        Self(mib << 20)
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let number = text.trim_end_matches(char::is_alphabetic);
        let (number, unit) = (number.trim_end(), text[number.len()..].to_uppercase());
        let malformed = || format!("`{text}` is not a size: write one like `16MiB` or `2GiB`");
        let size = text.parse::<bytesize::ByteSize>().map_err(|_| malformed())?.as_u64();
        match unit.as_str() {
            "" => Err(format!("`{text}` needs a unit: write `{number}MiB`, or `{number}B` for bytes")),
            "K" | "M" | "G" | "T" | "P" => {
                Err(format!("`{text}` is ambiguous: write `{number}{unit}iB` or `{number}{unit}B`"))
            }
            _ if (1..=Self::MAX).contains(&size) => Ok(Self(size)),
            _ => Err(format!("`{text}` is out of range: a size is from 1B to 1PiB")),
        }
    }
}

/// Exact, in the largest unit that divides the size.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).trailing_zeros() / 10).min(4);
        f.pad(&format!("{}{}", self.0 >> (10 * power), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]))
    }
}

/// An amount of memory: a size, or a percentage of what is free.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub enum Amount {
    Size(Bytes),
    Percent(f64),
}

impl Amount {
    pub fn of(self, free_bytes: u64) -> u64 {
        match self {
            Self::Size(size) => size.0,
            Self::Percent(percent) => (free_bytes as f64 * percent / 100.0) as u64,
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(number) = text.trim().strip_suffix('%') else {
            return text.parse().map(Self::Size).map_err(|why| format!("{why}; a share such as `90%` works too"));
        };
        match number.trim_end().parse() {
            Ok(percent) if percent > 0.0 && percent <= 100.0 => Ok(Self::Percent(percent)),
            _ => Err(format!("`{text}` is not a share above 0% and up to 100%: write one like `90%`")),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// The product of an M×K and a K×N matrix, written `8192` or `MxNxK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Shape {
    const MAX_SIDE: usize = 1 << 20;

    pub const fn cube(side: usize) -> Self {
        Self { m: side, n: side, k: side }
    }

    pub fn flop(self) -> f64 {
        2.0 * self.m as f64 * self.n as f64 * self.k as f64
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |part: &str| part.trim().parse().ok().filter(|side| (1..=Self::MAX_SIDE).contains(side));
        match text.split(['x', 'X', '×']).map(side).collect::<Vec<_>>()[..] {
            [Some(side)] => Ok(Self::cube(side)),
            [Some(m), Some(n), Some(k)] => Ok(Self { m, n, k }),
            _ => Err(format!(
                "`{text}` is not a shape: write `8192` or `MxNxK`, with each side from 1 to {}",
                Self::MAX_SIDE
            )),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}

macro_rules! written_as {
    ($($unit:ident: $title:literal, $json:tt, $examples:tt;)*) => {$(
        impl JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                $title.into()
            }
            fn inline_schema() -> bool {
                true
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "title": $title, "type": $json, "examples": $examples })
            }
        }
    )*};
}

written_as! {
    Span: "duration", "string", ["500ms", "90s", "1h30m"];
    Length: "duration or forever", "string", ["90s", "1h30m", "forever"];
    Bytes: "size", "string", ["16MiB", "2GiB"];
    Amount: "size or percentage", "string", ["90%", "2GiB"];
    Shape: "shape", ["string", "integer"], [8192, "4096x4096x16384"];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_print_as_they_parse() {
        assert_eq!("1h 30m".parse::<Span>().unwrap().to_string(), "1h30m");
        assert_eq!("1.5s".parse::<Span>().unwrap().to_string(), "1s500ms");
        assert_eq!("16 MiB".parse::<Bytes>().unwrap().to_string(), "16MiB");
        assert_eq!("1MB".parse::<Bytes>().unwrap().to_string(), "1000000B");
        assert_eq!("90 %".parse::<Amount>().unwrap().of(1000), 900);
        assert_eq!("2x3x4".parse(), Ok(Shape { m: 2, n: 3, k: 4 }));
    }

    #[test]
    fn ambiguous_quantities_say_what_to_write() {
        assert!("60".parse::<Span>().unwrap_err().contains("`60s`"));
        assert!("5M".parse::<Span>().unwrap_err().contains("`5m`"));
        assert!("16M".parse::<Bytes>().unwrap_err().contains("`16MiB`"));
        assert!("16".parse::<Bytes>().unwrap_err().contains("`16MiB`"));
        assert!("101%".parse::<Amount>().is_err());
        assert!("4096x4096".parse::<Shape>().is_err());
    }
}
