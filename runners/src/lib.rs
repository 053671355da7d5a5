//! Turns a tools folder into tools.
//!
//! [`Folder`] finds the entries of the folder and keeps them loaded. Each entry is a `toolkit`, which asks every
//! kind of tool what it finds there. A kind is one module, listed in `toolkit::load`.

mod command;
mod dotenv;
mod folder;
mod http;
mod manifest;
mod payload;
mod process;
#[allow(dead_code, reason = "for imported tools")]
mod slug;
mod template;
mod text;
mod toolkit;

pub use dotenv::read_env_file;
pub use folder::{Folder, Report};

#[cfg(test)]
mod testing;
