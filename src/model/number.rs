//! Numbers: one that survives JSON even when it is not finite, and the middle of many.

use std::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Stored as a JSON number, or as the string `NaN`, `inf` or `-inf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Num(pub f64);

/// Shows about five significant digits, for people. Files for programs use the `f64`.
impl fmt::Display for Num {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.0.abs();
        if !size.is_finite() || size == 0.0 {
            return f.pad(&size.copysign(self.0 + 0.0).to_string());
        }
        if !(1e-4..1e15).contains(&size) {
            return f.pad(&format!("{:.4e}", self.0));
        }
        let decimals = (4 - size.log10().floor() as i32).max(0) as usize;
        let text = format!("{:.decimals$}", self.0);
        f.pad(if decimals == 0 { &text } else { text.trim_end_matches('0').trim_end_matches('.') })
    }
}

impl Serialize for Num {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() { serializer.serialize_f64(self.0) } else { serializer.collect_str(&self.0) }
    }
}

impl<'de> Deserialize<'de> for Num {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Any;
        impl Visitor<'_> for Any {
            type Value = f64;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number, \"NaN\", \"inf\" or \"-inf\"")
            }
            fn visit_f64<E>(self, value: f64) -> Result<f64, E> {
                Ok(value)
            }
            fn visit_i64<E>(self, value: i64) -> Result<f64, E> {
                Ok(value as f64)
            }
            fn visit_u64<E>(self, value: u64) -> Result<f64, E> {
                Ok(value as f64)
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_any(Any).map(Num)
    }
}

/// `1,234,567`.
pub fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// The value at `share` (0 to 1) of the way through `sorted`, which is not empty, interpolated.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    (!sorted.is_empty()).then(|| quantile(&sorted, 0.5))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_survive_json() {
        let text = serde_json::to_string(&[1.5, f64::NAN, f64::NEG_INFINITY].map(Num)).unwrap();
        assert_eq!(text, r#"[1.5,"NaN","-inf"]"#);
        let back: Vec<Num> = serde_json::from_str(&text).unwrap();
        assert!(back[0].0 == 1.5 && back[1].0.is_nan() && back[2].0 == f64::NEG_INFINITY);
    }

    #[test]
    fn thousands_are_grouped() {
        assert_eq!([0, 999, 1000, 12_003_040].map(grouped), ["0", "999", "1,000", "12,003,040"]);
    }

    #[test]
    fn people_see_five_digits() {
        let shown = [687.12345, 100.0, 1234567.8, 0.000123456, -0.0, 1e-9].map(|x| Num(x).to_string());
        assert_eq!(shown, ["687.12", "100", "1234568", "0.00012346", "0", "1.0000e-9"]);
    }
}
