//! The values of expressions. A scalar remembers how it was written, so that `3.10` stays `3.10`.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::ValueKind;

use super::Failure;

pub const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
/// What a value counts for besides its text.
pub(super) const ITEM_BYTES: usize = 32;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Value(pub(super) Repr);

#[derive(Clone, Debug)]
pub(super) enum Repr {
    Scalar {
        data: minijinja::Value,
        /// The source text of a number, a boolean or a null.
        written: Option<Arc<str>>,
    },
    List(Arc<Collection<Vec<Value>>>),
    Map(Arc<Collection<IndexMap<String, Value>>>),
    /// Using it is this failure.
    Absent(Arc<Failure>),
}

/// A collection, with the size that it would have if nothing in it were shared.
#[derive(Debug)]
pub(super) struct Collection<T> {
    pub items: T,
    bytes: usize,
    depth: usize,
}

fn measure<'a>(values: impl Iterator<Item = &'a Value>) -> (usize, usize) {
    values.fold((ITEM_BYTES, 1), |(bytes, depth), value| {
        (bytes.saturating_add(value.bytes()), depth.max(value.depth() + 1))
    })
}

impl Value {
    pub(super) fn scalar(data: impl Into<minijinja::Value>) -> Self {
        Self(Repr::Scalar { data: data.into(), written: None })
    }

    /// An unquoted YAML scalar: a null, a boolean, a finite number or else text.
    pub fn plain(text: &str) -> Self {
        let data = match text {
            "" | "~" | "null" | "Null" | "NULL" => Some(().into()),
            "true" | "True" | "TRUE" => Some(true.into()),
            "false" | "False" | "FALSE" => Some(false.into()),
            _ => parse_number(text),
        };
        data.map_or_else(|| text.into(), |data| Self(Repr::Scalar { data, written: Some(text.into()) }))
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        let items: Vec<Self> = items.into_iter().collect();
        let (bytes, depth) = measure(items.iter());
        Self(Repr::List(Arc::new(Collection { items, bytes, depth })))
    }

    pub fn map<K: Into<String>>(fields: impl IntoIterator<Item = (K, Self)>) -> Self {
        let items: IndexMap<String, Self> = fields.into_iter().map(|(key, value)| (key.into(), value)).collect();
        let (bytes, depth) = measure(items.values());
        let bytes = bytes.saturating_add(items.keys().map(String::len).sum());
        Self(Repr::Map(Arc::new(Collection { items, bytes, depth })))
    }

    pub fn absent(why: impl Into<Failure>) -> Self {
        Self(Repr::Absent(Arc::new(why.into())))
    }

    /// The value, unless it is absent.
    pub fn present(&self) -> Result<&Self, Failure> {
        match &self.0 {
            Repr::Absent(why) => Err(Failure::clone(why)),
            _ => Ok(self),
        }
    }

    pub fn as_list(&self) -> Option<&[Self]> {
        if let Repr::List(list) = &self.0 { Some(&list.items) } else { None }
    }

    pub fn as_map(&self) -> Option<&IndexMap<String, Self>> {
        if let Repr::Map(map) = &self.0 { Some(&map.items) } else { None }
    }

    pub(super) fn data(&self) -> Option<&minijinja::Value> {
        if let Repr::Scalar { data, .. } = &self.0 { Some(data) } else { None }
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        self.data()?.as_str()
    }

    pub fn is_null(&self) -> bool {
        self.data().is_some_and(minijinja::Value::is_none)
    }

    pub(super) fn as_bool(&self) -> Option<bool> {
        self.data().filter(|data| data.kind() == ValueKind::Bool).map(minijinja::Value::is_true)
    }

    /// A number, or text that spells one.
    pub(super) fn numeric(&self) -> Option<minijinja::Value> {
        let data = self.data()?;
        if data.is_number() { Some(data.clone()) } else { parse_number(data.as_str()?) }
    }

    pub fn number(&self) -> Option<f64> {
        self.numeric()?.try_into().ok()
    }

