//! The `OTEL_*` variables that the SDK leaves to its user: whether to export a signal at all.

use crate::SetupError;

/// A variable's value. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn is_true(name: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Whether `TRACES`, `METRICS` or `LOGS` go to a collector. Unlike in the SDK, none is assumed at localhost.
pub fn exports(signal: &str, variable: impl Fn(&str) -> Option<String>) -> Result<bool, SetupError> {
    let named = |name: String| variable(&name).map(|value| (name, value.to_lowercase()));
    let otlp = |setting: &str| {
        named(format!("OTEL_EXPORTER_OTLP_{signal}_{setting}")).or(named(format!("OTEL_EXPORTER_OTLP_{setting}")))
    };
    let wanted = match named(format!("OTEL_{signal}_EXPORTER")) {
        None => otlp("ENDPOINT").is_some(),
        Some((_, exporter)) if exporter == "otlp" => true,
        // Scraping is always on.
        Some((_, exporter)) if exporter == "none" || (signal == "METRICS" && exporter == "prometheus") => false,
        Some((name, value)) => return Err(SetupError::Unsupported { name, value, advice: "use `otlp` or `none`" }),
    };
    if let Some((name, value)) = otlp("PROTOCOL").filter(|(_, protocol)| wanted && protocol != "http/protobuf") {
        let advice = "use `http/protobuf`, which collectors take on port 4318";
        return Err(SetupError::Unsupported { name, value, advice });
    }
    // The URL itself stays out of the message, since it may hold a password.
    match otlp("ENDPOINT").filter(|(_, url)| wanted && !url.starts_with("http://") && !url.starts_with("https://")) {
        Some((name, _)) => Err(SetupError::NotAUrl(name)),
        None => Ok(wanted),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traces(variables: &[(&str, &str)]) -> Result<bool, String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        exports("TRACES", variable).map_err(|error| error.to_string())
    }

    #[test]
    fn a_signal_is_exported_only_when_asked_for() {
        let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector:4318");
        assert_eq!(traces(&[]), Ok(false));
        assert_eq!(traces(&[endpoint]), Ok(true));
        assert_eq!(traces(&[("OTEL_TRACES_EXPORTER", "OTLP")]), Ok(true));
        assert_eq!(traces(&[endpoint, ("OTEL_TRACES_EXPORTER", "none")]), Ok(false));
        assert_eq!(traces(&[("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", endpoint.1)]), Ok(false));
    }

    #[test]
    fn what_would_silently_send_nothing_is_refused() {
        let (endpoint, grpc) = (("OTEL_EXPORTER_OTLP_ENDPOINT", "http://c"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"));
        assert!(traces(&[endpoint, grpc]).unwrap_err().contains("OTEL_EXPORTER_OTLP_PROTOCOL=grpc"));
        assert_eq!(traces(&[endpoint, grpc, ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf")]), Ok(true));
        assert_eq!(traces(&[grpc]), Ok(false));
        assert!(traces(&[("OTEL_TRACES_EXPORTER", "zipkin")]).unwrap_err().contains("zipkin"));
        assert!(traces(&[(endpoint.0, "collector:4318")]).unwrap_err().contains("http://"));
    }
}
