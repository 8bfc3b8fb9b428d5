# The data sources of docker-compose.yml's Grafana. The dashboards prefer these UIDs.
apiVersion: 1
datasources:
  - name: Muster Prometheus
    uid: muster-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData: {timeInterval: 15s}
  - name: Muster Postgres
    uid: muster-postgres
    type: grafana-postgresql-datasource
    access: proxy
    url: postgres:5432
    user: grafana
    jsonData: {database: muster, sslmode: disable, postgresVersion: 1500, maxOpenConns: 5}
    secureJsonData:
      password: $READER_PASSWORD
  - name: Muster Tempo
    uid: muster-tempo
    type: tempo
    access: proxy
    url: http://tempo:3200
