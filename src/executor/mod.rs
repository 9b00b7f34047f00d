//! Order, deadlines and signals.