    /// The text of a scalar.
    pub fn text(&self) -> Result<String, Failure> {
        match &self.present()?.0 {
            Repr::Scalar { written: None, data } if data.is_none() => {
                Err(Failure::Invalid("this has no value to write as text".into()))
            }
            Repr::Scalar { .. } => Ok(self.to_string()),
            Repr::List(_) => Err(Failure::Invalid("a list cannot be part of a text: add `| join(' ')`".into())),
            _ => Err(Failure::Invalid("a map cannot be written as text: name one of its keys".into())),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.0 {
            Repr::Scalar { data, written } => ITEM_BYTES + written.as_deref().or(data.as_str()).map_or(0, str::len),
            Repr::List(list) => list.bytes,
            Repr::Map(map) => map.bytes,
            Repr::Absent(_) => ITEM_BYTES,
        }
    }

    fn depth(&self) -> usize {
        match &self.0 {
            Repr::List(list) => list.depth,
            Repr::Map(map) => map.depth,
            _ => 0,
        }
    }

    /// Refuses a value that has grown past the limits.
    pub fn bounded(self) -> Result<Self, Failure> {
        if self.bytes() > MAX_VALUE_BYTES {
            Err(too_large())
        } else if self.depth() > MAX_DEPTH {
            Err(Failure::Limit(format!("this value is nested deeper than the limit of {MAX_DEPTH} levels")))
        } else {
            Ok(self)
        }
    }

    /// A number that JSON would spell another way, such as `3.10`, is given as its text.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.0 {
            Repr::Scalar { data, written } => {
                let json = serde_json::json!(data);
                match written.as_deref() {
                    Some(text) if json.as_number().is_some_and(|number| number.to_string() != text) => text.into(),
                    _ => json,
                }
            }
            Repr::List(list) => list.items.iter().map(Self::to_json).collect(),
            Repr::Map(map) => map.items.iter().map(|(key, value)| (key.clone(), value.to_json())).collect(),
            Repr::Absent(_) => serde_json::Value::Null,
        }
    }

    /// The start of the value, quoted for a message.
    pub(super) fn quoted(&self) -> String {
        match self.to_string() {
            _ if self.is_null() => "an empty value".into(),
            text if text.is_empty() => "an empty text".into(),
            text => format!("`{}`", text.chars().take(60).collect::<String>()),
        }
    }
}

pub(super) fn too_large() -> Failure {
    Failure::Limit(format!("this makes a value larger than the limit of {} MiB", MAX_VALUE_BYTES >> 20))
}

fn parse_number(text: &str) -> Option<minijinja::Value> {
    let in_radix = |prefix, radix| u64::from_str_radix(text.strip_prefix(prefix)?, radix).ok().map(Into::into);
    let whole = || text.parse::<i64>().map(Into::into).or_else(|_| text.parse::<u64>().map(Into::into)).ok();
    let fraction = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Into::into);
    whole().or_else(|| in_radix("0x", 16)).or_else(|| in_radix("0o", 8)).or_else(fraction)
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Scalar { written: Some(text), .. } => f.write_str(text),
            Repr::Scalar { data, .. } => match (self.as_bool(), f64::try_from(data.clone())) {
                (Some(truth), _) => write!(f, "{truth}"),
                // Rust writes `8 / 2` as `4`, which a count or a size can take; minijinja writes `4.0`.
                (_, Ok(number)) if !data.is_integer() => write!(f, "{number}"),
                _ => write!(f, "{data}"),
            },
            Repr::List(list) => {
                write!(f, "[{}]", list.items.iter().map(Self::to_string).collect::<Vec<_>>().join(","))
            }
            Repr::Map(map) => {
                let fields: Vec<_> = map.items.iter().map(|(key, value)| format!("{key}={value}")).collect();
                write!(f, "{{{}}}", fields.join(","))
            }
            Repr::Absent(_) => f.write_str("?"),
        }
    }
}

macro_rules! scalars {
    ($($from:ty),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::scalar(value)
            }
        }
    )*};
}

scalars!(&str, String, bool, u32, u64, f64);
