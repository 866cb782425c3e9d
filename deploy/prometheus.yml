global:
  scrape_interval: 5s

rule_files: [alerts.yml]

# PromQL here sees everything in tidegate, beside what is scraped below.
remote_read:
  - url: http://tidegate:8086/api/v1/read
    read_recent: true
    # The alert rules read through it too, and must not wait long for a daemon in trouble.
    remote_timeout: 10s

scrape_configs:
  - job_name: tidegate
    static_configs:
      - targets: ["tidegate:8086"]
