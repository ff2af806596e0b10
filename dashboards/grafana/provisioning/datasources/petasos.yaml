# Set PROMETHEUS_URL in Grafana's environment, such as http://127.0.0.1:9090.
apiVersion: 1
datasources:
  - name: Petasos
    uid: petasos-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    jsonData:
      # As in prometheus.yaml. Grafana sizes the windows of its rates by it.
      timeInterval: 5s
