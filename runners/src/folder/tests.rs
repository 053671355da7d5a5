use crate::testing::Sandbox;

#[tokio::test]
async fn a_command_loads_and_runs() {
    let manifest = "[tools.hi]\ndescription = 'x'\ncommand = ['echo', '{{ args.n }}']";
    let sandbox = Sandbox::with(&[("kit/toolkit.toml", manifest)]);
    assert!(sandbox.problems().await.is_empty());
    assert_eq!(sandbox.call("hi", r#"{"n":1.50}"#).await.unwrap().as_str(), r#""1.50\n""#);
}
