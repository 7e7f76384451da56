//! Driving a server: sessions, the units of a check, and the investigation of findings.

pub mod settings;
