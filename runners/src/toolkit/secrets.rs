//! Guesses which variables are secret. Masking them all would garble output that holds an id, a region or an address.

/// The last letters of a word that names a credential, as in `APIKEY`.
const ENDINGS: &str = "KEY TOKEN SECRET PASSWORD PASSWD PASSPHRASE CREDENTIAL COOKIE HOOK";
const WORDS: &str = "APPID AUTHORIZATION BEARER DSN JWT PASS PAT PWD SIGNATURE";
const IDS: &str = "ID IDS UUID GUID SID ARN";
/// An id of one of these gives access.
const SECRET_IDS: &str = "SECRET SESSION WEBHOOK";
/// A last word that makes the name one of a setting, as in `TOKEN_TYPE`.
const SETTINGS: &str = "ALGORITHM AUDIENCE DIR ENABLED FILE ISSUER METHOD MODE NAME PATH PREFIX PROVIDER SCHEME SCOPE \
    SCOPES TTL TYPE VERSION";
/// A last word for something that results name.
const RESOURCES: &str = "ACCOUNT ADDRESS BASE BOARD BRANCH BUCKET BUILD CALENDAR CHANNEL CLUSTER COLLECTION COMMIT \
    DATABASE DATASET DB DEPLOYMENT DIGEST DOC DOCUMENT DOMAIN DRIVE EMAIL FOLDER GROUP HOST HOSTNAME IMAGE INDEX INSTANCE \
    MODEL NAMESPACE ORG ORGANIZATION PAGE PROJECT QUEUE REGION RELEASE REPO REPOSITORY REVISION SCHEMA SHA SHEET SLUG \
    SPACE SPREADSHEET SUBSCRIPTION TABLE TAG TEAM TENANT TOPIC USER USERNAME WORKSPACE ZONE";
/// A word that makes the `KEY` after it one of data, unless the value looks generated.
const DATA_KEYS: &str = "CACHE FOREIGN IDEMPOTENCY ISSUE OBJECT PARTITION PRIMARY PROJECT ROUTING SORT SPACE";
const PUBLIC_KEYS: &str = "PUBLIC PUBLISHABLE";
/// How well-known services start their keys.
const KEY_PREFIXES: &str = "sk- sk_ rk_ ghp_ gho_ ghs_ github_pat_ glpat- xoxb- xoxp- xapp- AIza eyJ";
const LONGEST_ID: usize = 256;

pub fn is_secret(name: &str, value: &str) -> bool {
    let is_path = value.contains('/') && std::path::Path::new(value).exists();
    !is_path && !is_identifier(name, value) && (names_a_secret(name) || is_token(value))
}

/// Whether a variable, header or parameter of this name usually holds a credential.
pub fn names_a_secret(name: &str) -> bool {
    let words = words(name);
    let is_setting = match &words[..] {
        [.., kind, key] if key == "KEY" => has(DATA_KEYS, kind),
        [.., last] => has(SETTINGS, last),
        [] => false,
    };
    !is_setting && !names_an_identifier(&words) && words.iter().any(|word| word == "AUTH" || is_credential(word))
}

/// Whether a variable says which thing or account is meant, however random it looks.
pub fn is_identifier(name: &str, value: &str) -> bool {
    let is_plain = value.len() <= LONGEST_ID && !value.contains(['=', ';', '"', '\n']);
    let has_login = value.contains(':') && value.contains('@');
    let is_key = KEY_PREFIXES.split(' ').any(|prefix| value.starts_with(prefix)) && is_token(value);
    names_an_identifier(&words(name)) && is_plain && !has_login && !is_key
}

/// Whether text has the long run of mixed letters and digits that generated keys have.
pub fn is_token(text: &str) -> bool {
    let mixed = |run: &str| run.contains(char::is_numeric) && run.contains(char::is_alphabetic);
    text.split(|character: char| !character.is_ascii_alphanumeric()).any(|run| run.len() >= 12 && mixed(run))
}

fn names_an_identifier(words: &[String]) -> bool {
    let has_credential = |words: &[String]| words.iter().any(|word| is_credential(word));
    match (words.iter().rposition(|word| has(IDS, word)), words) {
        (_, [.., kind, key]) if key == "KEY" => has(PUBLIC_KEYS, kind),
        (Some(id), _) => !has_credential(&words[id..]) && !words[..id].iter().any(|word| has(SECRET_IDS, word)),
        (None, [.., last]) => (has(RESOURCES, last) || has(SETTINGS, last)) && !has_credential(words),
        (None, []) => false,
    }
}

fn is_credential(word: &str) -> bool {
    has(WORDS, word) || ENDINGS.split(' ').any(|ending| word.trim_end_matches('S').ends_with(ending))
}

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The words of `API_KEY`, `x-api-key` or `apiKey`, in upper case.
fn words(name: &str) -> Vec<String> {
    let is_one_word = |one: &u8, next: &u8| !(one.is_ascii_lowercase() && next.is_ascii_uppercase());
    let words = name.split(['_', '-', '.']).flat_map(|part| part.as_bytes().chunk_by(is_one_word));
    words.map(|word| String::from_utf8_lossy(word).to_uppercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEX: &str = "1f3c5e7a9b2d4f6081a3c5e7092b4d6f";

    #[test]
    fn ids_and_settings_are_not_secret() {
        let ids = "NOTES_DATABASE_ID DATABASE_ID_PROD NOTION_PAGE X-Workspace-Id workspaceId AWS_ACCESS_KEY_ID \
            TWILIO_ACCOUNT_SID GIT_SHA S3_BUCKET OAUTH_CLIENT_ID AUTH_TENANT STRIPE_PUBLISHABLE_KEY";
        let settings = [
            ("AUTH_METHOD", "password"),
            ("TOKEN_TYPE", "personal"),
            ("X-Auth-Email", "ann@example.test"),
            ("SORT_KEY", "created_at"),
            ("SECRET_NAME", "production"),
            ("AUTHOR", "Ann Lee"),
        ];
        for (name, value) in ids.split(' ').map(|name| (name, HEX)).chain(settings) {
            assert!(!is_secret(name, value), "{name}");
        }
    }

    #[test]
    fn keys_are_secret_whatever_else_their_name_says() {
        let keys = "MAILGUN ID_TOKEN SESSION_ID VAULT_SECRET_ID SECRET_KEY_BASE SLACK_TOKEN_USER COSMOS_PRIMARY_KEY \
            OPENWEATHER_APPID API_KEY_FILE ACCOUNT_ID_KEY accessToken";
        let others = [
            ("API_KEY", "open sesame"),
            ("BASIC_AUTH", "ann:sesame"),
            ("BILLING_ACCOUNT", "sk_4eC39HqLyjWDarj"),
            ("DATABASE", "app:4eC39HqLyjWDarj@tcp(db)/app"),
            ("DB", "Server=db;Password=4eC39HqLyjWDarj"),
        ];
        for (name, value) in keys.split(' ').map(|name| (name, HEX)).chain(others) {
            assert!(is_secret(name, value), "{name}");
        }
    }
}
