apiVersion: 1
datasources:
  - name: Metrics
    type: prometheus
    access: proxy
    url: http://metrics:8428
    isDefault: true
    # As OTEL_METRIC_EXPORT_INTERVAL, so that every rate's window holds several samples.
    jsonData: { timeInterval: 15s }
  - name: Traces
    type: jaeger
    access: proxy
    url: http://traces:16686
