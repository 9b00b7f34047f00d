//! The child side: runs one job and sends its events.
