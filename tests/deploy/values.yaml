# Pools for the example worker's tools.
env: { OTEL_EXPORTER_OTLP_ENDPOINT: "http://collector:4318", TOOLFLEET_KEEP_DURABLE: 1000000 }
pools:
  text: { tools: ["text_*"], slots: 4 }
  rest: { tools: ["url_*", "add_two_numbers", "current_date"], minReplicas: 1 }
