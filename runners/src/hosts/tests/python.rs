use serde_json::json;
use toolfleet_protocol::FailureKind;

use crate::{resident::testing::*, testing::Sandbox};

#[tokio::test]
async fn typed_functions_need_no_package() {
    let sandbox = with_fixtures("python", &["plain.py"]);
    let tools = Tools::of(&sandbox).await;
    assert_eq!(tools.slugs(), ["book", "letters", "price"]);
    assert!(!sandbox.path("kit/ran").exists(), "the demo call was performed");

    let book = tools.get("book").definition().clone();
    assert_eq!(
        (&*book.description, &book.input_schema["required"]),
        ("Books a room.", &json!(["room", "day", "guests"]))
    );
    let properties = &book.input_schema["properties"];
    assert_eq!(properties["day"], json!({"type": "string", "format": "date", "description": "The first night."}));
    assert_eq!(properties["meal"], json!({"type": "string", "enum": ["none", "full"], "default": "none"}));
    let mut booking = json!({"room": "cellar", "day": "2030-01-07", "guests": [{"name": "Ann"}], "extra": 1});
    let booked = json!({"room": "CELLAR", "weekday": "Mon", "first": {"name": "Ann", "age": null}, "meal": "none"});
    assert_eq!(tools.data("book", &booking).await, booked);
    booking["day"] = "soon".into();
    assert_eq!(tools.failure("book", booking).await.kind, FailureKind::Rejected);

    let price = tools.run("price", r#"{"amount":0.10000000000000000001}"#).await.0.unwrap();
    assert_eq!(price.as_str(), "0.10000000000000000001");
    let (count, events) = tools.run("letters", json!({"word": "abc"})).await;
    assert_eq!((count.unwrap().as_str(), events.len()), ("3", 3));
}

#[tokio::test]
async fn glchat_and_langchain_tools_run_as_they_are() {
    let sandbox = with_fixtures("python", &["frameworks.py"]);
    link_packages(&sandbox, ".venv");
    let manifest = r#"env = ["MARK=!"]
        import = [
            { module = "frameworks.py" },
            { module = "frameworks.py", export = "Stamp", construct = { mark = "{{ env.MARK }}" }, slug = "shout" },
            { module = "email.py" },
        ]"#;
    sandbox.write("kit/toolkit.toml", manifest);
    let uses_pydantic = "from email.utils import quote\nfrom pydantic import Field\n\
        def send(schema: str, copies: int = Field(2, gt=0)):\n    return quote(schema) * copies\n";
    sandbox.write("kit/email.py", uses_pydantic);
    let tools = Tools::of(&sandbox).await;
    assert_eq!(tools.slugs(), ["area", "draw", "greet", "send", "shout", "stamp"]);
    assert!(!sandbox.path("kit/ran").exists(), "the demo call was performed");

    assert_eq!(tools.data("area", json!({"size": {"width": 4}})).await, 8);
    assert!(tools.failure("area", json!({"size": {"width": 0}})).await.message.contains("/size/width"));
    assert_eq!(tools.get("greet").definition().input_schema["required"], json!(["name"]));
    assert_eq!(tools.data("greet", json!({"name": "Bob"})).await, "Bob of default");
    assert_eq!(tools.data("draw", json!({"sides": 3})).await, json!({"content": "drawn", "artifact": {"sides": 3}}));
    assert_eq!(tools.data("stamp", json!({"text": "a"})).await, "a*");
    assert_eq!(tools.data("shout", json!({"text": "a"})).await, "a!");
    assert_eq!(tools.data("send", json!({"schema": "a"})).await, "aa");
}

#[tokio::test]
async fn a_broken_file_is_named_with_its_line_and_harms_no_other() {
    let sandbox = Sandbox::with(&[
        ("kit/good.py", "from _words import WORD\ndef word() -> str:\n    return WORD\n"),
        ("kit/_words.py", "WORD = 'yes'"),
        ("kit/needy.py", "\nimport no_such_package\n"),
        ("kit/setup.py", "def key() -> str:\n    return 'k'\nKEY = key()\ndef use() -> str:\n    return KEY\n"),
    ]);
    let report = sandbox.folder().check().await;
    let problems: Vec<_> = report.toolset.problems.iter().map(ToString::to_string).collect();
    assert!(problems[0].starts_with("kit/needy.py:2: the module `no_such_package` is missing"), "{problems:?}");
    assert!(problems[1].starts_with("kit/setup.py:3: `key` is a tool, and none is run while loading"), "{problems:?}");
    assert_eq!(report.undeclared_effects, ["word".parse().unwrap()]);
    assert_eq!(Tools(report.toolset).data("word", "{}").await, "yes");
}
