# For promtool test rules. Instance "faulty" sets off every alert, and "healthy" none.
rule_files: [../alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'weft_collective_running_seconds{instance="faulty"}', values: 0+60x30}
      - {series: 'weft_collective_running_seconds{instance="healthy"}', values: 20x30}
      - {series: 'weft_collective_failures_total{instance="faulty",op="AllReduce"}', values: _x25 1x5}
      - {series: 'weft_collective_failures_total{instance="healthy",op="AllReduce"}', values: 1x30}
      - {series: 'weft_peers_lost_total{instance="faulty"}', values: 0x25 1x4}
      - {series: 'weft_peers_lost_total{instance="healthy"}', values: 1x30}
      - {series: 'weft_fallbacks_total{instance="faulty",missing="cma"}', values: _x25 1x5}
      - {series: 'weft_fallbacks_total{instance="healthy",missing="credit"}', values: 0+9x30}
      - {series: 'weft_unmatched_messages{instance="faulty"}', values: 0+5x30}
      - {series: 'weft_unmatched_messages{instance="healthy"}', values: 0+5x24 3+90x5}
      - {series: 'weft_cache_lookups_total{instance="faulty",cache="mapping",result="miss"}', values: 0+6000x30}
      - {series: 'weft_cache_lookups_total{instance="faulty",cache="mapping",result="hit"}', values: 0+60x30}
      - {series: 'weft_cache_lookups_total{instance="healthy",cache="mapping",result="miss"}', values: 0+6000x30}
      - {series: 'weft_cache_lookups_total{instance="healthy",cache="mapping",result="hit"}', values: 0+60000x30}
      - {series: 'weft_rdma_port_up{instance="faulty",device="mlx5_0",port="1"}', values: 1x20 0x9}
      - {series: 'weft_rdma_port_up{instance="healthy",device="spare",port="1"}', values: 0x30}
      - {series: 'weft_rdma_port_errors_total{instance="faulty",device="mlx5_0",port="1",counter="symbol_error"}', values: 0+600x30}
      - {series: 'weft_rdma_port_errors_total{instance="healthy",device="mlx5_0",port="1",counter="symbol_error"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="WeftCollectiveStuck",instance="faulty"}', value: 1}
          - {labels: '{alertname="WeftCollectiveFailed",instance="faulty"}', value: 1}
          - {labels: '{alertname="WeftPeerLost",instance="faulty"}', value: 1}
          - {labels: '{alertname="WeftSlowPath",instance="faulty"}', value: 1}
          - {labels: '{alertname="WeftMessagesNotReceived",instance="faulty"}', value: 1}
          - {labels: '{alertname="WeftCacheThrashing",instance="faulty"}', value: 1}
          - {labels: '{alertname="WeftRDMAPortDown",instance="faulty"}', value: 1}
          - {labels: '{alertname="WeftRDMAPortErrors",instance="faulty"}', value: 1}
