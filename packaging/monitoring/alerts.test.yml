# `promtool test rules` runs these. Each case lists every alert that has fired by its `eval_time`.
rule_files: [alerts.yml]
tests:
  - name: A sound daemon that restarts once and compiles its kernels
    interval: 1m
    input_series:
      - { series: 'up{job="cuzk"}', values: 1x20 0 1x19 }
      - { series: 'cuzk_ready', values: 1x20 0x1 1x18 }
      - { series: 'cuzk_uptime_seconds', values: 9000+60x20 0+60x20 }
      - { series: 'cuzk_last_exit_unclean', values: 0x40 }
      - { series: 'cuzk_dev_keys_allowed', values: 0x40 }
      - { series: 'cuzk_device_in_service{device="0"}', values: 1x40 }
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
  - name: It crashes once, between two scrapes
    interval: 1m
    input_series:
      - { series: 'cuzk_uptime_seconds', values: 9000+60x15 40+60x24 }
      - { series: 'cuzk_last_exit_unclean', values: 0x15 1x24 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkCrashed"}', value: 1 }]
  - name: A crash of long ago
    interval: 1m
    input_series:
      - { series: 'cuzk_uptime_seconds', values: 9000+60x40 }
      - { series: 'cuzk_last_exit_unclean', values: 1x40 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: []
  - name: A card cannot be opened at a restart
    interval: 1m
    input_series:
      - { series: 'cuzk_device_in_service{device="1"}', values: 1x15 stale }
      - { series: 'cuzk_device_in_service{device="GPU-e0e0e0e0-e0e0-e0e0-e0e0-e0e0e0e0e0e1"}', values: _x16 0x24 }
      - { series: 'cuzk_device_drained{device="GPU-e0e0e0e0-e0e0-e0e0-e0e0-e0e0e0e0e0e1"}', values: _x16 0x24 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkCardOutOfService"}', value: 1 }]
  - name: A host has no card
    interval: 1m
    input_series:
      - { series: 'cuzk_device_in_service{device="cpu"}', values: 1x40 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkNoCard"}', value: 1 }]
  - name: A worker has no card
    interval: 1m
    input_series:
      - { series: 'cuzk_device_in_service{device="fleet"}', values: 1x40 }
      - { series: 'cuzk_device_in_service{device="rack4:9f3a/cpu"}', values: 1x40 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkNoCard"}', value: 1 }]
  - name: 19 of 20 workers die
    interval: 1m
    input_series:
      - { series: 'cuzk_fleet_workers', values: 20x10 1x30 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkWorkersLost"}', value: 1 }]
  - name: A worker restarts
    interval: 1m
    input_series:
      - { series: 'cuzk_fleet_workers', values: 20x10 19x2 20x27 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: []
  - name: The file of WindowPoSt's key goes
    interval: 1m
    input_series:
      - { series: 'cuzk_key_unusable{circuit="wpost-32g"}', values: 0x10 1x30 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkPostKeyUnusable"}', value: 1 }]
  - name: The file of a key that is not preloaded goes
    interval: 1m
    input_series:
      - { series: 'cuzk_key_unusable{circuit="snap-32g"}', values: _x10 1x30 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkKeyUnusable"}', value: 1 }]
  - name: A derived key is damaged
    interval: 1m
    input_series:
      - { series: 'cuzk_derived_key_set_aside{circuit="porep-32g"}', values: _x10 1x30 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkDerivedKeySetAside"}', value: 1 }]
  - name: Development keys are allowed
    interval: 1m
    input_series:
      - { series: 'cuzk_dev_keys_allowed', values: 1x40 }
      - { series: 'up{job="cuzk"}', values: 1x40 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples: [{ labels: '{alertname="CuzkDevKeysAllowed"}', value: 1 }]
  - name: The host is drained, and forgotten
    interval: 1m
    input_series:
      - { series: 'cuzk_ready', values: 1x5 0x70 }
      - { series: 'cuzk_drained', values: 0x5 1x70 }
      - { series: 'up{job="cuzk"}', values: 1x70 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[70m]))
        eval_time: 70m
        exp_samples: [{ labels: '{alertname="CuzkDrained"}', value: 1 }]
  - name: A card is drained, and forgotten
    interval: 1m
    input_series:
      - { series: 'cuzk_device_in_service{device="1"}', values: 1x5 0x70 }
      - { series: 'cuzk_device_drained{device="1"}', values: 0x5 1x70 }
      - { series: 'up{job="cuzk"}', values: 1x70 }
    promql_expr_test:
      - expr: group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[70m]))
        eval_time: 70m
        exp_samples: [{ labels: '{alertname="CuzkDrained"}', value: 1 }]
