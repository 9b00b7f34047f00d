//! Reads typed values from the filled tree through serde, so that every refusal has its place.

use std::fmt::Display;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::fill::{Data, Filled};
use super::keys::{STEP, names};
use super::mistake::{Mistake, Place};
use crate::expr::{Value, unknown};
use crate::steps::{Kind, Work};

impl Filled {
    /// There is none where the value is not known, or is unusable in a step that will not run.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, Mistake> {
        match self.placed(T::deserialize(self)) {
            Ok(value) => Ok(self.pending().is_none().then_some(value)),
            Err(refusal) if refusal.is_loose => Ok(None),
            Err(refusal) => Err(refusal.mistake(self)),
        }
    }

    /// Reads and validates a kind's parameters. A loose one that is unusable takes its default.
    pub fn read_work(&self, kind: Kind) -> Result<Work, Mistake> {
        let mut usable = std::borrow::Cow::Borrowed(self);
        let work = loop {
            let refusal = match kind.read_params(&*usable) {
                Ok(work) => break work,
                Err(refusal) => refusal,
            };
            match (&mut usable.to_mut().data, refusal.entry) {
                (Data::Map(entries), Some(entry)) if refusal.is_loose => drop(entries.remove(entry)),
                _ => return Err(refusal.mistake(self)),
            }
        };
        let is_whole = matches!(usable, std::borrow::Cow::Borrowed(_));
        match work.validate() {
            Err(invalid) if is_whole && !self.get(invalid.key).is_some_and(Self::has_loose_part) => {
                Err(self.get(invalid.key).unwrap_or(self).place.mistake(invalid.message))
            }
            _ => Ok(work),
        }
    }

    fn scalar(&self, wanted: &str) -> Result<Value, Refusal> {
        match &self.data {
            Data::Scalar(value) => Ok(value.clone()),
            Data::Pending(text, _) => Ok(text.as_str().into()),
            _ => Err(self.wants(wanted)),
        }
    }

    fn wants(&self, wanted: &str) -> Refusal {
        de::Error::custom(match &self.data {
            Data::List(_) => format!("this takes {wanted}, not a list"),
            Data::Map(_) => format!("this takes {wanted}, not a map; quote a text that has `: ` in it"),
            _ if self.is_empty() => format!("this is empty: it takes {wanted}"),
            _ => format!("this takes {wanted}, not `{self}`"),
        })
    }

    fn is_null(&self) -> bool {
        matches!(&self.data, Data::Scalar(value) if value.is_null())
    }

    fn is_empty(&self) -> bool {
        matches!(&self.data, Data::Scalar(value) if value.to_string().is_empty())
    }

    fn whole_number<T: TryFrom<i128> + Display>(&self, least: T, most: T) -> Result<T, Refusal> {
        let value = self.scalar("a whole number")?;
        let from_float = || value.number().filter(|number| number.fract() == 0.0).map(|number| number as i128);
        let number = value.to_string().parse().ok().or_else(from_float).ok_or_else(|| self.wants("a whole number"))?;
        T::try_from(number).map_err(|_| self.wants(&format!("a whole number from {least} to {most}")))
    }

    /// Gives this place to a refusal that has none yet.
    fn placed<T>(&self, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        outcome.map_err(|refusal| match refusal.place {
            Some(_) => refusal,
            None => Refusal { place: Some(self.place.clone()), is_loose: self.is_loose, ..refusal },
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Refusal {
    message: String,
    place: Option<Place>,
    is_loose: bool,
    /// Which entry of the outermost map holds it.
    entry: Option<usize>,
}

impl Refusal {
    fn mistake(self, whole: &Filled) -> Mistake {
        self.place.as_ref().unwrap_or(&whole.place).mistake(self.message)
    }
}

impl de::Error for Refusal {
    fn custom<T: Display>(message: T) -> Self {
        Self { message: message.to_string(), place: None, is_loose: false, entry: None }
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self::custom(match known {
            _ if names(STEP).any(|key| key == field) => format!("`{field}` belongs to the step: move it out one level"),
            [] => format!("this kind has no parameters, so no `{field}`"),
            _ => unknown("parameter", field, known),
        })
    }

    fn unknown_variant(variant: &str, known: &'static [&'static str]) -> Self {
        // The nearest choice can be the opposite of what is meant, as `cpu` is for `gpu`.
        Self::custom(format!("`{variant}` is not a choice here: write one of `{}`", known.join("`, `")))
    }
}

macro_rules! whole_numbers {
    ($($method:ident: $visit:ident($type:ty)),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
            visitor.$visit(self.whole_number(<$type>::MIN, <$type>::MAX)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &Filled {
    type Error = Refusal;

    /// Any scalar is its source text: `007` and `NO` stay as they were written.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        self.placed(self.scalar("one value").and_then(|value| visitor.visit_string(value.to_string())))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        let truth = self.to_string().to_lowercase().parse().map_err(|_| self.wants("`true` or `false`"));
        visitor.visit_bool(self.placed(truth)?)
    }

    whole_numbers!(deserialize_u8: visit_u8(u8), deserialize_u16: visit_u16(u16), deserialize_u32: visit_u32(u32));
    whole_numbers!(deserialize_u64: visit_u64(u64), deserialize_i32: visit_i32(i32), deserialize_i64: visit_i64(i64));

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        visitor.visit_f64(self.scalar("a number")?.number().ok_or_else(|| self.wants("a number"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        match self.is_null() {
            true if self.to_string() == "~" => {
                Err(de::Error::custom("`~` is YAML's empty value: leave the key out, or write `${{ env.HOME }}`"))
            }
            true => visitor.visit_none(),
            false => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Refusal> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        match &self.data {
            Data::List(items) => visitor.visit_seq(Items(items.iter())),
            _ => self.placed(Err(self.wants("a list, such as `[a, b]`"))),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        match &self.data {
            Data::Map(entries) => visitor.visit_map(Entries { entries, next: 0 }),
            _ if self.is_null() => visitor.visit_map(Entries { entries: &[], next: 0 }),
            _ => self.placed(Err(self.wants("a map of `name: value`"))),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Refusal> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Refusal> {
        self.placed(
            self.scalar("one value").and_then(|value| visitor.visit_enum(value.to_string().into_deserializer())),
        )
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 char str string bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

struct Items<'a>(std::slice::Iter<'a, Filled>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Refusal;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Refusal> {
        self.0.next().map(|item| item.placed(seed.deserialize(item))).transpose()
    }
}

struct Entries<'a> {
    entries: &'a [(std::sync::Arc<str>, Place, Filled)],
    next: usize,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Refusal;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Refusal> {
        let Some((key, place, _)) = self.entries.get(self.next) else { return Ok(None) };
        let key = seed.deserialize(de::value::StrDeserializer::new(key));
        key.map(Some).map_err(|refusal| Refusal { place: Some(place.clone()), ..refusal })
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Refusal> {
        let (entry, value) = (self.next, &self.entries[self.next].2);
        self.next += 1;
        value.placed(seed.deserialize(value)).map_err(|refusal| Refusal { entry: Some(entry), ..refusal })
    }
}
