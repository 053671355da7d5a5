//! Tools that run a program.

mod execute;
#[cfg(test)]
mod tests;
mod words;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use toml::Spanned;
use toolfleet_protocol::{ConnectionNeed, Definition, Failure, Json};
use toolfleet_worker::Run;

pub use execute::{Printed, Program, VARIABLE_BYTES, argument_variable, execute};
pub use words::{BECOMES_CODE, is_code_after, refuse_option};

use crate::{
    dotenv::is_variable_name,
    manifest::{Mistake, Output, Table, interpret},
    payload,
    template::{self, Compiler, Place, Scope, Template},
    toolkit::{Runner, Toolkit, is_executable, names_a_secret},
};
use words::Words;

const SCRIPT_EXTENSIONS: [&str; 18] = [
    "awk", "bash", "cjs", "jar", "jq", "js", "lua", "mjs", "mts", "php", "pl", "ps1", "py", "r", "rb", "sh", "ts",
    "zsh",
];

struct CommandTool {
    program: Program,
    words: Words,
    variables: Vec<(String, Template)>,
    output: Output,
}

pub fn load(
    toolkit: &Toolkit,
    line: &Spanned<Vec<String>>,
    table: &Table,
    definition: &mut Definition,
) -> Result<Arc<dyn Runner>, Mistake> {
    let defaults = &toolkit.manifest.head.defaults;
    let mut compiler = Compiler::new(&toolkit.env, template::REQUEST);
    let (program, words) = interpret(line, |line| {
        let (name, words) = line.split_first().ok_or("`command` needs a program, as in [\"python3\", \"tool.py\"]")?;
        let program = Program::new(toolkit, toolkit.program(&template::fill(name, &toolkit.env)?)?);
        if let Some(script) = words.first().filter(|word| words::is_interpreter(name) && has_script_extension(word)) {
            toolkit.sources.add(&toolkit.dir.join(script));
            toolkit.dir.join(script).metadata().map_err(|_| format!("the script `{script}` does not exist"))?;
        }
        Ok((program, Words::compile(name, words, &mut compiler)?))
    })?;
    let mut variables = Vec::new();
    for env in defaults.env.iter().chain(&table.env) {
        for (name, value) in env.get_ref() {
            compiler.is_credential = names_a_secret(name);
            let value = interpret(env, |_| match is_variable_name(name) {
                true => compiler.compile(value, Place::Optional),
                false => Err(format!("`{name}` is not the name of a variable")),
            })?;
            variables.push((name.clone(), value));
        }
    }
    let output = table.output.as_ref().or(defaults.output.as_ref()).map_or(Output::Text, |output| output.get_ref().0);
    let described = Json::of(&(line, &defaults.env, &table.env, output == Output::Json));
    definition.implementation =
        toolkit.digest(described.as_str(), scripts_named(&toolkit.dir, &line.get_ref().join(" ")));
    definition.connection = compiler.uses_connection.then(ConnectionNeed::default);
    Ok(Arc::new(CommandTool { program, words, variables, output }))
}

/// The code that a command line names. Its other files may be data that the tool writes.
pub fn scripts_named<'a>(dir: &Path, line: &'a str) -> Vec<&'a str> {
    let words = line.split(|character: char| character.is_whitespace() || "\"';|&()".contains(character));
    let is_code = |word: &&str| {
        let path = dir.join(word);
        has_script_extension(word) && path.is_file()
            || !word.starts_with('/') && word.contains('/') && is_executable(&path)
    };
    words.filter(is_code).collect()
}

fn has_script_extension(word: &str) -> bool {
    let extension = word.rsplit_once('.').filter(|_| !word.starts_with('-'));
    extension.is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&&*extension.to_lowercase()))
}

#[async_trait]
impl Runner for CommandTool {
    fn starts_a_process(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure> {
        let scope = Scope::new(&arguments, &run);
        let mut command = self.program.command(&arguments, run.context());
        command.args(self.words.render(&scope)?);
        for (name, value) in &self.variables {
            command.envs(value.render(&scope)?.map(|value| (name, value)));
        }
        drop(scope);
        let Printed { stdout, .. } = execute(command, &arguments, &run).await?;
        match self.output {
            Output::Text => Ok(payload::text_or_binary(&stdout, payload::BINARY)),
            Output::Json => Json::from_slice(payload::without_bom(&stdout))
                .map_err(|error| Failure::failed(format!("the command's output is not JSON: {error}"))),
        }
    }
}
