# Set PETASOS_DASHBOARDS in Grafana's environment to the folder that holds fleet.json.
apiVersion: 1
providers:
  - name: petasos
    folder: Petasos
    type: file
    options:
      path: $PETASOS_DASHBOARDS
