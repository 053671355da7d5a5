//! The toolkits that ship inside the binary.

mod calendar;

use std::sync::Arc;

use async_trait::async_trait;
use toolfleet_worker::{Definition, Failure, Json, Run, RustTool, Tool};

use crate::{manifest::Manifest, toolkit::Runner};

pub struct ReadyToolkit {
    pub name: &'static str,
    /// The text of its `toolkit.toml`.
    pub manifest: &'static str,
}

macro_rules! ready {
    ($($name:literal),*) => {
        &[$(ReadyToolkit { name: $name, manifest: include_str!(concat!("../../../toolkits/", $name, "/toolkit.toml")) }),*]
    };
}

pub const READY_TOOLKITS: &[ReadyToolkit] = ready!["calendar", "github", "resend", "serper", "serply", "slack"];

impl ReadyToolkit {
    pub fn description(&self) -> String {
        self.parsed().head.description.unwrap_or_default()
    }

    pub fn slugs(&self) -> Vec<String> {
        self.parsed().tools.into_iter().map(|(slug, _)| slug.into_inner()).collect()
    }

    /// The variables without which it does not load.
    pub fn required_variables(&self) -> Vec<String> {
        self.parsed().head.env.into_iter().map(toml::Spanned::into_inner).filter(|entry| !entry.contains('=')).collect()
    }

    fn parsed(&self) -> Manifest {
        Manifest::parse(self.manifest).expect("the tests load every ready toolkit")
    }
}

/// The code behind `builtin = "NAME"`, for what a manifest cannot say.
pub fn builtin(name: &str, definition: &mut Definition) -> Result<Arc<dyn Runner>, String> {
    let tool = name.strip_prefix("calendar.").and_then(calendar::tool).ok_or(format!("`{name}` is not built in"))?;
    definition.input_schema = tool.definition().input_schema.clone();
    definition.effect = tool.definition().effect;
    definition.implementation = name.into();
    Ok(Arc::new(tool))
}

#[async_trait]
impl Runner for RustTool {
    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure> {
        Tool::run(self, arguments, run).await
    }
}

#[cfg(test)]
mod tests;
