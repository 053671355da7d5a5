//! Which versions of nats-server toolfleet runs on.

/// The version that the tests run on, that `up` fetches, and that `deploy/` pins. Earlier minor versions are refused.
pub const SERVER_VERSION: &str = "2.15.1";

/// Says why a server of this version, such as `2.14.2` or `v2.15.0-RC.1`, must not be used.
pub fn check_server_version(version: &str) -> Result<(), String> {
    let (major, minor) = major_and_minor(SERVER_VERSION).expect("it is a version");
    if major_and_minor(version) >= Some((major, minor)) {
        return Ok(());
    }
    Err(format!(
        "nats-server {version} is too old: toolfleet needs {major}.{minor} or later, \
         since earlier versions can lose a call or run a write twice"
    ))
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        for version in [SERVER_VERSION, "2.15.0", "v2.16.0-RC.1", "2.100.0", "3.0.0"] {
            assert_eq!(check_server_version(version), Ok(()));
        }
        for version in ["2.14.10", "v2.9.10", "1.99.0", "2", "", "unknown"] {
            assert!(check_server_version(version).unwrap_err().contains("too old"), "{version}");
        }
    }
}
