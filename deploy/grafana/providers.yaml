# Where docker-compose.yml's Grafana finds the dashboards.
apiVersion: 1
providers:
  - name: muster
    folder: Muster
    type: file
    options: {path: /etc/muster/dashboards}
