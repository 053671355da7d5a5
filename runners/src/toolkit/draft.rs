//! What a kind of tool hands back, and what that becomes once the manifest's settings are applied.

use std::{any::Any, sync::Arc};

use async_trait::async_trait;
use toolfleet_protocol::{Definition, Failure, Json, Problem, Slug, Timestamp};
use toolfleet_worker::{Run, Secret, Tool};

/// The part of a tool that differs by kind. See [`Tool::run`].
#[async_trait]
pub trait Runner: Any + Send + Sync + 'static {
    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure>;

    fn starts_a_process(&self) -> bool {
        false
    }
}

/// What a kind found in a toolkit.
pub type Found = Vec<Result<Draft, Broken>>;

/// A tool as its own source describes it.
pub struct Draft {
    pub definition: Definition,
    pub runner: Arc<dyn Runner>,
    /// The file that defines it, from the toolkit's folder, and the line.
    pub place: (std::path::PathBuf, Option<usize>),
    /// False where the source does not say, so that the effect is `write` only to be safe.
    pub effect_declared: bool,
}

pub struct Broken {
    /// The one tool that is affected, if that is known. Otherwise every tool that went missing keeps its last version.
    pub slug: Option<Slug>,
    pub problem: Problem,
}

impl From<Problem> for Broken {
    fn from(problem: Problem) -> Self {
        Self { slug: None, problem }
    }
}

pub struct Ready {
    pub draft: Draft,
    /// The file that defines it, from the top of the tools folder.
    pub source: String,
    pub secrets: Arc<[Secret]>,
    pub environment_digest: String,
    pub oauth_client_secret: Option<Secret>,
    pub edited_at: Option<Timestamp>,
}

#[async_trait]
impl Tool for Ready {
    fn definition(&self) -> &Definition {
        &self.draft.definition
    }

    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure> {
        self.draft.runner.run(arguments, run).await
    }

    fn starts_a_process(&self) -> bool {
        self.draft.runner.starts_a_process()
    }

    fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    fn environment_digest(&self) -> &str {
        &self.environment_digest
    }

    fn oauth_client_secret(&self) -> Option<&Secret> {
        self.oauth_client_secret.as_ref()
    }

    fn edited_at(&self) -> Option<Timestamp> {
        self.edited_at
    }
}
