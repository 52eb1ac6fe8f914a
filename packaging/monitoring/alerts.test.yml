# `promtool test rules` runs these. Each case lists every alert that fires in its first 25 minutes.
rule_files: [alerts.yml]
tests:
  - name: A sound daemon that restarts once and compiles its kernels
    interval: 1m
    input_series:
      - { series: 'up{job="cuzk"}', values: 1x20 0 1x19 }
      - { series: 'cuzk_ready', values: 1x20 0x1 1x18 }
      - { series: 'cuzk_uptime_seconds', values: 9000+60x20 0+60x20 }
      - { series: 'cuzk_device_faults_total{device="0"}', values: 3x40 }
      - { series: 'cuzk_oldest_job_age_seconds{proof_kind="window_post"}', values: 0x20 12 0x19 }
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0+1x40 }
      - { series: 'cuzk_proof_duration_seconds_bucket{proof_kind="winning_post", le="8"}', values: 0+1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: []
  - name: The daemon exits, or never starts
    interval: 1m
    input_series:
      - { series: 'up{job="cuzk"}', values: 1x20 0x20 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkDown"}', value: 1 }]
  - name: Its keys are gone, NATS is down, or no worker takes a preloaded circuit
    interval: 1m
    input_series:
      - { series: 'cuzk_ready', values: 1x10 0x30 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkNotReady"}', value: 1 }]
  - name: It is killed again and again
    interval: 1m
    input_series:
      - { series: 'cuzk_uptime_seconds', values: 9000+60x15 5 65 5 65 5 65 5 65 5 65 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkRestarting"}', value: 1 }]
  - name: The only card dies, and the next daemon reports it
    interval: 1m
    input_series:
      - { series: 'cuzk_device_faults_total{device="0"}', values: 0x20 _ 1x19 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkCardFault"}', value: 1 }]
  - name: One of two cards hangs
    interval: 1m
    input_series:
      - { series: 'cuzk_device_in_service{device="0"}', values: 1x20 0x20 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkCardOutOfService"}', value: 1 }]
  - name: A front has lost its workers
    interval: 1m
    input_series:
      - { series: 'cuzk_fleet_workers', values: 2x20 0x20 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkNoWorker"}', value: 1 }]
  - name: A stalled disk, a full card or a bad sector fails a WindowPoSt
    interval: 1m
    input_series:
      - { series: 'cuzk_proofs_failed{proof_kind="window_post"}', values: 0x20 1x20 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkPostFailed"}', value: 1 }]
  - name: An upload stalls, or too many calls wait
    interval: 1m
    input_series:
      - { series: 'cuzk_refusals_total{proof_kind="unknown", reason="stalled"}', values: 0x20 1x20 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkPostRefused"}', value: 1 }]
  - name: Curio times out
    interval: 1m
    input_series:
      - { series: 'cuzk_calls_given_up_total{proof_kind="winning_post"}', values: 0x20 1x20 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkPostGivenUp"}', value: 1 }]
  - name: A slow disk or a backlog holds a WindowPoSt up
    interval: 1m
    input_series:
      - { series: 'cuzk_oldest_job_age_seconds{proof_kind="window_post"}', values: 0x10 0+60x30 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkPostLate"}', value: 1 }]
  - name: A WinningPoSt waits for its key
    interval: 1m
    input_series:
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0x20 1x20 }
      - { series: 'cuzk_proof_duration_seconds_bucket{proof_kind="winning_post", le="8"}', values: 0x40 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkWinningPostSlow"}', value: 1 }]
  - name: The queue of deadlines is full
    interval: 1m
    input_series:
      - { series: 'cuzk_waiting_calls{lane="deadline"}', values: 0x10 4x30 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkPostCallsWait"}', value: 1 }]
  - name: A Snap fails
    interval: 1m
    input_series:
      - { series: 'cuzk_proofs_failed{proof_kind="snap_update"}', values: 0x20 1x20 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkSealingFailed"}', value: 1 }]
  - name: Sealing is stuck
    interval: 1m
    input_series:
      - { series: 'cuzk_oldest_job_age_seconds{proof_kind="porep_c2"}', values: 0+60x40 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkSealingLate"}', value: 1 }]
  - name: A sealing key in srs.preload is missing
    interval: 1m
    input_series:
      - { series: 'cuzk_key_unusable{circuit="wpost-32g"}', values: 0x40 }
      - { series: 'cuzk_key_unusable{circuit="snap-32g"}', values: 1x40 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname, circuit) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkKeyUnusable", circuit="snap-32g"}', value: 1 }]
