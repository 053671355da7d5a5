//! The words after a command's program, in which an argument stays a value: never code, and never an option.

use toolfleet_protocol::Failure;

use crate::{
    payload,
    template::{Compiler, Place, Scope, Shape, Template},
};

pub struct Words(Vec<Word>);

struct Word {
    shape: Shape,
    /// Whether a leading `-` is the manifest's own, or harmless.
    may_start_with_dash: bool,
}

impl Words {
    pub fn compile(program: &str, words: &[String], compiler: &mut Compiler) -> Result<Self, String> {
        let mut compiled = Vec::new();
        for (index, word) in words.iter().enumerate() {
            if !is_template(word) {
                compiled.push(Word { shape: Shape::Text(Template::literal(word)), may_start_with_dash: true });
                continue;
            }
            let before = &words[..index];
            let from_caller = word.contains("args") || word.contains("call.");
            let interpreted = is_interpreter(program) || before.iter().any(|word| is_interpreter(word));
            if from_caller && interpreted && before.last().is_some_and(|flag| introduces_code(flag)) {
                return Err("an argument would become code here: read it from its `ARGS_` variable instead".into());
            }
            let shape = compiler.shape(&word.as_str().into(), Place::Optional)?;
            if compiler.uses_connection {
                return Err("every user of a machine can read a command line: pass the token in a variable, \
                    with `env = { TOKEN = \"{{ connection.token }}\" }`"
                    .into());
            }
            let is_own = !from_caller || !word.starts_with("{{");
            compiled.push(Word { shape, may_start_with_dash: is_own || before.iter().any(|word| word == "--") });
        }
        Ok(Self(compiled))
    }

    /// A list gives a word for each item, and an absent value none.
    pub fn render(&self, scope: &Scope) -> Result<Vec<String>, Failure> {
        let mut words = Vec::new();
        for word in &self.0 {
            let Some(json) = word.shape.render(scope)? else { continue };
            let values = payload::items(json.as_raw()).unwrap_or_else(|| vec![json.as_raw()]);
            for value in values.into_iter().filter_map(payload::plain) {
                let is_number = || value[1..].bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
                if !word.may_start_with_dash && value.starts_with('-') && !is_number() {
                    return Err(Failure::rejected(
                        "an argument cannot start with `-`: the program would take it for an option",
                    ));
                }
                words.push(value.into_owned());
            }
        }
        Ok(words)
    }
}

/// Braces alone do not make a template, since programs have uses of their own for them, as in `--format={{.ID}}`.
fn is_template(word: &str) -> bool {
    let names = ["args", "options", "call.", "connection", "env."];
    let mut placeholders = word.split("{{").skip(1).chain(word.split("{% ").skip(1));
    placeholders.any(|rest| names.iter().any(|name| rest.split("}}").next().unwrap_or(rest).contains(name)))
}

pub fn is_interpreter(program: &str) -> bool {
    let name = program
        .rsplit('/')
        .next()
        .unwrap_or(program)
        .trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    ["bash", "bun", "dash", "fish", "ksh", "lua", "node", "perl", "php", "pwsh", "python", "ruby", "sh", "zsh"]
        .contains(&name)
}

fn introduces_code(flag: &str) -> bool {
    let is_short = flag.len() <= 4 && flag.starts_with('-') && !flag.starts_with("--");
    is_short && flag.ends_with(['c', 'e', 'E', 'p', 'r'])
        || ["--eval", "--print", "-command"].contains(&&*flag.to_lowercase())
}
