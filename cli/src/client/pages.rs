//! Lists that come a page at a time.

use anyhow::{Context, Result};
use reqwest::RequestBuilder;
use serde_json::Value;

use super::Client;

impl Client {
    /// The items under `field` of every page.
    pub async fn pages(&self, request: RequestBuilder, field: &str) -> Result<Vec<Value>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let request = request.try_clone().context("a list's request has no body")?.query(&[("cursor", cursor)]);
            let mut page: Value = self.json(request).await?.parse_as()?;
            items.append(page[field].as_array_mut().context("the gateway sent no list")?);
            cursor = page["next"].as_str().map(String::from);
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }
}
