//! Checks a call's arguments against its tool's schema.

use serde_json::Value;

use crate::{CallError, Code, Json};

/// A compiled JSON Schema.
pub struct Schema {
    validator: jsonschema::Validator,
}

impl Schema {
    /// Fails with the reason if `schema` is not a usable JSON Schema.
    pub fn compile(schema: &Value) -> Result<Self, String> {
        Ok(Self { validator: jsonschema::validator_for(schema).map_err(|error| error.to_string())? })
    }

    /// Gives the arguments that the tool should get.
    pub fn check(&self, arguments: Option<Json>) -> Result<Json, CallError> {
        let invalid = |message: String| CallError::new(Code::InvalidArguments, message);
        let arguments = arguments.unwrap_or_else(Json::empty_object);
        let value: Value = arguments.parse_as().map_err(|error| invalid(error.to_string()))?;
        self.validator.validate(&value).map_err(|error| invalid(error.to_string()))?;
        Ok(arguments)
    }
}
