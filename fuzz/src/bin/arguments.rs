//! Checking and coercion, against the validator's verdict on parsed values.

#![no_main]

use serde_json::Value;
use toolfleet_fuzz::Maker;
use toolfleet_protocol::{Json, arguments::Schema, arguments::schema::repair};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut maker = Maker::new(bytes);
    let source = maker.tool_schema();
    let Ok(schema) = Schema::compile(&source) else { return };
    let options = jsonschema::options().offline().should_validate_formats(false);
    let judge = options.build(&repair(&source)).expect("it has compiled once");
    // We accept a value that fits several branches.
    let may_overlap = source.to_string().contains("oneOf");
    let is_valid = |json: &Json| judge.is_valid(&json.parse_as::<Value>().unwrap());

    for _ in 0..8 {
        let x = maker.value(5);
        let with = |n: &str| format!(r#"{{"x":{x},"n":{n}}}"#).parse::<Json>().unwrap();
        let given = with("1");
        let checked = schema.check(Some(given.clone()));
        if is_valid(&given) {
            assert_eq!(checked.as_ref(), Ok(&given), "{source}");
            // A mistake beside a valid value takes that value through the coercer.
            let beside = schema.check(Some(with(r#""1""#)));
            assert_eq!(beside.map(|it| it.fingerprint()), Ok(given.fingerprint()), "{source} {given}");
        } else if let Ok(coerced) = checked {
            assert!(may_overlap || is_valid(&coerced), "{source} {given} {coerced}");
            assert_eq!(schema.check(Some(coerced.clone())), Ok(coerced), "{source} {given}");
        }
    }
});
