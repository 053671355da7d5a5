//! The tool list: in each provider's form, in pages, and searched.

use crate::harness::*;

const TREE: &str = r##"command = ["cat"]
output = "json"
input.type = "object"
input.required = ["filter"]
input.properties.filter."$ref" = "#/$defs/Node"
input.properties.limit = { type = "integer", minimum = 1 }
input."$defs".Node.type = "object"
input."$defs".Node.properties.name.type = "string"
input."$defs".Node.properties.children = { type = "array", items."$ref" = "#/$defs/Node" }"##;

#[tokio::test]
async fn a_recursive_schema_is_whole_in_every_format() {
    let fleet = Fleet::new();
    fleet.tool("tree", TREE);
    let up = fleet.up().await;
    let ann = up.api().agent("ann", json!({"tools": ["tree"]})).await;

    for (format, name, schema, strict) in [
        ("openai", "/0/function/name", "/0/function/parameters", Some("/0/function/strict")),
        ("openai-responses", "/0/name", "/0/parameters", Some("/0/strict")),
        // Its strict mode has no recursion, so this tool does without.
        ("anthropic", "/0/name", "/0/input_schema", None),
        ("gemini", "/0/functionDeclarations/0/name", "/0/functionDeclarations/0/parametersJsonSchema", None),
    ] {
        for asks_strict in [false, true] {
            let tools =
                &ann.get(&format!("/v1/tools?format={format}&strict={asks_strict}")).await.ok()["tools"].clone();
            assert_eq!((tools.as_array().unwrap().len(), tools.pointer(name).unwrap()), (1, &json!("tree")));
            let is_strict = tools.pointer(strict.unwrap_or("/0/strict")) == Some(&json!(true));
            assert_eq!(is_strict, asks_strict && strict.is_some(), "{tools}");
            let schema = tools.pointer(schema).unwrap();
            let target = |at: &Value| schema.pointer(&at["$ref"].as_str().unwrap()[1..]).unwrap();
            let children = &target(&schema["properties"]["filter"])["properties"]["children"];
            let children = if is_strict { &children["anyOf"][0] } else { children };
            assert_eq!(target(&children["items"])["type"], "object", "{tools}");
        }
    }

    // As a strict model sends it, with null for what it leaves out.
    let strict = json!({"filter": {"name": "a", "children": [{"name": null, "children": null}]}, "limit": null});
    assert_eq!(ann.call("tree", strict).await.data(), &json!({"filter": {"name": "a", "children": [{}]}}));
    let wrong = ann.call("tree", json!({"filter": {"children": [{"children": [{"name": []}]}]}})).await;
    assert_contains(wrong.error(422, "invalid_arguments"), "/filter/children/0/children/0/name");
    assert_contains(ann.get("/v1/tools?format=bard").await.error(400, "invalid_request"), "openai-responses");
}

#[tokio::test]
async fn tools_are_paged_and_searched_within_an_agents_own() {
    let fleet = Fleet::new();
    let tool = |slug: &str, description: &str| {
        format!("[tools.{slug}]\ndescription = \"{description}\"\ncommand = [\"true\"]\n")
    };
    let kit = [
        tool("crm_listOpenIssues", "Shows what customers have reported."),
        tool("crm_send", "Sends an email to a customer."),
        tool("secret_send_email", "Sends emails, emails and more emails."),
    ];
    fleet.toolkit("kit", &kit.concat());
    let up = fleet.up().await;
    let ann = up.api().agent("ann", json!({"tools": ["crm_*", "late"]})).await;
    let slugs = async |query: &str| {
        let list = ann.get(&format!("/v1/tools?{query}")).await;
        json!([
            list.ok()["tools"].as_array().unwrap().iter().map(|tool| &tool["slug"]).collect::<Vec<_>>(),
            list["next"]
        ])
    };

    assert_eq!(slugs("limit=1").await, json!([["crm_listOpenIssues"], "crm_listOpenIssues"]));
    assert_eq!(slugs("limit=1&cursor=crm_listOpenIssues").await, json!([["crm_send"], null]));
    assert_eq!(slugs("q=sending+EMAILS").await, json!([["crm_send"], null]));
    assert_eq!(slugs("q=open+issue+of+customer").await, json!([["crm_listOpenIssues", "crm_send"], null]));
    assert_eq!(slugs("q=zebra").await, json!([[], null]));
    assert_eq!(ann.get("/v1/tools?q=email&format=anthropic").await["tools"][0]["name"], "crm_send");
    ann.get(&format!("/v1/tools?q={}", "a".repeat(600))).await.error(413, "too_large");

    fleet.toolkit("late", &tool("late", "Counts zebras."));
    ann.knows("late").await;
    assert_eq!(slugs("q=zebra").await, json!([["late"], null]));
}
