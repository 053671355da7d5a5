//! Turns a tools folder into tools.
//!
//! [`Folder`] finds the entries of the folder and keeps them loaded. Each entry is a `toolkit`, which asks every
//! kind of tool what it finds there. A kind is one module, listed in `toolkit::load`.

mod brainsoup;
mod command;
mod dotenv;
mod folder;
mod hosts;
mod http;
mod manifest;
mod mcp;
mod openapi;
mod payload;
mod process;
mod ready;
mod resident;
mod restrictions;
mod slug;
mod template;
mod text;
mod toolkit;

pub use dotenv::read_env_file;
pub use folder::{Folder, Report};
pub use ready::{READY_TOOLKITS, ReadyToolkit};

#[cfg(test)]
mod garbled;
#[cfg(test)]
mod stand_in;
#[cfg(test)]
mod testing;
