//! The settings that apply to any request, whether a template or an OpenAPI operation makes it.

use reqwest::header::HeaderName;
use serde_json::{Map, Value};
use toolfleet_protocol::{Failure, Json};
use toolfleet_worker::Run;

use super::{Request, Settings, answer::Interpreter, fields};
use crate::{
    manifest::{Mistake, interpret},
    payload,
    template::{self, Compiler, Place, Scope, Shape},
};

/// The query parameters and headers to add to a request, and what to make of its answer.
pub struct Extras {
    query: Vec<Shape>,
    headers: Vec<Shape>,
    interpreter: Interpreter,
}

impl Extras {
    pub fn compile(shared: &Settings, own: &Settings, compiler: &mut Compiler) -> Result<Self, Mistake> {
        let layers = [shared, own].into_iter();
        let query = layers
            .clone()
            .flat_map(|layer| &layer.query)
            .map(|query| interpret(query, |query| fields(query, compiler)));
        let query = query.collect::<Result<_, _>>()?;
        let headers = layers
            .flat_map(|layer| &layer.headers)
            .map(|table| interpret(table, |table| header_fields(table, compiler)));
        let headers = headers.collect::<Result<_, _>>()?;
        compiler.names = template::RESPONSE;
        let interpreter = Interpreter::compile(&own.clone().over(shared.clone()), compiler);
        compiler.names = template::REQUEST;
        Ok(Self { query, headers, interpreter: interpreter? })
    }

    /// Completes the request, sends it, and gives the call's result.
    pub async fn send(&self, mut request: Request, scope: &Scope, run: &Run) -> Result<Json, Failure> {
        request.set_query(&render_pairs(&self.query, scope, |one, other| one == other)?);
        let headers = render_pairs(&self.headers, scope, str::eq_ignore_ascii_case)?;
        headers.iter().for_each(|(name, _)| drop(request.headers.remove(name)));
        headers.iter().try_for_each(|(name, value)| request.add_header(name, value))?;
        self.interpreter.exchange(request, scope, run).await
    }
}

impl Settings {
    /// Whether these settings give the header or query parameter a value.
    pub fn sets(&self, is_header: bool, name: &str) -> bool {
        match is_header {
            true => {
                self.headers.iter().flat_map(|table| table.get_ref().keys()).any(|own| own.eq_ignore_ascii_case(name))
            }
            false => self.query.iter().any(|query| query.get_ref().get(name).is_some()),
        }
    }
}

fn header_fields(table: &Map<String, Value>, compiler: &mut Compiler) -> Result<Shape, String> {
    for (name, value) in table {
        let header: HeaderName = name.parse().map_err(|_| format!("`{name}` is not the name of a header"))?;
        if matches!(header.as_str(), "host" | "content-length" | "transfer-encoding")
            && value.to_string().contains("args")
        {
            return Err(format!("an argument cannot set `{name}`"));
        }
        let varies =
            ["args", "call.tenant", "call.agent", "call.user_id"].iter().any(|it| value.to_string().contains(it));
        compiler.credential_varies |= varies && crate::toolkit::names_a_secret(name);
    }
    compiler.shape(&table.clone().into(), Place::Optional)
}

/// The names and values of a stack of tables, where a later table replaces what an earlier one gave a name.
fn render_pairs(
    layers: &[Shape],
    scope: &Scope,
    same: fn(&str, &str) -> bool,
) -> Result<Vec<(String, String)>, Failure> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for layer in layers {
        let more = layer.render(scope)?.map(|object| payload::pairs(object.as_raw())).transpose()?.unwrap_or_default();
        pairs.retain(|(old, _)| !more.iter().any(|(new, _)| same(old, new)));
        pairs.extend(more);
    }
    Ok(pairs)
}
