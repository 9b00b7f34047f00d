//! Tests of the real binary, a module for each topic.

mod language;
mod limits;
mod schema;
mod support;
