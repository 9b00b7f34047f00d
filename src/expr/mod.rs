//! Templates and check expressions.
//!
//! minijinja parses them and does their arithmetic, filters and tests. Names and comparisons are
//! resolved here, so that a missing value can never compare true and a var keeps its source text.

mod check;
mod compare;
mod evaluate;
mod failure;
mod jinja;
mod reference;
mod scope;
mod spelling;
mod template;
mod term;
#[cfg(test)]
mod tests;
mod value;

pub use check::{Check, Comparison, Condition, Expression};
pub use failure::{Budget, Failure, Unresolved};
pub use reference::{Measured, Origin, Reference};
pub use scope::{RESERVED, Scope, is_name};
pub use spelling::{suggest, unknown};
pub use template::{Piece, Template};
pub use term::MAX_EXPRESSION;
pub use value::{MAX_VALUE_BYTES, Value};
