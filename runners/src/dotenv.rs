//! Reads `.env` files.
//!
//! The `dotenvy` crate does not suit secrets: it expands `$`, which cuts a password short and reads the worker's own
//! variables, and its errors quote the line.

use std::path::Path;

use toolfleet_protocol::Problem;

use crate::text;

/// The variables of a `.env` file, each once with its last value. A missing file has none.
pub fn read_env_file(path: &Path) -> Result<Vec<(String, String)>, Problem> {
    let problem = |line, message| Problem { source: path.display().to_string(), line, message };
    // `.env` is also a common name for a Python environment.
    if path.is_dir() {
        return Ok(Vec::new());
    }
    let text = text::read(path).map_err(|error| problem(None, error.to_string()))?.unwrap_or_default();
    parse(&text).map_err(|(line, message)| problem(Some(line), message.into()))
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

fn parse(text: &str) -> Result<Vec<(String, String)>, (usize, &'static str)> {
    let mut variables = indexmap::IndexMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if rest.starts_with('#') {
            rest = first_line(rest).1;
        } else {
            let (name, value, after) =
                assignment(rest).map_err(|message| (text::line_at(text, text.len() - rest.len()), message))?;
            variables.insert(name.to_owned(), value);
            rest = after;
        }
        rest = rest.trim_start();
    }
    Ok(variables.into_iter().collect())
}

/// The name and value at the start of `text`, and what follows them.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    let (name, unquoted) = first_line(text).0.split_once('=').ok_or("expected NAME=value")?;
    let value = &text[name.len() + 1 + unquoted.len() - unquoted.trim_start().len()..];
    let name = name.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(name).trim();
    if !is_variable_name(name) {
        return Err("expected NAME=value, with a name of letters, digits and `_`");
    }
    let (value, rest) = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => quoted(&value[1..], quote)?,
        Some('“' | '‘') => return Err("the value is in curly quotes: use straight ones"),
        _ => {
            let comment = [" #", "\t#"].iter().filter_map(|start| unquoted.find(start)).min();
            (unquoted[..comment.unwrap_or(unquoted.len())].trim().to_owned(), first_line(text).1)
        }
    };
    if value.contains('\0') { Err("a value cannot hold a NUL character") } else { Ok((name, value, rest)) }
}

fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let (mut value, mut characters) = (String::new(), text.chars());
    loop {
        let mut next = || characters.next().ok_or("the quote is never closed");
        match next()? {
            character if character == quote => break,
            '\\' if quote == '"' => match next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            character => value.push(character),
        }
    }
    match first_line(characters.as_str()) {
        (tail, rest) if tail.trim().is_empty() || tail.trim().starts_with('#') => Ok((value, rest)),
        _ => Err("there is text after the closing quote"),
    }
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_out_as_written() {
        let text =
            "\u{feff}# keys\r\n\r\nexport A = pa$word#1 # note\r\nB=\r\nC='x \\n'\r\nD=\"1\r\n2\\n\\\"\"\r\nE=a b=c";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let expected = [("A", "pa$word#1"), ("B", ""), ("C", "x \\n"), ("D", "1\n2\n\""), ("E", "a b=c")];
        assert_eq!(read_env_file(file.path()).unwrap(), expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn an_error_gives_the_line_and_never_the_value() {
        assert_eq!(parse("A=1\n\nsk-12345\n"), Err((3, "expected NAME=value")));
        assert_eq!(parse("A=\"sk-12345\nB=1"), Err((1, "the quote is never closed")));
    }
}
