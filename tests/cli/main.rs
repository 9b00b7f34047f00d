//! Tests of the real binary, a module for each topic.

mod support;
