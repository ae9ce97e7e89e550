global:
  scrape_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: quorate
    static_configs:
      - targets: [member-1:2379, member-2:2379, member-3:2379]
