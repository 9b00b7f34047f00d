//! Comparisons and truth. What has no value, or the wrong type, is a failure and never `true`.

use super::value::Repr;
use super::{Failure, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Below,
    AtMost,
    Above,
    AtLeast,
    Equal,
    Unequal,
    In,
    NotIn,
}

impl Relation {
    /// The relation that a test such as `is gt(5)` spells.
    pub fn of_test(name: &str) -> Option<Self> {
        Some(match name {
            "lt" | "lessthan" => Self::Below,
            "le" => Self::AtMost,
            "gt" | "greaterthan" => Self::Above,
            "ge" => Self::AtLeast,
            "eq" | "equalto" => Self::Equal,
            "ne" => Self::Unequal,
            "in" => Self::In,
            _ => return None,
        })
    }

    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::Unequal)
    }

    pub fn holds(self, left: &Value, right: &Value) -> Result<bool, Failure> {
        Ok(match self {
            Self::Below => number(left)? < number(right)?,
            Self::AtMost => number(left)? <= number(right)?,
            Self::Above => number(left)? > number(right)?,
            Self::AtLeast => number(left)? >= number(right)?,
            Self::Equal => equal(left, right)?,
            Self::Unequal => !equal(left, right)?,
            Self::In => contains(right, left)?,
            Self::NotIn => !contains(right, left)?,
        })
    }
}

pub(super) fn number(value: &Value) -> Result<f64, Failure> {
    let number = value.present()?.number().filter(|number| number.is_finite());
    number.ok_or_else(|| Failure::Invalid(format!("{} is not a number", value.quoted())))
}

fn equal(left: &Value, right: &Value) -> Result<bool, Failure> {
    if left.present()?.is_null() || right.present()?.is_null() {
        // `--set script=` gives an empty value, and `script != ''` is how people ask about that.
        if left.as_str() == Some("") || right.as_str() == Some("") {
            return Ok(true);
        }
        return Err(Failure::Invalid("an empty value cannot be compared: give it a value, or test `is none`".into()));
    }
    match (&left.0, &right.0) {
        (Repr::Scalar { .. }, Repr::Scalar { .. }) => Ok(equal_scalars(left, right)),
        (Repr::List(left), Repr::List(right)) => {
            let same_length = left.items.len() == right.items.len();
            left.items.iter().zip(&right.items).try_fold(same_length, |same, (a, b)| Ok(same && equal(a, b)?))
        }
        _ => Err(Failure::Invalid(format!("{} cannot be compared with {}", left.quoted(), right.quoted()))),
    }
}

/// Two texts are equal as texts, so that `'3.10'` is not `'3.1'`. A boolean is 1 or 0 beside a number.
fn equal_scalars(left: &Value, right: &Value) -> bool {
    let number = |value: &Value| value.as_bool().map(f64::from).or_else(|| value.number());
    let is_spelled =
        |value: &Value| value.as_str().is_some() || matches!(value.0, Repr::Scalar { written: Some(_), .. });
    let as_text = is_spelled(left) && is_spelled(right) && (left.as_str().is_some() || right.as_str().is_some());
    match (number(left), number(right)) {
        (Some(left), Some(right)) if !as_text => left == right,
        _ => left.to_string() == right.to_string(),
    }
}

fn contains(whole: &Value, part: &Value) -> Result<bool, Failure> {
    if whole.is_null() || part.is_null() {
        return Err(Failure::Invalid("`in` cannot take an empty value".into()));
    }
    match &whole.0 {
        Repr::List(list) => list.items.iter().try_fold(false, |found, item| Ok(found || equal(item, part)?)),
        Repr::Map(map) => Ok(map.items.contains_key(&part.text()?)),
        _ => Ok(whole.text()?.contains(&part.text()?)),
    }
}

/// Zero and what is empty are false.
pub(super) fn truth(value: &Value) -> Result<bool, Failure> {
    match &value.0 {
        Repr::Scalar { data, .. } => match data.as_str() {
            // As text these would be true, which is never what `--set train=no` means.
            Some(text) if ["no", "off", "false"].iter().any(|word| text.eq_ignore_ascii_case(word)) => {
                Err(Failure::Invalid(format!("`{text}` is text, not a truth value: write `false`, with no quotes")))
            }
            _ => Ok(data.is_true()),
        },
        Repr::List(list) => Ok(!list.items.is_empty()),
        Repr::Map(map) => Ok(!map.items.is_empty()),
        Repr::Absent(why) => Err(Failure::clone(why)),
    }
}
