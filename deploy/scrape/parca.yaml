# Parca scrapes a daemon that has --listen: parca --config-path=parca.yaml
# docs/scraping.md explains it.
object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: ringside
    # Or kubernetes_sd_configs, as for Prometheus.
    static_configs:
      - targets: ["localhost:7464"]
    authorization:
      credentials_file: /etc/ringside/token
    # Parca's default leaves only 3 seconds to convert a profile of 10.
    scrape_interval: 10s
    scrape_timeout: 20s
    profiling_config:
      # Parca asks for these four of Go's profiles unless it is told not to. Do not list
      # process_cpu without `delta: true`: Parca would no longer say how many seconds it wants.
      pprof_config:
        memory: {enabled: false}
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
