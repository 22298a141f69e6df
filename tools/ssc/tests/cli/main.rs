//! The `ssc` program against a mock host on loopback, which can be told to misbehave.
//! The system tests run it against real hosts.

mod console;
mod create;
mod login;
mod mock;
mod provider;
mod tenant;
mod volume;
