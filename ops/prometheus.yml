# prometheus --config.file ops/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s
  # Where a browser finds this repository's files, for the alerts' links to the runbook.
  # external_labels: {source_url: "https://github.com/OWNER/escrow-release/blob/main/"}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: escrow-release
    static_configs:
      # The service's port beside the backend, which has 3000. List each instance that you run.
      # Alone and with no PORT set, the service is at 127.0.0.1:3000.
      - targets: ["127.0.0.1:3001"]
