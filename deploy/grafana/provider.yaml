apiVersion: 1
providers:
  - {name: prefold, type: file, options: {path: /etc/grafana/dashboards}}
