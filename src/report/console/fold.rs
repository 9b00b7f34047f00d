//! Folds the lines of many devices that say the same into one, with ranges for their numbers.

use std::hash::Hash;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::{Captures, Regex};

/// Fewer lines than this are easy to read as they are.
pub const LEAST_FOLDED: usize = 4;

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b\d+(,\d{3})*(\.\d+)?(e-?\d+)?").expect("the pattern is valid"));

/// Gathers items that have the same key, where there are enough of them. The rest stand alone, and the order is kept.
pub fn groups<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut alike: IndexMap<K, Vec<(usize, T)>> = IndexMap::new();
    for (number, item) in items.into_iter().enumerate() {
        alike.entry(key(&item)).or_default().push((number, item));
    }
    let mut groups = Vec::new();
    for group in alike.into_values() {
        if group.len() >= LEAST_FOLDED {
            groups.push(group);
        } else {
            groups.extend(group.into_iter().map(|item| vec![item]));
        }
    }
    groups.sort_by_key(|group| group[0].0);
    groups.into_iter().map(|group| group.into_iter().map(|(_, item)| item).collect()).collect()
}

/// What texts must share to be folded.
pub fn shape(text: &str) -> String {
    NUMBER.replace_all(text, "0").into()
}

/// One text for several of the same shape: `690 W` and `702 W` give `690–702 W`.
pub fn ranges<'a>(texts: impl Iterator<Item = &'a String>) -> String {
    let texts: Vec<_> = texts.collect();
    let mut numbers: Vec<_> = texts.iter().map(|text| NUMBER.find_iter(text).map(|found| found.as_str())).collect();
    let range = |_: &Captures| {
        let value = |number: &str| number.replace(',', "").parse().unwrap_or(f64::NAN);
        let mut column: Vec<_> = numbers.iter_mut().filter_map(Iterator::next).collect();
        column.sort_by(|a, b| value(a).total_cmp(&value(b)));
        let (least, most) = (column[0], column[column.len() - 1]);
        if least == most { least.into() } else { format!("{least}–{most}") }
    };
    NUMBER.replace_all(texts[0], range).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_differ_become_ranges() {
        let texts = ["99.5 W, 0 rows; 1,200 in fp32", "702 W, 0 rows; 980 in fp32", "100 W, 0 rows; 999 in fp32"];
        assert_eq!(ranges(texts.map(String::from).iter()), "99.5–702 W, 0 rows; 980–1,200 in fp32");
    }

    #[test]
    fn only_enough_of_a_kind_are_gathered() {
        assert_eq!(groups([1, 2, 3, 4, 5, 7], |number| number % 2), [vec![1, 3, 5, 7], vec![2], vec![4]]);
    }
}
