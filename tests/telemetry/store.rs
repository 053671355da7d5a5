//! A real VictoriaMetrics, which takes metrics over OTLP and answers queries.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    process::Command,
    sync::LazyLock,
    time::{SystemTime, UNIX_EPOCH},
};

use crate::harness::*;

pub fn now() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

/// The folder of VictoriaMetrics's programs.
pub static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let found = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/get-victoria-metrics")).output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
});

pub struct Store {
    url: String,
    api: Api,
    _process: Process,
}

impl Store {
    pub async fn start(fleet: &Fleet) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let flags = ["-opentelemetry.usePrometheusNaming", "-search.latencyOffset=1ms", "-search.disableCache"];
        let launch = fleet.program(PROGRAMS.join("victoria-metrics")).args(flags).args(["-httpListenAddr", &address]);
        let (url, _process) = (format!("http://{address}"), launch.spawn());
        let api = Api::new(&url).without_key();
        until("VictoriaMetrics", async || api.get("/health").send().await.is_ok()).await;
        Self { url, api, _process }
    }

    pub fn watch<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        let endpoint = format!("{}/opentelemetry/v1/metrics", self.url);
        launch.env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", endpoint).env("OTEL_METRIC_EXPORT_INTERVAL", "250")
    }

    async fn get(&self, path: &str, fields: &[(&str, &str)]) -> Value {
        let url = reqwest::Url::parse_with_params(&self.url, fields).unwrap();
        self.api.get(&format!("/api/v1/{path}?{}", url.query().unwrap())).await.ok()["data"].clone()
    }

    pub async fn values(&self, label: &str, series: &str) -> Value {
        self.get(&format!("label/{label}/values"), &[("match[]", series)]).await
    }

    /// The results other than zero, by their label values.
    pub async fn query(&self, query: &str, at_millis: u128) -> BTreeMap<String, f64> {
        self.api.get("/internal/force_flush").await;
        let found =
            self.get("query", &[("query", query), ("time", &format!("{:.3}", at_millis as f64 / 1000.0))]).await;
        let read = |series: &Value| {
            let labels: BTreeMap<_, _> = series["metric"].as_object().unwrap().iter().collect();
            let labels: Vec<_> = labels.into_values().map(|value| value.as_str().unwrap()).collect();
            (labels.join(" "), series["value"][1].as_str().unwrap().parse().unwrap())
        };
        found["result"].as_array().unwrap().iter().map(read).filter(|(_, value)| *value != 0.0).collect()
    }

    /// Says what a query gives for the time since `began_at`, if that is not what is `wanted`.
    pub async fn check(&self, query: &str, wanted: &Value, began_at: u128) -> Option<String> {
        if let Some((series, label)) = query.strip_prefix("label_values(").and_then(|rest| rest.rsplit_once(", ")) {
            let values = self.values(label.trim_end_matches(')'), series).await;
            return (values != *wanted).then(|| values.to_string());
        }
        let ended_at = now();
        let window = format!("{}ms", ended_at - began_at);
        let query = query.replace("$__rate_interval", &window).replace("$__range", &window);
        let query = query.replace("$tool", "lookup").replace("$tenant", "acme");
        let (rates, counts) =
            (self.query(&query, ended_at).await, self.query(&query.replace("rate(", "increase("), ended_at).await);
        let wanted = if wanted.is_object() { wanted.clone() } else { json!({"": wanted}) };
        let fits = |(labels, value): (&String, &f64)| match &wanted[labels] {
            Value::Array(range) => (range[0].as_f64().unwrap()..=range[1].as_f64().unwrap()).contains(value),
            exact => exact.as_f64().is_some_and(|exact| (exact - value).abs() < 1e-6),
        };
        let is_right = counts.len() == wanted.as_object().unwrap().len() && counts.iter().all(fits);
        (!is_right || !rates.keys().eq(counts.keys())).then(|| format!("{counts:?}, and as it is written {rates:?}"))
    }
}
