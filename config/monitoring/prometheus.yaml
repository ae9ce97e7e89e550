# Scrapes three members on their client ports, over mutual TLS.
global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: quorate
    scheme: https
    tls_config:
      ca_file: /etc/prometheus/quorate/ca.crt
      cert_file: /etc/prometheus/quorate/client.crt
      key_file: /etc/prometheus/quorate/client.key
    static_configs:
      - targets: [10.0.0.1:2379, 10.0.0.2:2379, 10.0.0.3:2379]
