# prometheus --config.file dashboards/prometheus/prometheus.yaml

global:
  # A batch's metrics end with its process, so a long interval would miss its last rows.
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: petasos
    static_configs:
      - targets:
          - 127.0.0.1:9464 # run, batch or worker, with --metrics 127.0.0.1:9464
          - 127.0.0.1:8420 # serve
