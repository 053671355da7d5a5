//! Agents and operators for a test, made through the HTTP interface.

use super::{Answer, Api, Value, json};

impl Api {
    /// Makes or changes an agent, and gives the interface with a new key of its own.
    pub async fn agent(&self, name: &str, settings: Value) -> Self {
        self.account(&format!("/v1/agents/{name}"), settings).await
    }

    pub async fn operator(&self, name: &str, settings: Value) -> Self {
        self.account(&format!("/v1/operators/{name}"), settings).await
    }

    /// The interface with the key that an answer shows.
    pub fn with_key_of(&self, issued: &Answer) -> Self {
        self.with_key(issued.ok()["key"].as_str().unwrap())
    }

    async fn account(&self, path: &str, settings: Value) -> Self {
        self.put(path, settings).await.ok();
        self.with_key_of(&self.post(&format!("{path}/keys"), json!({})).await)
    }
}

impl Answer {
    /// The JSON of an answer that must have a 2xx status.
    #[track_caller]
    pub fn ok(&self) -> &Value {
        assert!((200..300).contains(&self.status), "{self:?}");
        &self.json
    }
}
