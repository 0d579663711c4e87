global:
  scrape_interval: 15s

rule_files:
  - monitoring/alerts.yml

scrape_configs:
  - job_name: a2a-gateway
    authorization:
      credentials_file: /run/secrets/metrics-token
    static_configs:
      - targets: ["gateway-1:9090", "gateway-2:9090"]
