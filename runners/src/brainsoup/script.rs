//! Turns a BrainSoup command into a fixed shell script, in which each `{{name}}` reads a variable.
//!
//! BrainSoup pastes values into the command. Here the shell never parses one.

use toolfleet_protocol::Failure;

use crate::{
    command::{BECOMES_CODE, argument_variable, is_code_after, refuse_option},
    toolkit::Toolkit,
};

const IMPLICIT: [&str; 3] = ["toolPath", "agentName", "agentAvatarUrl"];
/// A parameter of such a name stands for a part of the command line, as in `git {{parameters}}`.
const WORD_LISTS: [&str; 6] = ["args", "arguments", "flags", "options", "parameters", "params"];
/// What may start a command without being a program.
const SHELL_WORDS: [&str; 14] =
    [".", "case", "cd", "echo", "exec", "exit", "export", "for", "if", "printf", "read", "set", "test", "while"];

#[derive(Default)]
pub struct Script {
    pub text: String,
    pub is_powershell: bool,
    /// The parameter whose words are the script's `"$@"`.
    word_list: Option<String>,
    /// The parameters that start a word, where a program would take a `-` for an option.
    leading: Vec<String>,
}

impl Script {
    pub fn compile(command: &str, parameters: &[&str], toolkit: &Toolkit) -> Result<Self, String> {
        let command = command.trim();
        let (name, mut rest) = command.split_at(command.find(char::is_whitespace).unwrap_or(command.len()));
        let mut script = Self::default();
        // The words of the simple command so far, the unfinished one last.
        let mut words = vec![String::new()];
        if name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
            && !SHELL_WORDS.contains(&name)
        {
            script.text = local_name(name, toolkit)?;
            script.is_powershell = script.text == "pwsh";
            words[0].clone_from(&script.text);
        } else {
            rest = command;
        }
        let mut quote = None;
        while let Some(next) = rest.chars().next() {
            if let Some((name, after)) = placeholder(rest, parameters) {
                let (word, before) = words.split_last().expect("never empty");
                let is_whole_word =
                    quote.is_none() && word.is_empty() && after.chars().next().is_none_or(char::is_whitespace);
                if name != "toolPath" {
                    script.admit(name, word, before)?;
                }
                script.substitute(name, quote, is_whole_word);
                words.last_mut().expect("never empty").push('_');
                rest = after;
                continue;
            }
            let mut length = next.len_utf8();
            match (quote, next) {
                (None, '\'' | '"') => quote = Some(next),
                (Some(open), _) if open == next => quote = None,
                (None, ';' | '|' | '&' | '(' | '\n') if !script.text.ends_with(['>', '<']) => {
                    words = vec![String::new()]
                }
                (None, ' ' | '\t') => words.extend(words.last().filter(|word| !word.is_empty()).map(|_| String::new())),
                // On Windows no shell stands between the manifest and PowerShell's own `$variables`.
                (None | Some('"'), '$' | '`') if script.is_powershell => script.text.push('\\'),
                (None | Some('"'), '\\') if placeholder(&rest[1..], parameters).is_some() => script.text.push('\\'),
                (None | Some('"'), '\\') => length = rest.ceil_char_boundary(2),
                _ => words.last_mut().expect("never empty").push(next),
            }
            script.text.push_str(&rest[..length]);
            rest = &rest[length..];
        }
        if quote.is_some() { Err("the command has a quote that is never closed".into()) } else { Ok(script) }
    }

    /// Refuses a parameter in a place where its value would run.
    fn admit(&mut self, name: &str, word: &str, before: &[String]) -> Result<(), String> {
        let is_assignment =
            |word: &str| word.split_once('=').is_some_and(|(name, _)| crate::dotenv::is_variable_name(name));
        let before: Vec<_> = before.iter().map(String::as_str).skip_while(|word| is_assignment(word)).collect();
        let in_arithmetic = self.text.rsplit_once("$((").is_some_and(|(_, inside)| !inside.contains("))"));
        if in_arithmetic || is_code_after(&before) && !(before.is_empty() && is_assignment(word)) {
            return Err(BECOMES_CODE.into());
        }
        if word.is_empty() && !before.contains(&"--") {
            self.leading.push(name.into());
        }
        Ok(())
    }

    fn substitute(&mut self, name: &str, quote: Option<char>, is_whole_word: bool) {
        let variable = argument_variable(name);
        let is_list = is_whole_word && WORD_LISTS.contains(&&*name.to_lowercase());
        self.text += &match quote {
            None if is_list && self.word_list.get_or_insert_with(|| name.into()) == name => "\"$@\"".into(),
            None => format!("${{{variable}+\"${variable}\"}}"),
            Some('"') => format!("${{{variable}}}"),
            Some(_) => format!("'\"${variable}\"'"),
        };
    }

    /// The words that a parameter adds to the shell's own, if its value may stand where the command puts it.
    pub fn words_of(&self, name: &str, value: &str, from_caller: bool) -> Result<Vec<String>, Failure> {
        if self.word_list.as_deref() == Some(name) {
            return shlex::split(value)
                .ok_or_else(|| Failure::rejected(format!("`{name}` has a quote that is never closed")));
        }
        if from_caller && self.leading.iter().any(|leading| leading == name) {
            refuse_option(value)?;
        }
        Ok(Vec::new())
    }
}

/// The known name in the `{{name}}` that `text` starts with, and the text after it.
fn placeholder<'a, 'b>(text: &'a str, parameters: &[&'b str]) -> Option<(&'b str, &'a str)> {
    let (name, after) = text.strip_prefix("{{")?.split_once("}}")?;
    let known = IMPLICIT.iter().chain(parameters).find(|known| known.eq_ignore_ascii_case(name.trim()))?;
    Some((known, after))
}

/// What a program that a manifest names as on Windows is called here.
fn local_name(name: &str, toolkit: &Toolkit) -> Result<String, String> {
    let name = match name.to_lowercase().trim_end_matches(".exe") {
        "powershell" | "pwsh" => "pwsh",
        "python" | "py" if toolkit.program("python").is_err() => "python3",
        "py" => "python",
        _ => name.trim_end_matches(".exe"),
    };
    toolkit.program(name).or_else(|error| toolkit.program(&format!("./{name}")).map_err(|_| error)).map(|_| name.into())
}
