faucet_configs: [faucet.yaml]

watchers:
  ports: {type: port_stats, all_dps: true, interval: 2, db: prometheus}
  flows: {type: flow_table, all_dps: true, interval: 2, db: prometheus}

dbs:
  prometheus: {type: prometheus, prometheus_addr: 127.0.0.1, prometheus_port: 9303}
