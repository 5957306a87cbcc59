apiVersion: 1
providers:
  - name: calibwatch
    folder: calibwatch
    type: file
    options:
      path: /etc/grafana/dashboards
