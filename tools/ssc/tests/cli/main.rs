//! The `ssc` program against a mock host on loopback, which can be told to misbehave.
//! The system tests run it against real hosts.

mod admin;
mod alerts;
mod audit;
mod checkpoint;
mod console;
mod create;
mod dump;
mod hash;
mod image;
mod keys;
mod login;
mod mock;
mod mock_delegation;
mod mock_store;
mod programs;
mod provider;
mod save;
mod services;
mod tenant;
mod volume;
mod web;
